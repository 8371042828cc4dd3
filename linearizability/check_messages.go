package linearizability

// checkUnique requires one message at each location, and one location for each message unless its topic forgets ids.
func checkUnique(x *index) *Violation { return x.uniquenessViolation }

// checkConserved requires that nothing is invented or altered, that nothing refused is stored,
// and that after a drain each confirmed message is there and is settled in every group.
func checkConserved(x *index) *Violation {
	for _, op := range x.ops {
		for i := 0; op.revealsContents() && i < len(op.Messages); i++ {
			switch m := x.messages[op.Messages[i].Content]; {
			case m.first == nil:
				return violation("conserved", op, "%s holds %q, which nobody published", m.at, m.content)
			case m.accepted == 0:
				return violation("conserved", op, "%s holds %q, which was refused", m.at, m.content)
			case m.at.log.topic.drained && !m.at.read && !m.at.dropped():
				return violation("conserved", op, "message %q was at %s, and is lost", m.content, m.at)
			}
		}
	}
	for _, l := range x.logs {
		if v := x.checkSettled(l); v != nil {
			return v
		}
	}
	return nil
}

// checkSettled requires that a drained log lacks only what reads have found dropped, and that something explains why each group is done with each message.
func (x *index) checkSettled(l *log) *Violation {
	if !l.drained() || !x.spend(len(l.topic.listed)) {
		return nil
	}
	for offset := l.skipMissed(1); offset < l.end; offset = l.skipMissed(offset + 1) {
		if at := l.location(offset); !at.read {
			return violation("conserved", x.last(), "%s is a gap", at)
		}
	}
	for _, g := range l.topic.listed {
		resets := x.resetsOf(l, g)
		for _, at := range l.sorted {
			if gm := x.viewOf(at, g, resets); x.spend(20) && x.vanished(gm) {
				return violation("conserved", x.last(), "%s is gone, though nobody acked it and it is no dead letter%s", gm, gm.ttlNote())
			}
		}
		eras := erasOf(resets)
		last := eras[len(eras)-1]
		if last.reset == nil || last.until != never {
			continue
		}
		for gm, standing := range x.messagesIn(l, g, last) {
			if standing == unsettled && x.vanished(gm) {
				return violation("conserved", x.last(), "%s is gone, though nobody acked it after the %s at event %d%s",
					gm, last.reset.Kind, last.reset.Call, gm.ttlNote())
			}
		}
	}
	return nil
}

// vanished reports whether nothing explains that a drained group is done with a message.
func (x *index) vanished(gm *groupMessage) bool {
	return gm.offset < gm.log.end && len(gm.dead) == 0 && !gm.did(Ack) && x.settlesFrom(gm).event == never
}

// checkOrdered requires that what one connection publishes is stored in that order, and that
// a partition's messages with no order key and no delay are first delivered in the order of their offsets.
func checkOrdered(x *index) *Violation {
	type stream struct {
		connection int
		log        *log
	}
	latest := map[stream]Offset{}
	for _, op := range x.ops {
		if op.Kind != Publish || op.Connection == 0 {
			continue
		}
		if m := x.messages[op.Messages[0].Content]; m.publishes == 1 && m.at != nil {
			s := stream{op.Connection, m.at.log}
			if m.at.offset < latest[s] {
				return violation("ordered", op, "%s was sent after offset %d on the same connection", m.at, latest[s])
			}
			latest[s] = m.at.offset
		}
	}
	for i := 1; i < len(x.groupMessages); i++ {
		gm := x.groupMessages[i-1]
		after := x.groupMessages[i]
		if after.log != gm.log || after.group != gm.group || after.offset != gm.offset+1 {
			continue
		}
		first := gm.firstDelivery()
		next := after.firstDelivery()
		if first != nil && next != nil && next.Return < first.Call && !x.mayResetWithin(gm.resets, 0, first.Return) {
			return violation("ordered", first, "%s was first delivered after the message behind it", gm)
		}
	}
	return nil
}

// firstDelivery returns the fetch that got a message's first attempt. It returns nil if no client
// saw that, or if an order key or a delay may have kept the message waiting.
func (gm *groupMessage) firstDelivery() *Op {
	mayWait := gm.orderKey() != "" || gm.publisher().Delay != 0
	if mayWait || len(gm.deliveries) == 0 || gm.deliveries[0].Message.Attempt != 1 {
		return nil
	}
	return gm.deliveries[0].Op
}
