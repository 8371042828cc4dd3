package core

import (
	"cmp"
	"slices"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// This file serves the steps of a fetch that waits for several messages. The type gathering in package queue says what a partition keeps for it.

// gathers reports whether the fetch only sets messages aside.
func (f *fetch) gathers() bool { return f.Step == wire.Gather }

// endsGathering reports whether a fetch is to take or to drop what its request has gathered.
func (l *leader) endsGathering(f *fetch) bool {
	return !f.gathers() && (f.Step != wire.LeaseNow || !f.isProbe() && l.queue.Gathered(f.Group, f.Request).Count > 0)
}

// endGathering submits the last step of a gathering, or answers a repeat of that.
func (l *leader) endGathering(f *fetch) {
	logged, isRepeat := l.queue.Answer(f.Request).(*wire.Leased)
	switch {
	case isRepeat && f.Step == wire.DropGathered:
		l.broker.answer(f.caller, &wire.Messages{})
	case isRepeat:
		l.answerLeased(f, logged, nil)
	default:
		if l.endings == nil {
			l.endings = map[wire.RequestID]*wire.Fetch{}
		}
		l.endings[f.Request] = f.Fetch
		l.submit(f.caller, f.Request, nil, &queue.EndGathering{Request: f.Request, Group: f.Group, Lease: f.Lease, Abandon: f.Step == wire.DropGathered})
	}
}

// gatheringEnded answers the callers of such a step once it has been applied. Those from before a restart of the leader ask again.
func (l *leader) gatheringEnded(request wire.RequestID, leased *wire.Leased, callers []caller) {
	op, isKnown := l.endings[request]
	delete(l.endings, request)
	for _, c := range callers {
		if isKnown {
			l.answerLeased(&fetch{caller: c, Fetch: op}, leased, nil)
		} else {
			l.broker.answer(c, &wire.Retry{})
		}
	}
}

// gather answers a step that gathers at once if it could add nothing, and otherwise queues it for the next round.
// A late copy does no harm, since what it sets aside goes back by itself.
func (l *leader) gather(d *dispatcher, f *fetch) {
	gathered := l.gatheredBy(f)
	available, limit := l.queue.Available(d.group)
	mayAdd := available || l.overdue() || l.hasSequels(f) || l.lacksCredit(d) && l.mayGetCreditSoon(d)
	queued := slices.IndexFunc(d.fetches, func(other *fetch) bool { return other.caller == f.caller })
	switch {
	case queued >= 0:
	case gathered.IsFull || gathered.Count >= f.Max:
		l.answerGathered(d, f)
	case !mayAdd:
		l.answerEmpty(d, f, cmp.Or(limit, l.creditObstacle(d)))
	case len(d.fetches) >= maxCalls:
		l.broker.answer(f.caller, &wire.Retry{})
	default:
		d.fetches = append(d.fetches, f)
		l.broker.busy.Add(l)
	}
}

// gatheredBy returns what a fetch's request has here. If an earlier try has taken its messages already, it can get only those.
func (l *leader) gatheredBy(f *fetch) wire.Gathered {
	if leased, isOver := l.queue.Answer(f.Request).(*wire.Leased); isOver {
		return wire.Gathered{Count: leased.Count(), IsFull: true}
	}
	return l.queue.Gathered(f.Group, f.Request)
}

func (l *leader) answerGathered(d *dispatcher, f *fetch) {
	available, _ := l.queue.Available(d.group)
	if !available {
		d.addWatcher(f.node)
	}
	mayHaveMore := available || l.queue.AwaitsCredit(d.group) && l.mayGetCreditSoon(d)
	l.broker.answer(f.caller, &wire.Messages{Gathered: l.gatheredBy(f), Ready: mayHaveMore})
}

// hasSequels reports whether there are messages that only a fetch's gathering could get.
func (l *leader) hasSequels(f *fetch) bool {
	if !f.gathers() {
		return false
	}
	_, runs := l.queue.Sequels(f.Group, f.Request, 1)
	return len(runs) > 0
}

// startSequels starts a round for the first fetch that has such messages, and reports whether there is one.
func (l *leader) startSequels(d *dispatcher) bool {
	if !l.queue.HasGatherings(d.group) || !l.queue.Allowed(d.group) {
		return false
	}
	i := slices.IndexFunc(d.fetches, l.hasSequels)
	if i < 0 {
		return false
	}
	f := d.fetches[i]
	d.fetches = slices.Insert(slices.Delete(d.fetches, i, i+1), 0, f)
	lane, runs := l.queue.Sequels(d.group, f.Request, f.Max)
	l.startRound(d, lane, 1, [][]wire.Run{runs}, 1)
	return true
}
