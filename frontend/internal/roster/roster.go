// Package roster remembers which consumers have lately fetched through one front end, so that an operator can be told.
//
// Nothing is decided by it. So it may forget: a consumer is dropped after some minutes
// without a fetch, and sooner if others need its memory, the least recent first.
//
// Start at [Roster.Track].
package roster

import (
	"cmp"
	"container/list"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

const (
	// rememberFor is how long a consumer is listed after its last fetch. It is longer than any fetch stays open.
	rememberFor = 10 * time.Minute
	// share says what part of [machine.Limits.PendingBytes] a roster may take besides: a thirty-second.
	share = 32
	// entryBytes is about what an entry takes without its name, if it is the only one of its group.
	entryBytes = 448
)

// A Roster has the consumers of one front end. Its bytes exceed its capacity only while it has a single entry.
type Roster struct {
	env      *machine.Env
	capacity int
	bytes    int

	groups map[wire.GroupID]map[string]*entry // By the consumer's name. None is empty.
	recent list.List                          // All entries, the least recently seen first.
}

// An entry stands for all consumers of a group that have one name.
type entry struct {
	group  wire.GroupID
	name   string
	open   int               // Its fetches that have no response yet.
	seenAt monotonic.Instant // When one last began or ended.
	place  *list.Element
}

// New returns an empty Roster.
func New(env *machine.Env, limits machine.Limits) *Roster {
	return &Roster{env: env, capacity: limits.PendingBytes / share, groups: map[wire.GroupID]map[string]*entry{}}
}

// Track notes that a consumer fetches. The request that it returns must be finished in place of the one given.
func (ro *Roster) Track(r admission.Request, group wire.GroupID, consumer string) admission.Request {
	e := ro.see(group, consumer)
	e.open++
	return r.Intercept(func(response api.Response) {
		e.open--
		ro.see(group, e.name) // The entry may have been dropped meanwhile, and is then made anew.
		r.Finish(response)
	})
}

// see returns a consumer's entry, which becomes the most recent.
func (ro *Roster) see(group wire.GroupID, name string) *entry {
	e := ro.groups[group][name]
	if e == nil {
		e = ro.add(group, name)
	}
	e.seenAt = ro.env.Now
	ro.recent.MoveToBack(e.place)
	return e
}

func (ro *Roster) add(group wire.GroupID, name string) *entry {
	e := &entry{group: group, name: strings.Clone(name)} // The name may be a part of the request's bytes.
	for ro.recent.Len() > 0 && ro.bytes+e.size() > ro.capacity {
		ro.remove(ro.oldest())
	}
	if ro.groups[group] == nil {
		ro.groups[group] = map[string]*entry{}
	}
	ro.groups[group][e.name] = e
	e.place = ro.recent.PushBack(e)
	ro.bytes += e.size()
	return e
}

func (e *entry) size() int { return entryBytes + len(e.name) }

func (ro *Roster) oldest() *entry { return ro.recent.Front().Value.(*entry) }

func (ro *Roster) remove(e *entry) {
	ro.recent.Remove(e.place)
	ro.bytes -= e.size()
	delete(ro.groups[e.group], e.name)
	if len(ro.groups[e.group]) == 0 {
		delete(ro.groups, e.group)
	}
}

// Tick drops the consumers that have not been seen for long.
func (ro *Roster) Tick() {
	for ro.recent.Len() > 0 && ro.env.Now.Sub(ro.oldest().seenAt) >= rememberFor {
		ro.remove(ro.oldest())
	}
}

// Memory returns about how many bytes the roster takes.
func (ro *Roster) Memory() int { return ro.bytes }

// List returns the most recent consumers of a group.
func (ro *Roster) List(group wire.GroupID) *wire.Consumers {
	var seen []wire.SeenConsumer
	for _, name := range slices.Sorted(maps.Keys(ro.groups[group])) {
		e := ro.groups[group][name]
		consumer := wire.SeenConsumer{Name: name, Waiting: e.open > 0}
		if !consumer.Waiting {
			consumer.Ago = ro.env.Now.Sub(e.seenAt)
		}
		seen = append(seen, consumer)
	}
	slices.SortStableFunc(seen, func(a, b wire.SeenConsumer) int { return cmp.Compare(a.Ago, b.Ago) })
	listed := min(len(seen), wire.MaxConsumersListed)
	return &wire.Consumers{Seen: seen[:listed], More: len(seen) - listed}
}
