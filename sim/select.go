package sim

import (
	"cmp"
	"slices"
	"strings"

	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/scenario"
)

// isRole reports whether a selector names nodes by what they do.
func isRole(selector string) bool {
	role, _, _ := strings.Cut(selector, ":")
	return slices.Contains([]string{"all", "leader", "follower", "manager", "elected"}, role)
}

// nodes returns the hosts that a list of selectors stands for now. It may be none.
func (w *world) nodes(selectors string) (hosts []*host) {
	for selector := range strings.SplitSeq(selectors, ",") {
		if selector == "all" {
			return w.hosts
		}
		if h := w.node(selector); h != nil && !h.retired && !slices.Contains(hosts, h) {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

func (w *world) node(selector string) *host {
	switch role, of, _ := strings.Cut(selector, ":"); role {
	case "leader":
		return w.leaders[w.shard(of)]
	case "follower":
		followers := without(w.replicas(w.shard(of)), []*host{w.leaders[w.shard(of)]})
		return append(followers, nil)[0]
	case "manager":
		return w.leaders[wire.ManagerShard]
	case "elected":
		return w.elected
	default:
		return cmp.Or(w.cast[selector], w.host(selector))
	}
}

// noShard is none's.
const noShard = ^wire.Shard(0)

// shard returns the shard of TOPIC/P, of a topic's first partition, or with "" of the first topic's.
func (w *world) shard(of string) wire.Shard {
	if w.plan.meansManager(of) {
		return wire.ManagerShard
	}
	name, partition, _ := scenario.SplitPartition(cmp.Or(of, w.plan.topics[0].name))
	if w.newest == nil || w.newest.Topic(name) == nil || int(partition) >= len(w.newest.Topic(name).Placement) {
		return noShard
	}
	return wire.ShardOf(w.newest.Topic(name).ID, partition)
}

// meansManager reports whether what stands for a partition is the node manager's log. A topic of that name comes first.
func (p *plan) meansManager(of string) bool { return of == "manager" && p.topic(of) == nil }

// replicas returns the hosts that the catalogue places a partition on.
func (w *world) replicas(shard wire.Shard) (hosts []*host) {
	if shard == noShard || w.newest == nil {
		return nil
	}
	layout := w.newest.Managers
	if shard != wire.ManagerShard {
		layout = w.newest.TopicByID(shard.Topic()).Placement[shard.Partition()]
	}
	for _, name := range w.newest.Hosts(layout.Replicas) {
		if h := w.host(name); h != nil {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

// missing is for a step that finds nothing to act on. At a fixed time that is to be expected.
func (w *world) missing(s *step, format string, args ...any) {
	if !s.Timed {
		w.object(s, format, args...)
	}
}
