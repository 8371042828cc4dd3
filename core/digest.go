package core

import (
	"slices"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// A digest has in one place what surveys ask of a queue. A survey looks at hundreds of partitions, of which few have
// changed since the last. Asking their queues again would cost dozens of misses in the processor's cache for each.
//
// A queue changes only by entries, so a digest holds until the next has been applied.
type digest struct {
	applied       wire.Index
	topicRevision wire.Revision
	closed        bool
	deadline      wire.Stamp
	answered      queue.RequestFilter
}

// digest returns the digest of the queue as it is now.
func (l *leader) digest() *digest {
	if applied := l.replica.Applied(); l.lastDigest.applied != applied {
		q := l.queue
		l.lastDigest = digest{
			applied: applied, topicRevision: q.TopicRevision(), closed: q.Closed(), deadline: q.Deadline(), answered: q.AnswerFilter(),
		}
	}
	return &l.lastDigest
}

// An availability is what [queue.Queue.Available] has said of a group. Like a [digest], it holds until the next entry.
type availability struct {
	applied   wire.Index
	available bool
	obstacle  wire.Cause

	urgency       wire.Priority
	awaitsCredit  bool
	hasGatherings bool
	canExpire     bool
}

// surveyedDispatcher returns the dispatcher of a group, with its availability up to date. It returns nil if the queue has no such group.
func (l *leader) surveyedDispatcher(group wire.GroupID) *dispatcher {
	applied := l.replica.Applied()
	if d, found := l.dispatchers.Get(group); found && d.availability.applied == applied {
		return d
	}
	if !l.queue.HasGroup(group) {
		return nil
	}
	d := l.dispatcher(group)
	available, obstacle := l.queue.Available(group)
	d.availability = availability{applied: applied, available: available, obstacle: obstacle}
	d.availability.urgency = l.queue.Urgency(group)
	d.availability.awaitsCredit = l.queue.AwaitsCredit(group)
	d.availability.hasGatherings = l.queue.HasGatherings(group)
	_, expireAfter := l.queue.Use(group)
	d.availability.canExpire = expireAfter > 0
	return d
}

// knowsFetch reports whether a fetch is waiting here, or has leased messages here.
func (l *leader) knowsFetch(d *dispatcher, request wire.RequestID) bool {
	isQueued := slices.ContainsFunc(d.fetches, func(f *fetch) bool { return f.Request == request })
	isGathering := d.availability.hasGatherings && l.queue.Gathered(d.group, request).Count > 0
	return isQueued || isGathering || l.digest().answered.MayHave(request) && l.queue.HasLeased(request)
}

// mayBeOverdue is false if [leader.overdue] is. It costs far less. No replica's clock is past latest.
func (l *leader) mayBeOverdue(latest wire.Stamp) bool {
	return l.digest().deadline <= max(latest, l.stamp.Add(l.broker.env.Now.Sub(l.stampedAt)))
}
