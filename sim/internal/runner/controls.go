package runner

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/scenario"
)

// control carries out a step that directs a scenario, or looks at the cluster.
func (r *Run) control(p *cluster.Proc, s *plan.Step) scenario.Answer {
	switch s.Verb {
	case "sleep":
		d, _ := scenario.ParseDuration(s.Word(0))
		p.Sleep(d)
	case "skip":
		r.skip(p, s)
	case "wait":
		r.Checkers.AwaitSteps(p)
	case "heal":
		if len(s.Words) == 0 {
			r.Faults.HealAll()
		} else {
			r.Faults.Heal(p.Select(s.Word(0)))
		}
	case "cast":
		cast(p, s)
	case "elect":
		r.elect(p, s)
	case "leader":
		if h := activeLeader(p.Cluster, p.Shard(s.Text("of"))); h != nil {
			return scenario.Says(h.Alias())
		}
		return scenario.Says("none")
	case "reached":
		return reached(p.Cluster, s)
	case "replica":
		return describeReplica(p.Cluster, s)
	case "worker":
		r.Workloads.StartWorker(s)
	case "handled":
		return r.Workloads.Handled(s.Word(0))
	}
	return scenario.Answer{}
}

// skip moves all wall clocks forward together. It waits until no operation and no frame is on its way, since
// one that took hours would outlive what the nodes remember of its earlier tries.
func (r *Run) skip(p *cluster.Proc, s *plan.Step) {
	// followTime is enough for two rounds of heartbeats, from which leaders learn that most clocks have moved.
	const followTime = 250 * time.Millisecond
	ownSteps := 0
	if s.Timed || s.Background {
		ownSteps = 1
	}
	patience := cluster.LiveTimeout
	if s.Timed {
		patience = time.Second
	}
	obstacle := func() string {
		switch {
		case p.Catalog == nil:
			return "there is no cluster yet; start one first, with: admin cluster.init"
		case r.Workloads.Clients.Progress.Pending != ownSteps:
			return "other steps are still under way; first wait for them, with: wait"
		case r.Checkers.Monitor.CalmFor() == 0:
			return "the cluster does not come to rest; first end the faults, with: heal. Its latency must be 10ms at most, and its sync 20ms"
		default:
			return ""
		}
	}
	if !p.Within(patience, 100*time.Millisecond, func() bool { return obstacle() == "" }) {
		p.SkipStep(s, "%s", obstacle())
		return
	}
	d, _ := scenario.ParseDuration(s.Word(0))
	p.Journal.Notef("clocks", "all move forward by %s", d)
	p.Skip(d)
	if !s.Timed { // The next step must find the nodes at the new time.
		p.Sleep(followTime)
	}
}

func reached(c *cluster.Cluster, s *plan.Step) scenario.Answer {
	m, _ := mark.Named(s.Word(0))
	hosts := c.Select(s.Text("on"))
	count := c.Journal.ReachedOn(m, func(h *cluster.Host) bool { return !s.Has("on") || slices.Contains(hosts, h) })
	word := "no"
	if count > 0 {
		word = "yes"
	}
	return scenario.Says(word).With("count", strconv.Itoa(count))
}

// describeReplica looks inside a node, so it also works on one that is frozen or cut off.
func describeReplica(c *cluster.Cluster, s *plan.Step) scenario.Answer {
	hosts := c.Select(s.Word(0))
	shard := c.Shard(s.Text("of"))
	if len(hosts) == 0 || hosts[0].Process == nil {
		return scenario.Says("down")
	}
	n := hosts[0].Process.Node
	for _, r := range n.Replicas() {
		if r.Shard != shard {
			continue
		}
		uncommitted := r.Last - min(r.Commit, r.Last)
		answer := scenario.Says(r.Role).With("term", fmt.Sprint(r.Term)).With("uncommitted", fmt.Sprint(uncommitted))
		if stats := n.Stats(shard, 0); stats != nil {
			answer = answer.With("first", fmt.Sprint(stats.First)).With("next", fmt.Sprint(stats.Next))
			answer = answer.With("outbox", fmt.Sprint(stats.Outbox))
		}
		return answer
	}
	return scenario.Says("none")
}

// activeLeader returns the host that last began to lead a shard, if it still does and is not frozen, or else nil.
func activeLeader(c *cluster.Cluster, shard wire.Shard) *cluster.Host {
	h := c.Leaders[shard]
	if h == nil || h.Process == nil || h.Paused() {
		return nil
	}
	for _, r := range h.Process.Node.Replicas() {
		if r.Shard == shard && r.Role == "leader" {
			return h
		}
	}
	return nil
}

// cast names a partition's leader, then its other replicas, then the other hosts. It passes over those that have a name.
func cast(p *cluster.Proc, s *plan.Step) {
	var shard wire.Shard
	led := p.Until(func() bool {
		shard = p.Shard(s.Text("of"))
		return activeLeader(p.Cluster, shard) != nil
	})
	if !led {
		p.FailStep(s, "the partition has no leader")
		return
	}
	hosts := slices.Concat([]*cluster.Host{activeLeader(p.Cluster, shard)}, p.Replicas(shard), p.Hosts)
	for _, name := range scenario.Expand(s.Words) {
		given := p.GiveAlias(name, hosts)
		if !given {
			p.FailStep(s, "%s is taken, or every node has a name; add nodes with: cluster nodes=N", name)
			return
		}
		p.Journal.Notef(name, "is the scenario's name for %s", p.Select(name)[0].Name)
	}
}

// elect makes a host lead, with as many elections as that takes.
func (r *Run) elect(p *cluster.Proc, s *plan.Step) {
	wanted := p.Select(s.Word(0))
	shard := p.Shard(s.Text("of"))
	leads := func() bool { return r.tryToElect(p, wanted[0], shard) }
	if len(wanted) == 0 || !p.Within(cluster.LiveTimeout, 300*time.Millisecond, leads) {
		p.FailStep(s, "it does not come to lead; it must be a replica that a majority can reach")
	}
}

// tryToElect freezes whoever else leads, and keeps all other hosts from campaigning for a while.
func (r *Run) tryToElect(p *cluster.Proc, wanted *cluster.Host, shard wire.Shard) (leads bool) {
	leader := activeLeader(p.Cluster, shard)
	if leader == wanted {
		return true
	}
	undo := r.Faults.BlockCampaigns(p.Except(wanted), shard)
	if leader != nil {
		undo = cluster.All(undo, leader.Pause())
	}
	p.Within(5*time.Second, 50*time.Millisecond, func() bool { return activeLeader(p.Cluster, shard) != nil })
	undo() // If the wanted host's log is behind, another may now lead, and bring it up to date for the next try.
	return activeLeader(p.Cluster, shard) == wanted
}
