package reference

import (
	"time"

	"github.com/detq/detq/internal/inspect"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
)

// A cluster with a full disk is never calm, so the "prompt" checker has a rule of its own for
// that: a leader whose disk is full drops settled messages, even if no request comes.

// evictsWithin is how long such a leader may leave its log as it is.
const evictsWithin = 1500 * time.Millisecond

// An idleLeader is a replica that had something to evict, and nothing else to do.
type idleLeader struct {
	process *cluster.Process
	shard   wire.Shard
	term    wire.Term
	last    wire.Index
}

// checkEvictions must be called at an interval well below evictsWithin.
func (k *Checker) checkEvictions() {
	c := k.cluster
	before := k.idleSince
	k.idleSince = nil
	for _, h := range c.Hosts {
		for _, r := range k.leadersThatMustEvict(h) {
			leader := idleLeader{h.Process, r.Shard, r.Term, r.Last}
			since, known := before[leader]
			if !known || k.overloadedUntil > c.Now() {
				since = c.Now()
			}
			if k.idleSince == nil {
				k.idleSince = map[idleLeader]time.Duration{}
			}
			k.idleSince[leader] = since
			if idle := min(c.Now()-since, h.Process.AwakeFor()); idle > evictsWithin {
				c.Fail(cluster.Prompt, "%s has led %s on a full disk for %s, and has dropped none of its settled messages",
					h.Name, c.ShardName(r.Shard), idle)
			}
		}
	}
}

func (k *Checker) leadersThatMustEvict(h *cluster.Host) (leaders []inspect.Replica) {
	if h.Disk.Capacity == 0 || h.Process == nil || h.Process.Stopping() {
		return nil
	}
	failedAt := h.Process.DiskRecord.FailedAt
	if h.Process.DiskWait() > evictsWithin/8 || failedAt != 0 && k.cluster.Now()-failedAt < time.Second { // Its log may be stuck.
		return nil
	}
	// A node that has yet to hear from its peers does not trust its clock, and proposes nothing.
	if s := h.Process.Node.Status(); !s.DiskFull || s.DiskStalled || s.NotReady != "" || s.MembersAlive < s.Members {
		return nil
	}
	for _, r := range h.Process.Node.Replicas() {
		p := k.model.Partition(r.Shard)
		if p != nil && r.Role == "leader" && r.Applied == r.Last && r.Applied >= p.Index() && p.CanEvict() {
			leaders = append(leaders, r)
		}
	}
	return leaders
}
