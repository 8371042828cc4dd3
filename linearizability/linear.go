package linearizability

import (
	"cmp"
	"slices"
)

// checkConserved: nothing is invented or altered, nothing refused is stored, and
// after a drain each confirmed message is there and settled in every group.
func checkConserved(x *index) *Violation {
	mayExist := map[Content]bool{}
	for _, op := range x.Ops {
		if op.Kind == Publish {
			content := op.Messages[0].Content
			mayExist[content] = mayExist[content] || op.Outcome == Done || op.Outcome == Unknown
		}
	}
	for _, op := range x.Ops {
		for _, m := range op.Messages {
			switch may, published := mayExist[m.Content]; {
			case op.Outcome != Done || op.Kind.namesReceipts():
			case !published:
				return violation("conserved", op, "%s holds %q, which nobody published", op.place(m), m.Content)
			case !may:
				return violation("conserved", op, "%s holds %q, which was refused", op.place(m), m.Content)
			case x.drained(op.Topic) && !x.read[op.place(m)]:
				return violation("conserved", op, "message %q was at %s, and is lost", m.Content, op.place(m))
			}
		}
	}
	for _, t := range x.Drained {
		for p := range Partition(t.Partitions) {
			if v := x.checkSettled(log{t.Name, p}, t.Groups); v != nil {
				return v
			}
		}
	}
	return nil
}

func (x *index) checkSettled(l log, groups []Group) *Violation {
	for at := (place{l, 1}); at.offset < x.end[l]; at.offset++ {
		if !x.read[at] {
			return violation("conserved", x.last(), "%s is a gap", at)
		}
		for _, group := range groups {
			if j := (job{group.Name, at}); !x.mayVanish(j) && !x.mentioned(j, func(m mention) bool { return m.may(Ack) }) {
				return violation("conserved", x.last(), "%s is gone, though nobody acked it and it is no dead letter", j)
			}
		}
	}
	return nil
}

// checkDeadLetters: a message is a dead letter, whole, if it was rejected or has failed its last attempt, and only then.
func checkDeadLetters(x *index) *Violation {
	for _, d := range x.DeadLetters {
		j := job{d.Group, place{log{d.Topic, d.Partition}, d.Offset}}
		switch {
		case d.Content != x.contentAt[j.place]:
			return violation("conserved", x.last(), "the dead letter of %s holds %q", j, d.Content)
		case x.mentioned(j, func(m mention) bool { return m.did(Ack) }):
			return violation("unique", x.last(), "%s was acked, and is a dead letter too", j)
		case (d.Attempt == 0 || d.Attempt != x.group(d.Topic, d.Group).MaxAttempts) && !x.mentioned(j, func(m mention) bool { return m.may(Reject) }):
			return violation("conserved", x.last(), "%s is a dead letter after %d attempts, though nobody rejected it", j, d.Attempt)
		}
	}
	for _, j := range x.jobOrder {
		if _, dead := x.dead[j]; dead || !x.drained(j.topic) {
			continue
		}
		for _, m := range x.jobs[j] {
			exhausted := m.did(Nack) && m.Message.Attempt == x.group(j.topic, j.group).MaxAttempts && !x.ending(j, m.Message.Lease).mayRefund
			if exhausted || m.did(Reject) {
				return violation("conserved", m.Op, "%s has no dead letter after its %s at attempt %d", j, m.Kind, m.Message.Attempt)
			}
		}
	}
	return nil
}

// checkOrdered: what one connection publishes is stored in that order, and a
// partition's free messages are first delivered in the order in which they are stored.
func checkOrdered(x *index) *Violation {
	type stream struct {
		connection int
		log
	}
	latest := map[stream]Offset{}
	for _, op := range x.Ops {
		if op.Kind != Publish || op.Connection == 0 || len(x.sent[op.Messages[0].Content]) > 1 {
			continue
		}
		if at, stored := x.placeOf[op.Messages[0].Content]; stored {
			s := stream{op.Connection, at.log}
			if at.offset < latest[s] {
				return violation("ordered", op, "%s was sent after offset %d on the same connection", at, latest[s])
			}
			latest[s] = at.offset
		}
	}
	for _, j := range x.jobOrder {
		after := job{j.group, place{j.log, j.offset + 1}}
		if a, b := x.firstDelivery(j), x.firstDelivery(after); a != nil && b != nil && b.Return < a.Call {
			return violation("ordered", a, "%s was first delivered after the message behind it", j)
		}
	}
	return nil
}

// firstDelivery returns the fetch that first got a message which nothing holds back, if a client saw it.
func (x *index) firstDelivery(j job) *Op {
	if got := x.deliveries(j); len(got) > 0 && got[0].Message.Attempt == 1 && x.lane(j) == "" && x.publisher(j.place).Delay == 0 {
		return got[0].Op
	}
	return nil
}

// checkEmpties: a fetch is not told "empty" while a confirmed, free message waits for its first delivery.
func checkEmpties(x *index) *Violation {
	empties := map[[2]string][]*Op{} // By topic and group, in order of their calls.
	for _, op := range x.Ops {
		if op.Outcome == Done && op.Kind == Fetch && len(op.Messages) == 0 {
			empties[[2]string{op.Topic, op.Group}] = append(empties[[2]string{op.Topic, op.Group}], op)
		}
	}
	for _, j := range x.jobOrder {
		first, publish, ops := x.firstDelivery(j), x.publisher(j.place), empties[[2]string{j.topic, j.group}]
		if first == nil || publish.Outcome != Done {
			continue
		}
		i, _ := slices.BinarySearchFunc(ops, publish.Return, func(op *Op, at Event) int { return cmp.Compare(op.Call, at) })
		for ; i < len(ops) && ops[i].Call < first.Call; i++ {
			if ops[i].Return < first.Call {
				return violation("linearizable", ops[i], "a fetch came back empty, though %s was confirmed and not yet delivered", j)
			}
		}
	}
	return nil
}
