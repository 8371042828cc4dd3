package linearizability

import "slices"

// A queuedMessage is a message in a keyQueue, with the last lease that it had and the first call that may have settled it.
type queuedMessage struct {
	*groupMessage
	lease     LeaseID
	settledAt Event
}

// A keyQueue is the messages of one order key that have been checked so far. Its lease
// and settledAt are the highest of theirs, which mostly spares a look at each message.
type keyQueue struct {
	groupMessages []queuedMessage
	lease         LeaseID
	settledAt     Event
}

// checkKeyOrder requires that a fetch gets a message only if all earlier ones
// with its order key are settled for good, or come before it in the same fetch.
func checkKeyOrder(x *index) *Violation {
	for _, l := range x.logs {
		if !l.drained() {
			continue
		}
		for _, g := range l.topic.listed {
			if !x.spend(1) {
				break
			}
			for _, e := range erasOf(x.resetsOf(l, g)) {
				if v := x.checkKeyQueues(l, g, e); v != nil {
					return v
				}
			}
		}
	}
	return nil
}

func (x *index) checkKeyQueues(l *log, g *group, during era) *Violation {
	queues := map[string]keyQueue{}
	for gm, standing := range x.messagesIn(l, g, during) {
		key := gm.orderKey()
		if key == "" {
			continue
		}
		queue := queues[key]
		e := queuedMessage{groupMessage: gm, settledAt: x.settlesFrom(gm).event}
		for _, got := range gm.deliveries {
			if got.Return >= during.until {
				continue
			}
			e.lease = got.Message.Lease
			if before := x.overtaken(queue, got); before != nil {
				return violation("ordered", got.Op, "%s was delivered while offset %d, which is also of %s, was unsettled%s",
					gm, before.offset, key, before.ttlNote())
			}
		}
		if standing == unsettled {
			queues[key] = keyQueue{append(queue.groupMessages, e), max(queue.lease, e.lease), max(queue.settledAt, e.settledAt)}
		}
	}
	return nil
}

// overtaken returns a message that a delivery should have waited for, or nil.
func (x *index) overtaken(queue keyQueue, got mention) *groupMessage {
	if queue.lease <= got.Message.Lease && queue.settledAt <= got.Return {
		return nil
	}
	for _, before := range slices.Backward(queue.groupMessages) {
		if !x.spend(1 + len(before.deliveries)) {
			break
		}
		if slices.ContainsFunc(before.deliveries, func(m mention) bool { return m.Op == got.Op }) {
			break // The same fetch got that message, so the ones before it have been checked against this fetch already.
		}
		if before.dropsFrom <= got.Return && x.mayBeSpent(before.log.topic, before.group, got.Op) {
			break // The same fetch may have leased that message too, and its reply lack it.
		}
		if before.lease > got.Message.Lease || before.settledAt > got.Return {
			return before.groupMessage
		}
	}
	return nil
}
