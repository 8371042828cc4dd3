// Package sdkuser is the workload of the verb "sdk": processes that use all of the SDK's session, over connections that go bad.
//
// Package sessioncheck judges what the sessions do, so the steps may come in any order and meet any error. This package
// adds only what that cannot know: whether the nodes' replies to batches are true, and whether the topic holds what publishers were told.
//
// Start at [Workload.Perform].
package sdkuser

import (
	"cmp"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/fault"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload"
)

// The workload's own topic, which its steps fill, delete and create again, and the group that they consume.
const (
	ownTopic = "sdk-workload"
	ownGroup = "workers"
)

// A Workload holds the processes of one run.
type Workload struct {
	cluster   *cluster.Cluster
	faults    *fault.Injector
	processes map[string]*process // The latest of each name.
	consumers int

	published  map[string]*publication // By body.
	ttlChanged bool                    // A step has asked for another TTL, which nodes learn of at different times.
}

// New returns a Workload without processes. A step starts the one that it names.
func New(c *cluster.Cluster, faults *fault.Injector) *Workload {
	return &Workload{cluster: c, faults: faults, processes: map[string]*process{}, published: map[string]*publication{}}
}

// Perform carries out a step, and returns when all that it has begun has ended.
func (w *Workload) Perform(p *cluster.Proc, c *workload.Client, s *plan.Step) {
	name := cmp.Or(s.Text("in"), c.Name)
	before := w.processes[name]
	pr := before
	switch {
	case s.Word(0) == "open":
		pr = w.start(p, c, name, s.Duration("patience", defaultPatience), s.Int("payload", 0))
	case before == nil:
		pr = w.start(p, c, name, defaultPatience, 0)
	case before.closed:
		pr = w.start(p, c, name, before.patience, before.maxPayload)
	}
	switch action := s.Word(0); action {
	case "open":
	case "create":
		pr.create(p, s)
	case "update":
		pr.update(p, s)
	case "delete":
		pr.call(p, &api.Admin{Action: api.TopicDelete, Topic: ownTopic})
	case "list":
		pr.list(p)
	case "publish":
		pr.publish(p, s)
	case "fetch":
		pr.fetch(p, s)
	case "consume":
		pr.consume(p, s)
	case "close":
		pr.close()
		pr.useAfterClose(p)
	default:
		w.faults.Announce(s, plan.Consumer, name, name+disturbances[action])
		pr.disturb(p, action, s.Duration("for", time.Second))
	}
}

// Finish holds the topic against what its publishers were told.
func (w *Workload) Finish(p *cluster.Proc, c *workload.Client) {
	if len(w.published) == 0 {
		return
	}
	w.checkStored(p, c)
	w.checkSpread(p, c)
	if p.Plan.Encrypted {
		checkSealed(w.cluster)
	}
}
