package core

import (
	"slices"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// maxCalls bounds each list of calls that a leader keeps. Past it, callers are told to retry.
const maxCalls = 16_384

// maxCallers bounds the callers that wait for one request. Past it the earliest is forgotten, and gets its answer when it calls again.
const maxCallers = 16

// statReadShare says what part of a request's time a leader may spend reading blocked messages, to describe a group: an eighth.
const statReadShare = 8

// A parkedCall comes from a caller that knows a newer revision of the topic than the queue does.
// It waits for that revision, or a fetch from a group that has just been created would fail.
type parkedCall struct {
	caller
	call *peer.Call
}

// serve takes a call for the partition, and passes it to the handler of its kind.
func (l *leader) serve(c caller, call *peer.Call) {
	l.broker.busy.Add(l)
	if max(len(l.waiting), len(l.parked), len(l.unconfirmed)) >= maxCalls {
		l.broker.answer(c, &wire.Retry{})
		return
	}
	if l.closing() {
		l.serveClosing(c, call)
		return
	}
	if l.queue.TopicRevision() < max(call.TopicRevision, 1) { // At revision 0, the queue has no settings at all.
		l.broker.env.Reach(mark.CallParked)
		l.parked = append(l.parked, parkedCall{c, call})
		return
	}
	switch op := l.opOf(call).(type) {
	case *wire.Publish:
		l.publish(c, op)
	case *wire.CloseProducer:
		l.submit(c, queue.RequestOfClose(op), nil, op)
	case *wire.Settle:
		l.submit(c, op.Request, l.queue.Answer(op.Request), op)
	case *wire.Forward:
		l.submit(c, op.Request, nil, op)
	case *wire.Ship:
		l.receiveShipment(c, op)
	case *wire.Purge:
		l.submit(c, op.TryID(), l.queue.Answer(op.Request), op)
	case *wire.Unblock:
		l.submit(c, op.TryID(), l.queue.Answer(op.Request), op)
	case *wire.CreditReport:
		l.takeCreditReport(op)
	case *wire.CreditGrant:
		l.takeCreditGrant(op)
	case *wire.Seek:
		l.seek(c, op)
	case *wire.Redrive:
		l.serveByReading(c, func() { l.redrive(c, op) })
	case *wire.BackupOp:
		l.backup(c, op)
	case *wire.Fetch:
		l.fetch(&fetch{c, op, l.broker.env.Now})
	case *wire.Read:
		l.whileOpen(c, func() { l.read(c, op) })
	case *wire.StatPartition:
		readUntil := l.broker.env.Now.Add(l.broker.cfg.Limits.RequestTimeout / statReadShare)
		l.whileOpen(c, func() { l.takeCensus(op.Group, readUntil, func() { l.stat(c, op, readUntil) }) })
	case *wire.Admin, *wire.StatNode, *wire.Survey, *wire.ListConsumers:
		// These are for the node manager and for the node. Nobody sends them to a partition.
	}
}

// unpark serves the parked calls again once the queue has the revision that any of them waits for. The others are parked anew.
func (l *leader) unpark() {
	canGoOn := func(p parkedCall) bool { return p.call.TopicRevision <= l.queue.TopicRevision() }
	if !slices.ContainsFunc(l.parked, canGoOn) {
		return
	}
	parked := l.parked
	l.parked = nil
	for _, p := range parked {
		l.serve(p.caller, p.call)
	}
}

// opOf returns the op of a call. If a try of its request has come at cluster version 1, the op gets the id of that try, and so counts as a repeat.
func (l *leader) opOf(call *peer.Call) wire.Op {
	if call.Former == (wire.RequestID{}) {
		return call.Op
	}
	_, isWaiting := l.waiting[call.Former]
	_, isInherited := l.inherited[call.Former]
	if isWaiting || isInherited || l.queue.Answer(call.Former) != nil || l.hasQueuedFetch(call.Op, call.Former) {
		return wire.WithRequest(call.Op, call.Former)
	}
	return call.Op
}

// hasQueuedFetch reports whether an op is a fetch, and one with a request id waits for a round of the same group.
func (l *leader) hasQueuedFetch(op wire.Op, request wire.RequestID) bool {
	asked, isFetch := op.(*wire.Fetch)
	if !isFetch {
		return false
	}
	d, found := l.dispatchers.Get(asked.Group)
	return found && slices.ContainsFunc(d.fetches, func(f *fetch) bool { return f.Request == request })
}

// submit adds a command to the batch, and notes who waits for its result.
//
// If the request has been applied before, logged is its result, and is the answer. If it is on its way, the caller
// waits beside the earlier ones. Both only save an entry: the queue itself recognizes a repeat.
func (l *leader) submit(c caller, request wire.RequestID, logged wire.Result, cmd queue.Command) {
	l.assertCurrent("taking a command")
	if logged != nil {
		l.confirm(c, logged)
		return
	}
	callers, onItsWay := l.waiting[request]
	if !onItsWay {
		l.commands = append(l.commands, cmd)
	}
	if !slices.Contains(callers, c) {
		l.waiting[request] = append(callers[max(len(callers)+1-maxCallers, 0):], c)
	}
	l.broker.busy.Add(l)
}

// answered passes the result of an applied command on to the callers that this leader has for it.
func (l *leader) answered(applied queue.Answered) {
	if _, isBackupStep := applied.Result.(*wire.BackupResult); isBackupStep {
		// A frozen outbox ignores the relays' Clear commands, so what they count as
		// done may still be in it. New relays begin at its front, and the target drops the repeats.
		l.relays = nil
	}
	callers, found := l.waiting[applied.Request]
	if !found {
		callers = l.inherited[applied.Request]
	}
	delete(l.waiting, applied.Request)
	delete(l.inherited, applied.Request)
	if leased, endsGathering := applied.Result.(*wire.Leased); endsGathering {
		l.gatheringEnded(applied.Request, leased, callers)
		return
	}
	for _, c := range callers {
		l.confirm(c, applied.Result)
	}
}
