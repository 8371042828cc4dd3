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
			case op.Outcome != Done || op.Kind == Ack || op.Kind == Nack:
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

func (x *index) checkSettled(l log, groups []string) *Violation {
	last := x.Ops[len(x.Ops)-1]
	mayHaveSettled := func(m mention) bool { return m.Kind == Ack && (m.Outcome == Unknown || m.Message.Verdict == OK) }
	for at := (place{l, 1}); at.offset < x.end[l]; at.offset++ {
		if !x.read[at] {
			return violation("conserved", last, "%s is a gap", at)
		}
		for _, group := range groups {
			if j := (job{group, at}); !slices.ContainsFunc(x.jobs[j], mayHaveSettled) {
				return violation("conserved", last, "%s is gone, though nobody acked it", j)
			}
		}
	}
	return nil
}

// checkOrdered: what one connection publishes is stored in that order, and a
// partition's messages are first delivered in the order in which they are stored.
func checkOrdered(x *index) *Violation {
	type stream struct {
		connection int
		log
	}
	senders := map[Content]int{}
	for _, op := range x.Ops {
		if op.Kind == Publish {
			senders[op.Messages[0].Content]++
		}
	}
	latest := map[stream]Offset{}
	for _, op := range x.Ops {
		if op.Kind != Publish || op.Connection == 0 || senders[op.Messages[0].Content] > 1 {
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

// firstDelivery returns the fetch that got a message's first attempt, if a client saw it.
func (x *index) firstDelivery(j job) *Op {
	if i := slices.IndexFunc(x.jobs[j], func(m mention) bool { return m.Kind == Fetch && m.Message.Attempt == 1 }); i >= 0 {
		return x.jobs[j][i].Op
	}
	return nil
}

// checkLeased: each attempt goes to one consumer, and no lease ends early.
func checkLeased(x *index) *Violation {
	for _, j := range x.jobOrder {
		got := x.deliveries(j)
		for i := 1; i < len(got); i++ {
			a, b := got[i-1], got[i]
			nacked := slices.ContainsFunc(x.jobs[j], func(m mention) bool {
				return m.Kind == Nack && m.Message.Attempt == a.Message.Attempt && m.Call < b.Return
			})
			if a.Message.Attempt == b.Message.Attempt {
				return violation("leased", b.Op, "attempt %d at %s went to two fetches", a.Message.Attempt, j)
			}
			if held := b.ReturnedAt - a.CalledAt; !nacked && held < a.Lease-x.ClockSlack {
				return violation("leased", b.Op, "%s was delivered again after at most %s of a lease of %s", j, held, a.Lease)
			}
		}
	}
	return nil
}

// checkEmpties: a fetch is not told "empty" while a confirmed message waits for its first delivery.
func checkEmpties(x *index) *Violation {
	type moment struct {
		event Event
		op    *Op
	}
	var moments []moment
	for _, op := range x.Ops {
		if op.Outcome == Done && op.Kind == Publish {
			moments = append(moments, moment{op.Return, op})
		} else if op.Outcome == Done && op.Kind == Fetch && len(op.Messages) == 0 {
			moments = append(moments, moment{op.Call, op})
		}
	}
	slices.SortFunc(moments, func(a, b moment) int { return cmp.Compare(a.event, b.event) })
	confirmed := map[string][]Offset{} // The highest so far, by topic and partition.
	for _, at := range moments {
		op, highest := at.op, confirmed[at.op.Topic]
		if op.Kind == Publish {
			m := op.Messages[0]
			highest = append(highest, make([]Offset, max(int(m.Partition)+1-len(highest), 0))...)
			highest[m.Partition], confirmed[op.Topic] = max(highest[m.Partition], m.Offset), highest
			continue
		}
		for p, offset := range highest {
			j := job{op.Group, place{log{op.Topic, Partition(p)}, offset}}
			if first := x.firstDelivery(j); first != nil && first.Call > op.Return && x.unsettledBefore(j, op.Call) < x.MaxUnsettled {
				return violation("linearizable", op, "a fetch came back empty, though %s was confirmed and not yet delivered", j)
			}
		}
	}
	return nil
}

// unsettledBefore counts the messages ahead of j that may have been unsettled at an event.
func (x *index) unsettledBefore(j job, at Event) (n int) {
	settled := func(m mention) bool { return m.Kind == Ack && m.Message.Verdict == OK && m.end() < at }
	for j.offset--; j.offset > 0; j.offset-- {
		if !slices.ContainsFunc(x.jobs[j], settled) {
			n++
		}
	}
	return n
}
