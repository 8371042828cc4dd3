package node

import (
	"strings"
	"testing"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/transport"
)

// A capturingHost drives a node, and subscribes to its subjects only when the test lets it.
type capturingHost struct {
	*Node
	disk    *simdisk.Disk
	inbox   []machine.Input
	replies []api.Response

	slow, down bool // A slow host does not get round to subscribing.
}

// A capturingCluster is the nodes a, b and c, of which a gets the requests.
type capturingCluster struct {
	now     machine.Time
	hosts   []*capturingHost
	a, b, c *capturingHost
	lastTag uint64
}

func startCapturingCluster(t *testing.T) *capturingCluster {
	t.Helper()
	names := []string{"a", "b", "c"}
	roles := wire.FrontendRole | wire.BrokerRole | wire.ManagerRole | wire.MetaRole
	limits := machine.DefaultLimits()
	limits.WALBytes = 1 << 20
	cl := &capturingCluster{now: machine.Time{Now: 1, Wall: wire.Stamp(1_800_000_000 * time.Second)}}
	for i, name := range names {
		h := &capturingHost{disk: simdisk.New(limits.SectorBytes)}
		cfg := Config{Name: name, Address: name, Join: names, Roles: roles, Limits: limits, Seed: [32]byte{byte(i)}, Subscribes: true}
		var err error
		h.Node, err = New(cfg, h.disk, cl.now)
		if err != nil {
			t.Fatal(err)
		}
		cl.hosts = append(cl.hosts, h)
	}
	cl.a, cl.b, cl.c = cl.hosts[0], cl.hosts[1], cl.hosts[2]
	cl.run(time.Second)
	for _, request := range []*api.Admin{{Action: api.ClusterInit}, {Action: api.TopicCreate, Topic: "orders"}} {
		cl.a.inbox = append(cl.a.inbox, machine.Request{Request: request})
		cl.expect(t, 3*time.Second, "ok")
	}
	return cl
}

func (cl *capturingCluster) run(d time.Duration) {
	const step = 5 * time.Millisecond
	for range d / step {
		cl.now = machine.Time{Now: cl.now.Now.Add(step), Wall: cl.now.Wall.Add(step)}
		for _, h := range cl.hosts {
			if !h.down {
				cl.step(h)
			}
		}
	}
}

func (cl *capturingCluster) step(h *capturingHost) {
	out := h.Step(cl.now, h.inbox)
	h.inbox = nil
	for _, job := range out.Jobs {
		h.inbox = append(h.inbox, machine.JobDone{Job: job, Err: job.Run(h.disk)})
	}
	for _, send := range out.Sends {
		for _, to := range cl.hosts {
			if to != h && (send.To == transport.Everyone || send.To == to.Name()) {
				to.inbox = append(to.inbox, machine.Frame(send.Frame))
			}
		}
	}
	for _, reply := range out.Replies {
		h.replies = append(h.replies, reply.Response)
	}
	if wanted := h.Captures(); wanted != nil && !h.slow {
		h.inbox = append(h.inbox, machine.Subscribed{Revision: wanted.Revision})
	}
}

func (cl *capturingCluster) update(setting string, value api.SettingValue) {
	request := &api.Admin{Action: api.TopicUpdate, Topic: "orders", Settings: api.Settings{setting: value}}
	cl.lastTag++
	cl.a.inbox = append(cl.a.inbox, machine.Request{Caller: machine.Caller{Tag: cl.lastTag}, Request: request})
}

// expect lets time pass, and requires one reply in it: "ok", or an error that has a text. With "", it requires none.
func (cl *capturingCluster) expect(t *testing.T, d time.Duration, want string) {
	t.Helper()
	cl.run(d)
	var got []string
	for _, response := range cl.a.replies {
		if err, failed := response.(*api.Error); failed {
			got = append(got, string(err.Name)+": "+err.Description)
		} else {
			got = append(got, "ok")
		}
	}
	cl.a.replies = nil
	if want == "" && len(got) > 0 || want != "" && (len(got) != 1 || !strings.HasPrefix(got[0], want)) {
		t.Fatalf("the replies are %q, want %q", got, want)
	}
}

func TestAChangeOfSubjectsWaitsUntilEveryFrontEndHasSubscribed(t *testing.T) {
	cl := startCapturingCluster(t)
	for _, h := range cl.hosts {
		h.slow = true
		cl.update("subjects", api.SettingValue(h.Name()))
		cl.expect(t, time.Second, "")
		h.slow = false
		cl.expect(t, 100*time.Millisecond, "ok")
	}
}

func TestOnlyAChangeOfSubjectsFailsForANodeThatDoesNotSubscribe(t *testing.T) {
	cl := startCapturingCluster(t)
	timeout := cl.a.limits.RequestTimeout + machine.TickInterval
	cl.c.slow = true
	for range 2 {
		cl.update("subjects", "shop")
		cl.expect(t, timeout, "outcome_unknown: the change is committed, but node c has not taken up the subjects")
	}
	cl.update("retain", "1h")
	cl.expect(t, time.Second, "ok")
	cl.a.inbox = append(cl.a.inbox, machine.Request{Request: &api.Admin{Action: api.TopicDelete, Topic: "orders"}})
	cl.expect(t, timeout, "ok")
}

func TestAChangeOfSubjectsDoesNotWaitForANodeThatIsDown(t *testing.T) {
	cl := startCapturingCluster(t)
	cl.c.down = true
	cl.run(3 * time.Second)
	cl.update("subjects", "shop")
	cl.expect(t, time.Second, "ok")
}

func TestAStoppingNodeAnswersTheChangesThatItHolds(t *testing.T) {
	cl := startCapturingCluster(t)
	cl.b.slow = true
	cl.update("subjects", "shop")
	cl.a.inbox = append(cl.a.inbox, machine.Stop{})
	cl.expect(t, time.Second, "")
	cl.a.inbox = append(cl.a.inbox, machine.IntakeClosed{})
	cl.expect(t, machine.TickInterval, "outcome_unknown")
}

func TestANodeHoldsOnlySoManyChangesOfSubjects(t *testing.T) {
	cl := startCapturingCluster(t)
	cl.b.slow = true
	for range maxSubjectChanges + 1 {
		cl.update("subjects", "shop")
	}
	cl.expect(t, time.Second, "too_many_requests")
	cl.b.slow = false
	cl.run(time.Second)
	if len(cl.a.replies) != maxSubjectChanges || cl.a.Status().PendingRequests > 0 {
		t.Errorf("there are %d replies, and %d requests are open", len(cl.a.replies), cl.a.Status().PendingRequests)
	}
}
