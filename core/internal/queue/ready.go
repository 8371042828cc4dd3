package queue

import "github.com/detq/detq/internal/wire"

// What a group could deliver from behind its cursor is listed in one of two places: in ready, by
// offset, if no attempt counts yet, and otherwise in returned, by when it came back. A message
// without a key is listed itself. A free lane is listed by its first message.

// A listing is an entry in one of the two lists. The zero listing is none.
type listing struct {
	timer    // Only a returned message has a time.
	returned bool
}

// hasReturned reports whether an open message that is neither leased nor waiting belongs among the returned ones.
func (g *group) hasReturned(it item) bool { return it.attempt > 0 && !g.queue.atVersion1() }

func (g *group) listingOf(offset wire.Offset, it item) listing {
	if g.hasReturned(it) {
		return listing{timer{it.due, offset}, true}
	}
	return listing{timer: timer{offset: offset}}
}

func (g *group) enlist(l listing, key KeyHash) {
	switch {
	case l.returned:
		g.returned.Set(l.timer)
	case l.offset != 0:
		g.ready.Set(l.offset, key)
	}
}

func (g *group) delist(l listing) {
	if l.returned {
		g.returned.Delete(l.timer)
	} else {
		g.ready.Delete(l.offset)
	}
}

// anyListed reports whether some message behind the cursor may go out.
func (g *group) anyListed() bool { return g.ready.Len() > 0 || g.returned.Len() > 0 }

// listReturned moves what has come back out of ready, where version 1 has it.
func (g *group) listReturned() {
	for _, offset := range g.ready.Keys() {
		it, open := g.open.Get(offset)
		if open && g.hasReturned(it) {
			g.ready.Delete(offset)
			g.set(offset, it)
		}
	}
}
