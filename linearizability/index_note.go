package linearizability

import "cmp"

// This file enters operations into an index.

// noteChange enters what an operator did to a topic or a group. That comes first, since it decides how other operations are read.
func (x *index) noteChange(op *Op) {
	if !op.mayTakeEffect() {
		return
	}
	switch op.Kind {
	case Seek, Purge:
		t := x.topic(op.Topic)
		t.resets = append(t.resets, op)
		if op.Kind == Purge {
			t.purges = append(t.purges, op)
		}
	case Pause, Resume:
		g := x.topic(op.Topic).group(op.Group)
		g.switches = append(g.switches, op)
	case DeleteTopic:
		t := x.topic(op.Topic)
		t.deletedAt = min(t.deletedAt, op.Call)
	default:
	}
}

// note enters an operation into the index. Operations must come in the order of their calls.
func (x *index) note(op *Op) {
	x.budget += workPerMention * (1 + len(op.Messages))
	t := x.topic(op.Topic)
	switch {
	case op.Kind == Publish:
		m := x.message(op.Messages[0].Content)
		m.first = cmp.Or(m.first, op)
		m.publishes++
		if op.mayTakeEffect() {
			m.accepted++
			m.retried = m.retried || op.Connection == 0
		}
	case op.Kind == Read && op.Outcome == Done:
		l := x.log(t, op.Partition)
		l.reads = append(l.reads, op)
		l.end = max(l.end, op.Next)
	case op.Kind.needsGroup():
		x.noteInGroup(t, t.group(op.Group), op)
	}
	if op.revealsContents() {
		for _, m := range op.Messages {
			x.noteContent(op, x.log(t, m.Partition).location(m.Offset), x.message(m.Content))
		}
	}
}

func (x *index) noteInGroup(t *topic, g *group, op *Op) {
	spent := op.Kind == Fetch && x.mayBeSpent(t, g, op)
	if op.Kind == Fetch && (op.Doubt || op.Outcome == Unknown || spent) {
		g.doubtAt = min(g.doubtAt, op.Call)
	}
	if op.Kind == Fetch && op.Outcome == Done && len(op.Messages) == 0 && !spent {
		g.emptyFetches = append(g.emptyFetches, op)
	}
	if !op.mayTakeEffect() {
		return
	}
	for i, m := range op.Messages {
		gm := x.groupMessage(x.log(t, m.Partition).location(m.Offset), g)
		entry := mention{Op: op, Message: &op.Messages[i], groupMessage: gm}
		gm.mentions = append(gm.mentions, entry)
		if op.Kind == Fetch {
			gm.deliveries = append(gm.deliveries, entry)
			x.hasLeases = x.hasLeases || m.Lease != 0
			x.hasAttempts = x.hasAttempts || m.Attempt != 0
			x.hasDeliveries = true
		} else if m.Lease == 0 {
			x.verbLacksLease = true
		}
		if entry.may(Nack) || entry.may(Release) {
			gm.log.returned[groupLease{g, m.Lease}] = append(gm.log.returned[groupLease{g, m.Lease}], entry)
		}
		if entry.may(Extend) {
			gm.log.extended[groupLease{g, m.Lease}] = append(gm.log.extended[groupLease{g, m.Lease}], entry)
		}
	}
}

// mayBeSpent reports whether a fetch may have leased messages that were dropped before its reply was made, as when its
// node had to ask a new leader. The reply then lacks them. A lease keeps its messages, so one must have ended first.
func (x *index) mayBeSpent(t *topic, g *group, fetch *Op) bool {
	if !t.drops() || fetch.Outcome != Done {
		return false
	}
	onlyWaited := fetch.Wait > 0 && !fetch.Disturbed
	outlastsLease := plus(fetch.returnedBy(), x.ClockSlack) >= plus(fetch.CalledAt, fetch.Lease)
	return g.AtMostOnce || (outlastsLease && !onlyWaited) || (fetch.Doubt && len(fetch.Messages) == 0)
}

// noteContent notes that an operation saw a message at a location, and checks that against what others saw.
func (x *index) noteContent(op *Op, at *location, m *message) {
	m.at = cmp.Or(m.at, at)
	switch {
	case m.at == at:
	case m.at.log != at.log || !at.log.topic.forgetsIDs():
		x.reportNotUnique(op, "message %q is at both %s and %s", m.content, m.at, at)
	case at.stored == nil:
		m.copies = append(m.copies, at)
	}
	at.stored = cmp.Or(at.stored, m)
	if at.stored != m {
		x.reportNotUnique(op, "%s holds both %q and %q", at, at.stored.content, m.content)
	}
	at.read = at.read || op.Kind == Read
	if op.Kind == Publish && (at.confirmed == nil || op.Return < at.confirmed.Return) {
		at.confirmed = op
	}
	if at.firstSeen == nil || op.Return < at.firstSeen.Return {
		at.firstSeen = op
	}
	if op.Kind != Publish {
		at.lastServed = op
	} else if !op.Duplicate {
		at.storedBy = cmp.Or(at.storedBy, op)
	}
}

func (x *index) reportNotUnique(op *Op, format string, args ...any) {
	if x.uniquenessViolation == nil {
		x.uniquenessViolation = violation("unique", op, format, args...)
	}
}
