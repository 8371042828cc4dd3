package upkeep

import (
	"cmp"
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

const (
	// maxLooks bounds the groups that are being looked at. Looks start only at ticks, so it also bounds their rate.
	maxLooks = 32
	// answerTimeout is how long the partitions, and then the node manager, have to answer. It is short because
	// a consumer may come back meanwhile, and the group would be deleted on answers that are no longer true.
	answerTimeout = time.Second
)

// An expirer deletes the groups from which nobody has fetched for their expire-after.
//
// Only the partitions' leaders know for how long that has been, since consumers use any front end. Every front end keeps
// a timer for each such group, and the first live one looks when a timer is due. It asks one partition, whose answer
// mostly shows that the group is in use, and says when to look again. Only if that one is idle does it ask all.
type expirer struct {
	env    *machine.Env
	router *router.Router

	watches btree.Map[wire.TopicID, []*watch] // Each list is sorted by group, and none is empty.
	timers  *btree.BTreeG[*watch]             // The watches that are not being looked at, the earliest first.
	looks   int                               // How many are.
}

// A watch is for one group with one value of expire-after. A change of the setting ends it, and starts another.
type watch struct {
	topic wire.TopicID
	group wire.GroupID
	after api.TTL

	dueAt   monotonic.Instant // It does not change while the watch is among the timers.
	witness wire.Partition    // The partition that is asked first: the last one that has kept the group alive.
	ended   bool
}

func newExpirer(env *machine.Env, rt *router.Router) expirer {
	isEarlier := func(a, b *watch) bool {
		return cmp.Or(cmp.Compare(a.dueAt, b.dueAt), cmp.Compare(a.group, b.group)) < 0
	}
	return expirer{env: env, router: rt, timers: btree.NewBTreeGOptions(isEarlier, btree.Options{NoLocks: true})}
}

// follow brings the watches of a topic in line with its groups.
func (e *expirer) follow(topic *catalog.Topic) {
	before, _ := e.watches.Delete(topic.ID)
	for _, w := range before {
		if group := topic.GroupByID(w.group); topic.Deleted || group == nil || group.Settings.ExpireAfter != w.after {
			e.end(w)
		}
	}
	var watches []*watch
	for i := range topic.Groups {
		group := &topic.Groups[i]
		if topic.Deleted || group.Settings.ExpireAfter == 0 {
			continue
		}
		at, found := slices.BinarySearchFunc(before, group.ID, func(w *watch, id wire.GroupID) int { return cmp.Compare(w.group, id) })
		if found && !before[at].ended {
			watches = append(watches, before[at])
			continue
		}
		w := &watch{topic: topic.ID, group: group.ID, after: group.Settings.ExpireAfter}
		watches = append(watches, w)
		// A group cannot have been idle for longer than it has existed. A wrong clock only makes the first look early or late.
		age := max(time.Duration(e.env.Wall-group.Created), 0)
		e.lookAfter(w, max(time.Duration(w.after)-age, 0))
	}
	if watches != nil {
		e.watches.Set(topic.ID, watches)
	}
}

func (e *expirer) forgetDeletedTopics() {
	for _, id := range e.watches.Keys() {
		if liveTopic(e.router, id) != nil {
			continue
		}
		watches, _ := e.watches.Delete(id)
		for _, w := range watches {
			e.end(w)
		}
	}
}

func (e *expirer) end(w *watch) {
	w.ended = true
	e.timers.Delete(w)
}

func (e *expirer) lookAfter(w *watch, pause time.Duration) {
	if !w.ended {
		w.dueAt = e.env.Now.Add(pause)
		e.timers.Set(w)
	}
}

func (e *expirer) tick() {
	for started := 0; started < maxLooks && e.looks < maxLooks; started++ {
		w, found := e.timers.Min()
		if !found || e.env.Now < w.dueAt || !e.onDuty() {
			return
		}
		e.timers.Delete(w)
		e.looks++
		e.look(w, func(pause time.Duration) {
			e.looks--
			e.lookAfter(w, pause)
		})
	}
}

// onDuty reports whether this is the first live front end.
func (e *expirer) onDuty() bool {
	for _, m := range e.router.Catalog().Members {
		if m.Present() && m.Roles.Has(wire.FrontendRole) && e.router.IsAlive(m.ID) {
			return m.ID == e.env.Self
		}
	}
	return false
}

// look deletes a group if it is idle in every partition. It calls done with the time after which to look again.
func (e *expirer) look(w *watch, done func(pause time.Duration)) {
	topic := liveTopic(e.router, w.topic)
	// A call to a partition without a leader would only keep other groups from being looked at.
	if topic == nil || topic.GroupByID(w.group) == nil || e.router.Leader(wire.ShardOf(w.topic, w.witness)) == 0 {
		done(retryAfter)
		return
	}
	group := topic.GroupByID(w.group)
	e.router.Start(&router.Call{
		Topic: topic, Partition: w.witness, Group: group.Name, Op: &wire.StatPartition{Group: w.group}, Deadline: e.env.Now.Add(answerTimeout),
		Done: func(result wire.Result, err *api.Error) {
			stats, _ := router.Expect[*wire.PartitionStats](result, err)
			switch left := w.timeLeft(stats); {
			case left > 0 || w.ended:
				done(left)
			case len(topic.Placement) == 1:
				e.expire(topic, group, done)
			default:
				e.lookEverywhere(w, topic, group, done)
			}
		},
	})
}

func (e *expirer) lookEverywhere(w *watch, topic *catalog.Topic, group *catalog.Group, done func(pause time.Duration)) {
	e.router.GatherStats(topic, group.Name, e.env.Now.Add(answerTimeout), func(all []*wire.PartitionStats) {
		var longest time.Duration
		for p, stats := range all {
			if left := w.timeLeft(stats); left > longest {
				longest = left
				w.witness = wire.Partition(p)
			}
		}
		if longest > 0 || w.ended {
			done(longest)
			return
		}
		e.expire(topic, group, done)
	})
}

// timeLeft returns for how long a partition keeps the group alive at least. One that has not answered may have a consumer.
func (w *watch) timeLeft(stats *wire.PartitionStats) time.Duration {
	if stats == nil {
		return retryAfter
	}
	return max(time.Duration(w.after)-stats.Group.Idle, 0)
}

// expire proposes the deletion. If that is taken, the change to the catalog ends the watch. If not, the partitions are asked anew.
func (e *expirer) expire(topic *catalog.Topic, group *catalog.Group, done func(pause time.Duration)) {
	cmd := catalog.Command{Action: catalog.ExpireGroup, Topic: topic.Name, Group: group.Name, GroupID: group.ID, GroupSettings: group.Settings}
	propose(e.env, e.router, cmd, answerTimeout, func(bool) { done(retryAfter) })
}
