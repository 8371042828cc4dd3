package linearizability

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// validHistory returns a history that breaks no guarantee. Its operations follow each other, a second apart.
//
//	0, 1: publish a and b    2: fetch both    3: ack a    4: fetch b again    5: ack b    6: read all
func validHistory() *History {
	a := Message{Offset: 1, Content: "a"}
	b := Message{Offset: 2, Content: "b"}
	with := func(m Message, attempt Attempt, verdict Verdict) Message {
		m.Attempt = attempt
		m.Lease = LeaseID(attempt)
		m.Verdict = verdict
		return m
	}
	h := &History{Drained: []Topic{{Name: "t", Partitions: 1, Groups: []Group{{Name: "g"}}}}}
	for _, op := range []*Op{
		{Kind: Publish, Connection: 1, Messages: []Message{a}},
		{Kind: Publish, Connection: 1, Messages: []Message{b}},
		{Kind: Fetch, Group: "g", Lease: 2 * time.Second, Messages: []Message{with(a, 1, ""), with(b, 1, "")}},
		{Kind: Ack, Group: "g", Messages: []Message{with(a, 1, OK)}},
		{Kind: Fetch, Group: "g", Lease: 2 * time.Second, Messages: []Message{with(b, 2, "")}},
		{Kind: Ack, Group: "g", Messages: []Message{with(b, 2, OK)}},
		{Kind: Read, From: 1, Next: 3, Messages: []Message{a, b}},
	} {
		h.add(op)
	}
	return h
}

func (h *History) add(op *Op) {
	n := len(h.Ops)
	op.Topic = "t"
	op.Call = Event(10 * n)
	op.Return = Event(10*n + 5)
	op.CalledAt = time.Duration(n) * time.Second
	op.ReturnedAt = time.Duration(n) * time.Second
	if op.Outcome == Unknown {
		op.Outcome = Done
	}
	h.Ops = append(h.Ops, op)
}

func (h *History) group() *Group { return &h.Drained[0].Groups[0] }

// between adds a verb for one of the first fetch's messages, just after that fetch.
func (h *History) between(kind Kind, message int, verdict Verdict) *Op {
	op := *h.Ops[2]
	op.Kind = kind
	op.Call = op.Return + 1
	op.Return += 2
	op.Messages = []Message{op.Messages[message]}
	op.Messages[0].Verdict = verdict
	h.Ops = append(h.Ops, &op)
	return &op
}

// showFirst ends the lease of the first of two ordered messages early. The second then comes again at no cost.
func (h *History) showFirst(visibility bool) {
	h.group().Order = ByPartition
	h.Ops[2].Lease = time.Hour
	h.Ops[2].Visibility = visibility
	h.between(Extend, 0, OK).Lease = time.Nanosecond
	h.Ops[4].Messages[0].Attempt = 1
	h.Ops[5].Messages[0].Attempt = 1
}

func deadLetters(count int, content Content) []DeadLetter {
	return slices.Repeat([]DeadLetter{{"t", "g", Message{Offset: 2, Attempt: 2, Content: content}}}, count)
}

// endWith replaces the last ack, of b, with another verb, and gives the history some dead letters.
func (h *History) endWith(kind Kind, dead []DeadLetter) {
	h.Ops[5].Kind = kind
	h.DeadLetters = dead
}
func TestEachCheckerCatchesItsViolation(t *testing.T) {
	for _, c := range []struct {
		name, checker, says string
		corrupt             func(h *History)
	}{
		{"sound", "", "", func(*History) {}},
		{"a publish in doubt that was stored", "", "", func(h *History) { h.Ops[1].Outcome = Unknown }},
		{"an ack in doubt", "", "", func(h *History) { h.Ops[5].Outcome = Unknown }},
		{"stored twice", "unique", "at both", func(h *History) {
			h.add(&Op{Kind: Publish, Messages: []Message{{Offset: 3, Content: "a"}}})
			h.Drained = nil
		}},
		{"overwritten", "unique", "holds both", func(h *History) {
			h.Ops[1].Outcome = Unknown
			h.Ops[6].Messages[1].Content = "c"
		}},
		{"lost", "conserved", "is lost", func(h *History) {
			h.Ops[6].Messages = h.Ops[6].Messages[:1]
			h.Ops[6].Next = 2
		}},
		{"refused yet stored", "conserved", "was refused", func(h *History) { h.Ops[1].Outcome = Refused }},
		{"invented", "conserved", "nobody published", func(h *History) { h.Ops = h.Ops[1:] }},
		{"vanished from a group", "conserved", "nobody acked", func(h *History) { h.Ops[5].Outcome = Refused }},
		{"reordered", "ordered", "same connection", func(h *History) {
			h.Ops[0].Messages, h.Ops[1].Messages = h.Ops[1].Messages, h.Ops[0].Messages
		}},
		{"one attempt twice", "leased", "two fetches", func(h *History) { h.Ops[4].Messages[0].Lease = 1 }},
		{"a lease cut short", "leased", "1s too early", func(h *History) { h.Ops[2].Lease = 3 * time.Second }},
		{"delivered after its ack", "linearizable", "offset 2 in group g", func(h *History) {
			h.add(&Op{Kind: Fetch, Group: "g", Messages: []Message{{Offset: 2, Content: "b", Attempt: 3, Lease: 3}}})
		}},
		{"an old receipt accepted", "linearizable", "offset 2 in group g", func(h *History) { h.Ops[5].Messages[0].Lease = 1 }},
		{"lease_lost for no reason", "linearizable", "offset 1 in group g", func(h *History) { h.between(Extend, 0, LeaseLost) }},
		{"an attempt skipped", "leased", "as attempt 3", func(h *History) { h.Ops[4].Messages[0].Attempt = 3 }},
		{"an attempt whose reply was lost", "", "", func(h *History) {
			h.Ops[4].Messages[0].Attempt = 3
			h.Ops[4].Doubt = true
		}},
		{"an attempt too many", "leased", "of at most 1", func(h *History) { h.group().MaxAttempts = 1 }},
		{"a release that costs an attempt", "leased", "at no cost to attempt 1", func(h *History) { h.between(Release, 1, OK) }},
		{"an extension ignored", "leased", "too early", func(h *History) { h.between(Extend, 1, OK).Lease = time.Minute }},
		{"an extension that shortens", "", "", func(h *History) {
			h.Ops[2].Lease = time.Hour
			h.between(Extend, 1, OK).Lease = time.Second
		}},
		{"back behind one that is visible", "", "", func(h *History) { h.showFirst(true) }},
		{"back behind one whose plain lease has ended", "leased", "too early", func(h *History) { h.showFirst(false) }},
		{"a backoff cut short", "leased", "too early", func(h *History) { h.between(Nack, 1, OK).Messages[0].Wait = time.Minute }},
		{"a delay cut short", "timely", "of a delay", func(h *History) { h.Ops[1].Delay = time.Minute }},
		{"delivered past its TTL", "timely", "with a TTL", func(h *History) { h.Ops[1].TTL = 2 * time.Second }},
		{"delivered twice at most once", "linearizable", "in group g", func(h *History) { h.group().AtMostOnce = true }},
		{"one key in order", "", "", func(h *History) { h.group().Order = ByPartition }},
		{"one key out of order", "ordered", "offset 1, which is also of k", func(h *History) {
			h.group().Order = ByKey
			h.Ops[0].Key = "k"
			h.Ops[1].Key = "k"
			h.Ops[3].Call = 46
			h.Ops[3].Return = 47
		}},
		{"a dead letter", "", "", func(h *History) { h.endWith(Reject, deadLetters(1, "b")) }},
		{"a dead letter lost", "conserved", "no dead letter", func(h *History) { h.Ops[5].Kind = Reject }},
		{"two dead letters", "unique", "two dead letters", func(h *History) { h.endWith(Reject, deadLetters(2, "b")) }},
		{"a dead letter altered", "conserved", "holds \"c\"", func(h *History) { h.endWith(Reject, deadLetters(1, "c")) }},
		{"acked and a dead letter", "unique", "a dead letter too", func(h *History) { h.DeadLetters = deadLetters(1, "b") }},
		{"a dead letter too soon", "conserved", "nobody rejected", func(h *History) { h.endWith(Nack, deadLetters(1, "b")) }},
		{"a stale read", "linearizable", "partition t/0", func(h *History) {
			h.Ops[1].Outcome = Unknown
			h.add(&Op{Kind: Read, From: 2, Next: 2})
		}},
		{"a fetch from the future", "linearizable", "partition t/0", func(h *History) {
			h.Ops[1].Call = 31
			h.Ops[1].Return = 32
		}},
		{"a false empty", "linearizable", "came back empty", func(h *History) {
			h.Ops = append(h.Ops, &Op{Kind: Fetch, Outcome: Done, Topic: "t", Group: "g", Call: 16, Return: 17})
		}},
		{"a deleted topic comes back", "linearizable", "catalog", func(h *History) {
			h.add(&Op{Kind: CreateTopic, Partitions: 1})
			h.add(&Op{Kind: DeleteTopic})
			h.add(&Op{Kind: ShowTopic, Partitions: 1})
		}},
	} {
		h := validHistory()
		c.corrupt(h)
		switch v := Check(h); {
		case v == nil && c.checker == "":
		case v == nil || v.Checker != c.checker || v.Undecided || !strings.Contains(v.Description, c.says):
			t.Errorf("%s: want %q from the %q checker, got %+v", c.name, c.says, c.checker, v)
		}
	}
}
