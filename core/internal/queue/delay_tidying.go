package queue

import (
	"time"

	"github.com/detq/detq/internal/wire"
)

// tidying is how far a [delayTable] has got in dropping the runs that have no use any more. It goes through the parts
// in passes, a few at the end of an entry, so that no entry takes long.
type tidying struct {
	tidyAt    wire.Stamp  // No part is looked at before then.
	tidyFrom  wire.Offset // Where the pass goes on, or zero between passes.
	passBegan wire.Stamp
	changed   bool       // Messages may have been settled or dropped since the last pass began.
	lastDue   wire.Stamp // No run waits for longer.
}

const (
	tidyPassInterval = time.Second
	tidyStepInterval = 50 * time.Millisecond
	partsPerTidyStep = 4
	// maxRunsForAges is the size of a table beyond which it drops the ended delays of a backlog. A message
	// whose run has been dropped is aged from when it was stored, so it can only seem older than it is.
	maxRunsForAges = 100_000
)

func (t *tidying) Code(c *wire.Codec) {
	wire.Int(c, &t.tidyAt)
	wire.Uint(c, &t.tidyFrom)
	wire.Int(c, &t.passBegan)
	wire.Bool(c, &t.changed)
	wire.Int(c, &t.lastDue)
}

func (t *tidying) noteAdded(run delayRun) { t.lastDue = max(t.lastDue, run.due) }

// deadline returns when an entry without commands could let the table give memory back.
func (t *delayTable) deadline() wire.Stamp {
	switch {
	case len(t.parts) == 0:
		return Never
	case t.changed || t.tidyFrom != 0:
		return t.tidyAt
	case t.lastDue > t.passBegan:
		return max(t.lastDue, t.tidyAt)
	default:
		return Never
	}
}

// tidyDelays takes the next step of a pass, if that is due. changed says whether the entry may have settled messages.
func (q *Queue) tidyDelays(changed bool) {
	t := &q.delays
	if len(t.parts) == 0 {
		return
	}
	t.changed = t.changed || changed
	if q.now < t.tidyAt {
		return
	}
	if t.tidyFrom == 0 {
		t.passBegan = q.now
		t.changed = false
	}
	from := t.tidyFrom
	for examined := 0; from < t.next() && examined < partsPerTidyStep; {
		i := t.partFrom(from)
		from = t.parts[i].next
		if q.mayShrinkByHalf(t.parts[i]) {
			q.tidyPart(i)
			examined++
		}
	}
	switch {
	case from < t.next():
		t.tidyFrom = from
		t.tidyAt = q.now.Add(tidyStepInterval)
	case len(t.parts) > 0:
		t.tidyFrom = 0
		t.tidyAt = q.now.Add(tidyPassInterval)
	}
}

// releasedUntil returns a place before which no group has deferred any message of a part.
func (q *Queue) releasedUntil(part *delayPart) place {
	until := placeAfter(q.now)
	for _, g := range q.groups {
		if l := g.base(); l.deferredCount > 0 && l.lowestDeferred < part.next && l.cursor > part.first {
			until.due = min(until.due, l.dueCursor.due)
		}
	}
	return until
}

// mayShrinkByHalf tells quickly whether half of a part's runs might have no use any more.
func (q *Queue) mayShrinkByHalf(part *delayPart) bool {
	if part.first < q.first {
		return true
	}
	isHalfBefore := func(until place) bool { return 2*part.rankFrom(byKeyDelay, until) >= part.runs() }
	return isHalfBefore(placeAfter(q.now)) && isHalfBefore(q.releasedUntil(part))
}

// tidyPart drops the runs of a part that have no use any more, if they are at least half of them.
// If the rest fit into the part before, they go there.
func (q *Queue) tidyPart(i int) {
	t := &q.delays
	part := t.parts[i]
	released := q.releasedUntil(part)
	inUse, listedUntil := q.inUse(part.first, part.next)
	backlogFrom := q.next
	if t.runs <= maxRunsForAges {
		backlogFrom = q.lowestCursor()
	}
	keeps := func(run delayRun) bool {
		waits := run.end() > q.first && !run.lastPlace(byKeyDelay).before(released)
		mayHaveAge := run.end() > min(backlogFrom, listedUntil) || inUse.overlap(run.offset, run.end())
		return run.offset < part.first || waits || mayHaveAge
	}
	kept := 0
	for run := range part.runsIn(part.first, part.next) {
		if keeps(run) {
			kept++
		}
	}
	if 2*kept > part.runs() {
		return
	}
	first := i
	if i > 0 && kept > 0 && part.sealed != nil {
		before := t.parts[i-1]
		if before.runs()+kept <= q.limits.PartRuns/2 && before.reaches(part.run(part.runs()-1)) {
			first--
		}
	}
	t.replace(first, i+1, keeps)
}
