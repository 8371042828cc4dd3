package workload

import (
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/sim/internal/cluster"
)

const (
	// drainTimeout is how long a service may take to empty its groups, once the faults have ended. Time that is skipped does not count.
	drainTimeout = 30 * time.Minute
	// startTimeout is how long a consumer is waited for that has never fetched.
	startTimeout = time.Minute
	// taskTimeout is how long tasks are waited for once nothing else moves. Some are meant to run for ever.
	taskTimeout = time.Minute
	maxSkipped  = 10 * api.MaxDelay
)

// A backlog is what a service has yet to do, after the faults.
type backlog struct {
	why    string        // What it has yet to get through, or "".
	stored uint64        // A sum of offsets, which changes with every message that is stored.
	due    time.Duration // If messages only wait for their time, how long the first of them does.
}

// Finish waits until nothing moves any more, which is the "drained" checker, and then checks
// the invariants. It skips over backoffs and delays, which may be hours.
func (s *Service) Finish(p *cluster.Proc, c *Client) {
	var now backlog
	began := p.Now()
	busyAt := began
	drained := p.Within(drainTimeout, time.Second, func() bool {
		before := now
		now = s.backlog(p, c)
		starting := slices.ContainsFunc(s.programs, func(prog *program) bool { return prog.main != nil && !prog.fetched })
		if now.stored != before.stored || now.why != "" {
			busyAt = p.Now()
		}
		if now.stored != before.stored || starting && p.Now() < began+startTimeout {
			return false
		}
		if now.due > 0 && before.due > 0 && p.Skipped < maxSkipped {
			p.Skip(now.due)
			now.due = 0
		}
		// One look takes many requests, and misses a message that is forwarded between them. The next finds it.
		return before.why == "" && now.why == "" && (!s.hasTasks() || p.Now() >= busyAt+taskTimeout)
	})
	if !drained {
		p.Abort(cluster.Drained, "%s after the last fault, %s; a handler may be failing for ever, with no max-attempts to end that",
			drainTimeout+p.Skipped.Round(time.Minute), now.why)
	}
	s.require(slices.Concat(s.always, s.atEnd))
}

func (s *Service) backlog(p *cluster.Proc, c *Client) backlog {
	b := backlog{stored: 1}
	if slices.ContainsFunc(s.programs, func(prog *program) bool { return prog.instance.open > 0 && !prog.instance.dead }) {
		return backlog{why: "a publish has no outcome"}
	}
	for _, t := range p.Catalog.Topics() {
		info, _ := c.Send(p, &api.Admin{Action: api.TopicShow, Topic: t.Name}).(*api.TopicInfo)
		if info == nil || !OutboxesEmpty(info) {
			return backlog{why: "messages are still on their way out of " + t.Name}
		}
		for _, partition := range info.Partitions {
			b.stored += uint64(partition.Next)
		}
	}
	for _, g := range s.consumed {
		response := c.Send(p, &api.Admin{Action: api.GroupShow, Topic: g.topic, Group: g.name})
		info, ok := response.(*api.GroupInfo)
		why := fmt.Sprintf("group %s of %s is not empty: %s", g.name, g.topic, cluster.DescribeGroup(response))
		if !ok || info.Ready+info.Leased > 0 || len(info.Unavailable) > 0 {
			return backlog{why: why, stored: b.stored}
		}
		if due := firstDue(info); info.Waiting > 0 && (b.why == "" || due < b.due) {
			b.why = why
			b.due = due
		}
	}
	return b
}

// OutboxesEmpty reports whether every partition of a topic has a leader, which has nothing left to ship.
func OutboxesEmpty(info *api.TopicInfo) bool {
	return !slices.ContainsFunc(info.Partitions, func(part api.PartitionInfo) bool { return part.Leader == "" || part.Outbox > 0 })
}

// firstDue returns how much time to skip for a group whose messages all wait. A group
// tells the due times only of messages that block a key, so for others an hour is skipped at a time.
func firstDue(info *api.GroupInfo) time.Duration {
	due := time.Hour
	for _, b := range info.Blocked {
		due = min(due, time.Duration(b.DueInSeconds)*time.Second)
	}
	return due
}
