// Package check decides whether a simulated cluster has kept detq's promises.
//
// Each checker has a file of its name, which states its rule. Some watch the nodes all through the run, as the
// cluster's [cluster.Observer]. Others make requests or read disks once the faults have ended. A checker allows
// only for what [cluster.Excuses] records. Start at [Checkers], then read [Checkers.Finish].
//
// The checks that need a workload's own model stand with that workload: "refused", the admin and the
// SQS workloads' checkers, and those of a service.
package check

import (
	"github.com/detq/detq/core"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/check/reference"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/fault"
	"github.com/detq/detq/sim/internal/monitor"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload"
	"github.com/detq/detq/transport"
)

// Checkers holds the checkers of one run. As a [cluster.Observer], it hands each event to those that need it.
type Checkers struct {
	cluster   *cluster.Cluster
	faults    *fault.Injector
	workloads *workload.Workloads

	// Monitor has the checkers "calm", "reported" and "paced".
	Monitor *monitor.Monitor

	durable  durable
	agreed   agreed
	timely   timely
	upgraded upgraded
	sealed   sealed
	stored   stored

	reference *reference.Checker
}

// New returns the checkers for a cluster.
func New(c *cluster.Cluster, faults *fault.Injector, workloads *workload.Workloads) *Checkers {
	k := &Checkers{
		cluster:   c,
		faults:    faults,
		workloads: workloads,
		Monitor:   monitor.New(c, faults),
		durable:   newDurable(c),
		agreed:    newAgreed(c),
		timely:    timely{cluster: c},
		upgraded:  newUpgraded(c),
		sealed:    sealed{cluster: c},
		stored:    newStored(c),
	}
	k.reference = reference.New(c, k.Monitor.CalmFor)
	k.Monitor.IdleSince = k.reference.IdleSince
	return k
}

// WatchTime starts the checks of how long things take. Call it when the set-up is over.
func (k *Checkers) WatchTime() {
	k.Monitor.Begin()
	k.reference.WatchPromptness()
}

// Started implements [cluster.Observer].
func (k *Checkers) Started(p *cluster.Process) {
	k.durable.started(p)
	k.Monitor.Started(p)
}

// Quarantined implements [cluster.Observer].
func (k *Checkers) Quarantined(h *cluster.Host) { k.durable.quarantined(h) }

// Failed implements [cluster.Observer].
func (k *Checkers) Failed(h *cluster.Host, f cluster.Failure) {
	if f.NoPeer {
		k.cluster.Stalled("%s has no peer to heal from, and cannot start: %v", h.Name, f.Err)
	} else {
		k.durable.failed(h, f)
	}
}

// Identified implements [cluster.Observer].
func (k *Checkers) Identified(p *cluster.Process) { k.ExpectMemberOn(p.Self, p.Host) }

// Stepped implements [cluster.Observer].
func (k *Checkers) Stepped(p *cluster.Process, cat *catalog.Catalog) {
	k.agreed.stepped(p, cat)
	k.upgraded.stepped(p)
	k.Monitor.Stepped(p)
	k.workloads.Clients.WatchFaults()
	k.durable.followCatalog()
	k.stored.stepped(p)
}

// Sending implements [cluster.Observer].
func (k *Checkers) Sending(p *cluster.Process, packet peer.Packet) { k.Monitor.Sending(p, packet) }

// Sent implements [cluster.Observer].
func (k *Checkers) Sent(p *cluster.Process, s machine.Send) {
	k.upgraded.wrote(p, wire.ClusterVersion(s.Frame[0]), "sent a frame")
	k.Monitor.Sent(p, s)
	if s.Class == transport.Data {
		k.durable.sent(p.Host, s.Frame)
		k.stored.sent(p, s)
	}
}

// Applied implements [cluster.Observer].
func (k *Checkers) Applied(h *cluster.Host, entry machine.Applied) {
	if !k.cluster.Excuses.CoverAll() {
		first := k.agreed.applied(h, entry)
		if first {
			k.durable.committed(h, entry)
		}
	}
	k.upgraded.applied(h, entry)
	k.Monitor.Applied()
}

// WatchEntry implements [cluster.Observer].
func (k *Checkers) WatchEntry(shard wire.Shard, index wire.Index) core.QueueWatcher {
	return k.reference.WatchEntry(shard, index)
}

// Stamped implements [cluster.Observer].
func (k *Checkers) Stamped(h *cluster.Host, stamp wire.Stamp) { k.timely.stamped(h, stamp) }

// Requested implements [cluster.Observer].
func (k *Checkers) Requested(req api.Request) {
	if k.cluster.Plan.Encrypted {
		k.sealed.sample(req)
	}
}

// Submitted implements [cluster.Observer].
func (k *Checkers) Submitted(s *cluster.Submission) {
	k.reference.Submitted(s)
	k.Monitor.Submitted(s)
}

// Answered implements [cluster.Observer].
func (k *Checkers) Answered(s *cluster.Submission, response api.Response) {
	k.reference.Answered(s, response)
	k.Monitor.Answered(s, response)
	k.durable.answered(s, response)
}

// Logged implements [cluster.Observer].
func (k *Checkers) Logged(h *cluster.Host, line machine.LogLine) {
	k.Monitor.Logged(h, line)
	k.stored.logged(h, line)
}

// AnsweredTwice implements [cluster.Observer].
func (k *Checkers) AnsweredTwice(h *cluster.Host, response api.Response) {
	k.cluster.Fail(cluster.Unique, "%s answered a request twice, the second time with %+v", h.Name, response)
}

// AwaitRecovery requires that a cluster whose faults have all ended becomes
// healthy and gets through its work. Consumers must be draining the groups meanwhile.
func (k *Checkers) AwaitRecovery(p *cluster.Proc, c *workload.Client) {
	p.Await(k.Healthy, func() string { return "with every fault ended, " + k.WhyUnhealthy() })
	k.AwaitTopology(p)
	k.AwaitMajority(p, c)
	k.drainUncheckedTopics(p, c)
	if k.workloads.Pipeline != nil {
		finishPipeline(p, c, k.workloads.Pipeline)
	}
	if k.workloads.Service != nil {
		k.workloads.Service.Finish(p, c)
	}
}

// Finish makes the checks at the end of a run, after [Checkers.AwaitRecovery]. It reads every
// checked topic whole, restores the backups, searches and compares the disks, and at last does the
// plan's final damage. Only [Checkers.Verdict] may follow, since the hosts are left down or damaged.
func (k *Checkers) Finish(p *cluster.Proc, c *workload.Client, newRun func(*plan.Plan) SideRun) {
	k.stored.finish(p)
	final := k.readTopics(p, c)
	k.reference.Finish()
	k.checkBudgets(p)
	if !p.Excuses.DiskLied && p.Excuses.BeyondRepair == nil {
		k.checkBackups(final, newRun)
	}
	if p.Plan.Encrypted {
		k.sealed.search(k.workloads.Backups)
	}

	var damage *finalDamage
	if topics := p.Plan.CheckedTopics(); p.Plan.FinalDamage != "" && len(topics) > 0 && !p.Excuses.DiskLied {
		messages := final[topics[0].Name][0]
		if p.Plan.Trims(topics[0]) {
			messages = k.stopTrimming(p, c, topics[0].Name)
		}
		if len(messages) > 0 {
			damage = &finalDamage{Proc: p, faults: k.faults, topic: topics[0].Name, messages: messages}
			damage.awaitCopies()
		}
	}
	powerOn := k.agreed.compareDisks(k.reference.MayBeGone)
	if damage != nil && p.Violation() == nil {
		damage.run(k.workloads.Clients, powerOn)
	}
}
