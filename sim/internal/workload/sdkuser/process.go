package sdkuser

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/session"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/sessioncheck"
	"github.com/detq/detq/sim/internal/workload"
)

const (
	defaultPatience = 8 * time.Second
	// longestStep is how long a step waits before it closes its process, which ends all that is under way.
	longestStep = 12 * time.Second
	// minPayload is the least that a connection may carry. With less, no message would fit in a reply.
	minPayload = 5 << 10
)

// A process is one session, which several steps may use at once.
type process struct {
	*workload.CheckedSDK
	workload   *Workload
	cluster    *cluster.Cluster
	patience   time.Duration
	maxPayload int // Zero is any size.
	closed     bool

	link    link
	standIn *standIn // If set, it answers in place of the cluster.
	history *workload.SDKHistory
	// step is the proc of the step that has started the process. The history needs one, but only to reach the cluster.
	step    *cluster.Proc
	calling map[string]bool // The calls under way that the model could not tell from a second one.

	lastListed map[string]string // By its cursor, the topic that has ended each page of a list.
}

func (w *Workload) start(p *cluster.Proc, c *workload.Client, name string, patience time.Duration, maxPayload int) *process {
	client := c.Sibling()
	client.Name = name
	pr := &process{
		lastListed: map[string]string{},
		CheckedSDK: workload.NewCheckedSDK(client, patience),
		workload:   w,
		cluster:    w.cluster,
		patience:   patience,
		history:    workload.NewSDKHistory(client),
		step:       &cluster.Proc{Cluster: p.Cluster, Step: p.Step},
		calling:    map[string]bool{},
	}
	pr.Carry = pr.carry
	if external := p.Plan.Limits.PayloadBytes; external > 0 {
		maxPayload = min(cmp.Or(maxPayload, external), external)
	}
	if maxPayload > 0 {
		pr.maxPayload = max(maxPayload, minPayload)
		pr.With(func(s *sessioncheck.Session) { s.SetMaxPayload(pr.maxPayload) })
	}
	if strings.HasPrefix(name, plan.OfflineProcess) {
		pr.standIn = newStandIn(client.RNG, pr.maxPayload)
	}
	w.processes[name] = pr
	return pr
}

// await waits until something that the session has begun has ended.
func (pr *process) await(p *cluster.Proc, what string, ended func() bool) {
	if !p.Within(longestStep, 20*time.Millisecond, ended) {
		pr.close()
		p.Await(ended, func() string { return fmt.Sprintf("%s has closed its client, and %s does not end", pr.Name, what) })
	}
}

func (pr *process) close() {
	pr.cluster.Journal.Notef(pr.Name, "closes its client")
	pr.closed = true
	pr.With(func(s *sessioncheck.Session) {
		s.Close()
		for _, send := range s.CloseProducers() {
			pr.carry(send)
		}
	})
}

// useAfterClose makes a call of each kind, which must fail without a request.
func (pr *process) useAfterClose(p *cluster.Proc) {
	switch pr.IntN(3) {
	case 0:
		pr.call(p, &api.Admin{Action: api.TopicShow, Topic: ownTopic})
	case 1:
		pr.publish(p, &plan.Step{})
	default:
		pr.consume(p, &plan.Step{})
	}
}

// call makes a request and waits for its end, unless the process has one like it under way.
func (pr *process) call(p *cluster.Proc, request api.Request) {
	pr.callFor(p, request, 0)
}

// callFor is call, and returns the response or nil. Unless the limit is zero it stops waiting after that time, as when a context ends.
func (pr *process) callFor(p *cluster.Proc, request api.Request, limit time.Duration) (response api.Response) {
	if admin, ok := request.(*api.Admin); ok {
		like := string(admin.Action) + " " + admin.Group
		if pr.calling[like] {
			return nil
		}
		pr.calling[like] = true
		defer delete(pr.calling, like)
	}
	pr.CountOperations(p, 1)
	var call *sessioncheck.Call
	pr.With(func(s *sessioncheck.Session) {
		call = s.Do(request, pr.patience, func(r api.Response) { response = r })
	})
	if limit > 0 {
		p.Sleep(limit)
		pr.With(func(*sessioncheck.Session) {
			if _, isFetch := request.(*api.Fetch); isFetch {
				call.Cancel()
			} else {
				call.Abandon(api.Unavailable.Errorf("the wait for its reply was given up"))
			}
		})
	}
	pr.await(p, "a call", func() bool { return response != nil })
	return response
}

// aMoment returns a time after which a request may or may not have been answered.
func (pr *process) aMoment() time.Duration {
	return pr.Between(time.Microsecond, 8*pr.cluster.Plan.Latency+2*pr.cluster.Plan.SyncTime)
}

func (pr *process) create(p *cluster.Proc, s *plan.Step) {
	topic := api.Settings{"partitions": api.SettingValue(strconv.Itoa(s.Int("partitions", 1))), "dedup-window": "1d"}
	if s.Has("ttl") {
		topic["ttl"] = api.SettingValue(s.Text("ttl"))
	}
	pr.call(p, &api.Admin{Action: api.TopicCreate, Topic: ownTopic, Settings: topic})
	order := api.Order(cmp.Or(s.Text("order"), string(api.ByKey)))
	group := plan.Group{Order: order, AtMostOnce: s.Has("delivery")}
	pr.call(p, &api.Admin{Action: api.GroupCreate, Topic: ownTopic, Group: ownGroup, Settings: group.Settings()})
}

func (pr *process) update(p *cluster.Proc, s *plan.Step) {
	settings := api.Settings{"ttl": "none", "max-bytes": "none"}
	if s.Has("ttl") {
		settings["ttl"] = api.SettingValue(s.Text("ttl"))
	}
	if s.Has("size") {
		settings["max-bytes"] = api.SettingValue(s.Text("size"))
	}
	pr.workload.ttlChanged = true
	pr.call(p, &api.Admin{Action: api.TopicUpdate, Topic: ownTopic, Settings: settings})
}

// list makes the requests whose replies may come in pages, and a read. It gives the topic a second group, so that there are several.
func (pr *process) list(p *cluster.Proc) {
	pr.call(p, &api.Admin{Action: api.TopicShow, Topic: ownTopic})
	pr.callFor(p, &api.Admin{Action: api.GroupCreate, Topic: ownTopic, Group: plan.ArchiveGroup}, pr.aMoment())
	pr.call(p, &api.Admin{Action: api.TopicList})
	pr.call(p, &api.Admin{Action: api.GroupList, Topic: ownTopic})
	pr.call(p, &api.Admin{Action: api.TopicShow, Topic: ownTopic})
	pr.callFor(p, &api.Read{Topic: ownTopic, Max: new(3)}, plan.Pick(pr.RNG, 0, pr.aMoment()))
}

// fetch fetches without a consumer, and cancels that after a time.
// It acks what it has got, with so many repeats that the request must be cut.
func (pr *process) fetch(p *cluster.Proc, s *plan.Step) {
	pr.workload.consumers++
	name := fmt.Sprint(pr.Name, "-", pr.workload.consumers)
	fetch := &api.Fetch{Topic: ownTopic, Group: ownGroup, Max: new(s.Int("count", 1)), Wait: api.Duration(2 * time.Second), Consumer: name}
	got, _ := pr.callFor(p, fetch, s.Duration("for", 0)).(*api.Messages)
	if got == nil || len(got.Messages) == 0 || got.Lease == 0 {
		return
	}
	ack := &api.Settle{Topic: ownTopic, Group: ownGroup, Verb: wire.Ack}
	for _, m := range got.Messages {
		ack.Receipts = append(ack.Receipts, m.Receipt)
	}
	ack.Receipts = slices.Repeat(ack.Receipts, 1+pr.IntN(1+2*pr.maxPayload/len(ack.Receipts[0])/len(ack.Receipts)))
	pr.call(p, ack)
}

// carry takes a request of the session to a node, and its response back.
func (pr *process) carry(send session.Send) {
	pr.link.pass(func() {
		if pr.standIn != nil {
			pr.askStandIn(send)
			return
		}
		if refusal := pr.refusalOfOldNode(send.Request); refusal != nil {
			pr.cluster.Clock.After(pr.cluster.Plan.Latency, func() { pr.Receive(send.Try, refusal) })
			return
		}
		answered := pr.history.Record(pr.step, send.Request)
		topicBefore := pr.workload.topicID()
		pr.Post(pr.withSmallPages(send.Request), func(response api.Response) {
			answered(response)
			if batch, ok := send.Request.(*api.Batch); ok {
				pr.workload.checkBatchReply(batch, response, topicBefore)
			}
			pr.deliver(send, response)
		})
	})
}

func (pr *process) askStandIn(send session.Send) {
	if response, takes := pr.standIn.answer(send.Request); response != nil {
		pr.cluster.Clock.After(takes, func() { pr.deliver(send, response) })
	}
}
