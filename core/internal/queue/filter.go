package queue

import (
	"math/bits"
	"slices"

	"github.com/detq/detq/internal/subjects"
	"github.com/detq/detq/internal/wire"
)

// The queue has no subjects, so the leader holds a group's filter against each message that it reads, and logs which do not match.

// matches reports whether the group's filter lets a message with a subject through.
func (g *group) matches(subject []byte) bool {
	for _, pattern := range g.config.Filter {
		if subjects.Matches(pattern, subject) {
			return true
		}
	}
	return len(g.config.Filter) == 0
}

// CanFilter reports whether a group's filter can be held against some messages. It cannot if any has an encrypted subject,
// and the filter's tags have yet to come. Passing over that message would lose it for the group.
func (q *Queue) CanFilter(id wire.GroupID, messages []wire.StoredRecord) bool {
	g := q.group(id)
	if g == nil || len(g.config.Filter) == 0 || g.config.FilterHasTags {
		return true
	}
	return !slices.ContainsFunc(messages, func(m wire.StoredRecord) bool {
		head := m.Record.Head()
		return head.Encrypted && len(head.Subject) > 0
	})
}

// FilterRevision returns the revision of its topic at which a group's filter last changed, or zero.
func (q *Queue) FilterRevision(id wire.GroupID) wire.Revision {
	if g := q.group(id); g != nil {
		return g.filterRevision
	}
	return 0
}

// HasFilter reports whether a group exists, and has a filter.
func (q *Queue) HasFilter(id wire.GroupID) bool {
	g := q.group(id)
	return g != nil && len(g.config.Filter) > 0
}

// censusMessages is how many messages at the front of a backlog a [Census] covers.
const censusMessages = 10_000

// A Census says which messages at the front of a group's backlog match its filter. It is a leader's own, and is not replicated.
// With it the group's depth is exact if it covers the whole backlog, and otherwise an estimate. The zero Census has seen nothing.
type Census struct {
	revision       wire.Revision
	seen, matching offsetBits
}

// frontOfBacklog returns the first censusMessages of the group's backlog, sorted.
func (g *group) frontOfBacklog() (runs []wire.Run) {
	left := censusMessages
	for _, l := range g.lanes {
		runs, left = appendRanges(runs, l.own(l.cursor, g.queue.next), left)
	}
	return wire.SortRuns(runs)
}

// Uncounted forgets what a census no longer needs, and returns the messages that it lacks. The group must have a filter.
func (q *Queue) Uncounted(id wire.GroupID, c *Census) (runs []wire.Run) {
	g := q.group(id)
	kept := Census{revision: g.filterRevision}
	for _, run := range g.frontOfBacklog() {
		for word := wordOf(run.Offset); word < run.Next(); word += wordBits {
			wanted := maskIn(word, run.Offset, run.Next())
			if c.revision == kept.revision {
				kept.seen.addWord(word, c.seen.word(word)&wanted)
				kept.matching.addWord(word, c.matching.word(word)&wanted)
			}
			for missing := wanted &^ kept.seen.word(word); missing != 0; missing &= missing - 1 {
				runs = wire.AppendRun(runs, wire.Delivery{Offset: word + wire.Offset(bits.TrailingZeros64(missing))}, 1)
			}
		}
	}
	*c = kept
	return runs
}

// Count adds messages to a census, and reports whether it could.
func (q *Queue) Count(id wire.GroupID, c *Census, messages []wire.StoredRecord) bool {
	g := q.group(id)
	if g == nil || g.filterRevision != c.revision || !q.CanFilter(id, messages) {
		return false
	}
	for _, m := range messages {
		c.seen.add(m.Offset)
		if head := m.Record.Head(); g.matches(head.Subject) && (head.Only == 0 || head.Only == id) {
			c.matching.add(m.Offset)
		}
	}
	return true
}

// ApplyCensus takes the messages that a group's filter does not match out of its stats at a time.
func (q *Queue) ApplyCensus(id wire.GroupID, c *Census, stats *wire.GroupStats, now wire.Stamp) {
	g := q.group(id)
	var seen, matching, delayed, matchingDelayed uint64
	firstPossible := q.next // No message of the backlog before it matches.
	end := g.lowestCursor()
	for _, run := range g.frontOfBacklog() {
		end = run.Next()
		for word := wordOf(run.Offset); word < run.Next(); word += wordBits {
			wanted := maskIn(word, run.Offset, run.Next())
			known := c.seen.word(word) & wanted
			if c.revision != g.filterRevision {
				known = 0
			}
			seen += uint64(bits.OnesCount64(known))
			matching += uint64(bits.OnesCount64(c.matching.word(word) & known))
			if possible := wanted &^ (known &^ c.matching.word(word)); possible != 0 {
				firstPossible = min(firstPossible, word+wire.Offset(bits.TrailingZeros64(possible)))
			}
		}
		for delay := range q.delayRunsIn(run.Offset, run.Next()) {
			for offset := delay.offset; offset < delay.end() && delay.due > now && c.revision == g.filterRevision; offset++ {
				delayed += c.seen.bit(offset)
				matchingDelayed += c.matching.bit(offset)
			}
		}
	}

	var backlog, waiting uint64
	for _, l := range g.lanes {
		backlog += l.backlog()
		waiting += uint64(l.untrackedDelays(now))
	}
	if g.base().wholePartitionWaits() {
		waiting = backlog
		delayed = seen
		matchingDelayed = matching
	}
	stats.Estimated = seen < backlog
	stats.Waiting += extrapolate(matchingDelayed, delayed, waiting) - waiting
	stats.Ready += extrapolate(matching-matchingDelayed, seen-delayed, backlog-waiting) - (backlog - waiting)
	if backlog > censusMessages {
		firstPossible = min(firstPossible, end)
	}
	if oldest := stats.Oldest; oldest < q.next && oldest >= g.laneOf(oldest).cursor && g.passedCount() == 0 {
		stats.Oldest = max(oldest, firstPossible)
	}
}

func (g *group) passedCount() (count int) {
	for _, l := range g.lanes {
		count += l.passedCount()
	}
	return count
}

// extrapolate returns how many of all messages match, if some of those that were seen do. It is zero only if that is certain.
func extrapolate(matching, seen, all uint64) uint64 {
	switch {
	case seen >= all:
		return matching
	case seen == 0:
		return all
	default:
		return max(matching*all/seen, 1)
	}
}
