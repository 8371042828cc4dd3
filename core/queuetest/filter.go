package queuetest

import (
	"slices"
	"strings"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// isForeign reports whether a message is not for the group: a redrive has addressed it to another, or the filter does not match it.
func (g *Group) isForeign(m *Message) bool {
	return m.head.Only != 0 && m.head.Only != g.Config.ID || g.isFilteredOut(m)
}

func (g *Group) isFilteredOut(m *Message) bool {
	if len(g.Config.Filter) == 0 {
		return false
	}
	matches := func(pattern string) bool {
		return len(m.head.Subject) > 0 && tokensMatch(strings.Split(pattern, "."), strings.Split(string(m.head.Subject), "."))
	}
	return !slices.ContainsFunc(g.Config.Filter, matches)
}

func tokensMatch(pattern, subject []string) bool {
	switch {
	case len(pattern) == 0 || len(subject) == 0:
		return len(pattern) == len(subject)
	case pattern[0] == ">":
		return true
	default:
		return (pattern[0] == "*" || pattern[0] == subject[0]) && tokensMatch(pattern[1:], subject[1:])
	}
}

// cannotFilter reports whether it is not known if a message is for the group, since its subject is encrypted and the filter has no tags.
func (g *Group) cannotFilter(m *Message) bool {
	return len(g.Config.Filter) > 0 && !g.Config.FilterHasTags && m.head.Encrypted && len(m.head.Subject) > 0
}

// compareCensus requires that a leader which has read the whole backlog would show exactly the messages that are for the group.
func (g *Group) compareCensus(q *queue.Queue, got wire.GroupStats) {
	id := g.Config.ID
	if !q.HasFilter(id) {
		return
	}
	var census queue.Census
	counted := q.Count(id, &census, g.p.records(q.Uncounted(id, &census)))
	if !counted {
		return
	}
	q.ApplyCensus(id, &census, &got, g.p.Now)
	want := uint64(g.unsettled) - g.foreignInBacklog()
	if total := got.Ready + got.Leased + got.Waiting; !got.Estimated && (total != want || got.Ready > total || got.Waiting > total) {
		g.p.failf("group %s is described as %+v, and has %d unsettled messages that may match its filter", g.Config.Name, got, want)
	}
}

// Filtered returns a group's [Group.Figures] as its leader shows them, once that has read the backlog.
func (g *Group) Filtered(f Figures) Figures {
	foreign := g.foreignInBacklog()
	f.Unsettled -= foreign
	f.LeastWaiting -= min(f.LeastWaiting, foreign)
	if foreign > 0 {
		f.LeastAge = 0
	}
	return f
}

// foreignInBacklog counts the messages that are left out of the depth of a group with a filter.
func (g *Group) foreignInBacklog() (count uint64) {
	for m := range g.all() {
		if len(g.Config.Filter) > 0 && g.inBacklog(m) && g.isForeign(m.Message) {
			count++
		}
	}
	return count
}

// records returns some messages as a leader would read them.
func (p *Partition) records(runs []wire.Run) (records []wire.StoredRecord) {
	for _, run := range runs {
		for offset := run.Offset; offset < run.Next(); offset++ {
			m := p.Message(offset)
			records = append(records, wire.StoredRecord{Delivery: wire.Delivery{Offset: offset}, Stamp: m.Stamp, Record: m.Record})
		}
	}
	return records
}
