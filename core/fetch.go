package core

import (
	"cmp"
	"slices"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// A fetch is a call for messages. It waits only for a round, and never for messages to arrive:
// long polls wait at the front end, where they survive an election.
type fetch struct {
	caller
	*wire.Fetch
	since monotonic.Instant // When it arrived.
}

// isProbe reports whether the fetch only asks if there are messages, and leases none.
func (f *fetch) isProbe() bool { return f.Max == 0 }

// slot returns the fetch as it stands in a lease assignment.
func (f *fetch) slot() queue.FetchSlot {
	slot := queue.FetchSlot{Request: f.Request, Max: f.Max, Lease: f.Lease, Consumer: f.Consumer, Visibility: f.Visibility}
	if f.gathers() {
		slot.GatherFor = max(f.GatherFor, 1)
		slot.GatherBytes = f.GatherBytes
	}
	return slot
}

// fetch answers a fetch at once if it can, and otherwise queues it for its group's next round.
func (l *leader) fetch(f *fetch) {
	b := l.broker
	if !l.queue.HasGroup(f.Group) {
		b.answer(f.caller, &wire.Failed{Cause: wire.NoSuchGroup})
		return
	}
	d := l.dispatcher(f.Group)
	l.noteUse(d)
	if f.gathers() {
		l.gather(d, f)
		return
	}
	if l.endsGathering(f) {
		l.endGathering(f)
		return
	}
	available, limit := l.queue.Available(f.Group)
	mayGetCredit := l.queue.AwaitsCredit(f.Group) && l.mayGetCreditSoon(d)

	// What has become of earlier copies of this fetch.
	logged, _ := l.queue.Answer(f.Request).(*wire.Leased)
	queued := slices.IndexFunc(d.fetches, func(other *fetch) bool { return other.Request == f.Request && !other.gathers() })
	earlier, toldEmpty := l.emptyFetches.get(f.caller)

	switch {
	case !f.isProbe() && f.Term != l.replica.Term():
		// A copy may lease only in the term that it names. Otherwise a late one could
		// lease messages for nobody, after another leader has told the front end "empty".
		b.answer(f.caller, l.replica.Redirect())
	case toldEmpty && logged == nil:
		b.env.Reach(mark.EmptyRepeated)
		b.answer(f.caller, &wire.Messages{Term: f.Term, Full: earlier.limit, NeedsRoom: earlier.needsRoom})
	case f.isProbe() && (logged != nil || queued >= 0):
		b.answer(f.caller, &wire.Messages{Ready: true, Logged: true})
	case queued >= 0:
		d.fetches[queued].caller = f.caller
	case logged != nil:
		b.env.Reach(mark.FetchRepeated)
		l.answerLeased(f, logged, nil)
	case !available && !mayGetCredit && !l.overdue():
		l.answerEmpty(d, f, cmp.Or(limit, l.creditObstacle(d)))
	case f.isProbe():
		b.answer(f.caller, &wire.Messages{Ready: true})
	case len(d.fetches) >= maxCalls:
		b.answer(f.caller, &wire.Retry{})
	default:
		d.fetches = append(d.fetches, f)
		b.busy.Add(l)
	}
}

// answerEmpty answers a fetch that finds nothing, with the limit that keeps messages back, if one does.
// That takes no entry. The front end becomes a watcher, and is woken when there are messages.
func (l *leader) answerEmpty(d *dispatcher, f *fetch, limit wire.Cause) {
	if f.gathers() && l.gatheredBy(f).Count > 0 {
		l.answerGathered(d, f)
		return
	}
	// An assignment from before this leader's restart may have served the request while this copy of it waited.
	if logged, served := l.queue.Answer(f.Request).(*wire.Leased); served && !f.isProbe() {
		l.broker.env.Reach(mark.FetchRepeated)
		l.answerLeased(f, logged, nil)
		return
	}
	// A deposed leader could say "empty" while its successor has messages. A caller that has
	// to be certain gets its answer only after a barrier, when the fetch is tried again.
	if f.Certain && limit != wire.StillLooking {
		again := *f.Fetch
		again.Certain = false
		l.afterBarrier(func() { l.fetch(&fetch{f.caller, &again, f.since}) })
		return
	}
	d.addWatcher(f.node)
	if !f.isProbe() && !f.gathers() {
		l.emptyFetches.put(f.caller, emptyAnswer{limit: limit})
	}
	l.broker.answer(f.caller, &wire.Messages{Term: f.Term, Full: limit})
}

// turnAwayWithoutRoom takes those fetches out of a lease assignment, and answers them, whose replies could be larger than their front ends have room for.
func (l *leader) turnAwayWithoutRoom(d *dispatcher, assignment *queue.LeaseAssignment) {
	total, largest := 0, 0
	for i := range assignment.Messages {
		total += assignment.Messages[i].Cost
		largest = max(largest, assignment.Messages[i].Cost)
	}
	for i := len(assignment.Slots) - 1; i >= 0; i-- {
		f := d.fetches[i]
		needed := min(total, f.Max*largest, assignment.Budget)
		if f.Room == 0 || f.Room >= needed {
			continue
		}
		l.broker.env.Reach(mark.RoomLacked)
		l.emptyFetches.put(f.caller, emptyAnswer{needsRoom: needed})
		l.broker.answer(f.caller, &wire.Messages{Term: f.Term, NeedsRoom: needed})
		d.fetches = slices.Delete(d.fetches, i, i+1)
		assignment.Slots = slices.Delete(assignment.Slots, i, i+1)
		d.round.slots--
	}
}

// answerLeased answers a fetch with the messages of its lease. It takes them from
// alreadyRead, which is sorted by offset, if they are all there. Otherwise it reads them from the store.
func (l *leader) answerLeased(f *fetch, leased *wire.Leased, alreadyRead []wire.StoredRecord) {
	answer := func(messages []wire.StoredRecord, err error) {
		for i := range messages {
			if m := &messages[i]; m.Attempt > 1 {
				m.First = l.queue.FirstDelivered(f.Group, m.Offset)
			}
		}
		l.answerMessages(f.caller, &wire.Messages{Lease: leased.Lease, Messages: messages}, err)
	}
	if messages := inLeaseOrder(leased, alreadyRead); len(messages) == leased.Count() {
		answer(messages, nil)
		return
	}
	l.serveByReading(f.caller, func() {
		l.readBodies(wire.SortRuns(slices.Clone(leased.Runs)), unlimited, func(read []wire.StoredRecord, err error) {
			answer(inLeaseOrder(leased, read), err)
		})
	})
}

// inLeaseOrder picks a lease's messages out of some that are sorted by offset.
// It returns those that it finds in the lease's own order, and with the lease's attempts.
func inLeaseOrder(leased *wire.Leased, read []wire.StoredRecord) []wire.StoredRecord {
	messages := make([]wire.StoredRecord, 0, min(leased.Count(), len(read)))
	for _, run := range leased.Runs {
		for i, _ := findOffset(read, run.Offset); i < len(read) && read[i].Offset < run.Next(); i++ {
			m := read[i]
			m.Attempt = run.Attempt
			messages = append(messages, m)
		}
	}
	return messages
}

// emptyFetches remembers the latest fetches that were told "empty", or that they need more room.
// A late copy of one is told the same. Its front end has moved on, so whatever the
// copy leased would reach no consumer, and lose an attempt for nothing.
type emptyFetches struct{ newer, older map[caller]emptyAnswer }

type emptyAnswer struct {
	limit     wire.Cause
	needsRoom int
}

// emptyFetchesKept is how many fetches are remembered at least. Twice as many are at most.
const emptyFetchesKept = 1024

func (e *emptyFetches) put(c caller, answer emptyAnswer) {
	if e.newer == nil || len(e.newer) >= emptyFetchesKept {
		e.older = e.newer
		e.newer = map[caller]emptyAnswer{}
	}
	e.newer[c] = answer
}

func (e *emptyFetches) get(c caller) (answer emptyAnswer, found bool) {
	answer, found = e.newer[c]
	if !found {
		answer, found = e.older[c]
	}
	return answer, found
}
