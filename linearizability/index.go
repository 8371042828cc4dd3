package linearizability

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// A log is one partition.
type log struct {
	topic     string
	partition Partition
}

func (l log) String() string { return fmt.Sprintf("%s/%d", l.topic, l.partition) }

func (l log) compare(o log) int {
	return cmp.Or(cmp.Compare(l.topic, o.topic), cmp.Compare(l.partition, o.partition))
}

// A place is where a message is stored.
type place struct {
	log
	offset Offset
}

func (p place) String() string { return fmt.Sprintf("%s offset %d", p.log, p.offset) }

func (op *Op) place(m Message) place { return place{log{op.Topic, m.Partition}, m.Offset} }

// A job is one message as one group sees it.
type job struct {
	group string
	place
}

func (j job) String() string { return fmt.Sprintf("%s in group %s", j.place, j.group) }

func (j job) compare(o job) int {
	return cmp.Or(j.log.compare(o.log), cmp.Compare(j.group, o.group), cmp.Compare(j.offset, o.offset))
}

// A mention is one message of one operation.
type mention struct {
	*Op
	Message Message
}

// An index is a history arranged for look-up.
type index struct {
	*History
	placeOf   map[Content]place
	contentAt map[place]Content
	read      map[place]bool
	end       map[log]Offset // The highest next offset that a read saw.
	jobs      map[job][]mention
	jobOrder  []job
}

// newIndex arranges a history. On the way it is the "unique" checker: one place for
// each message, and one message in each place.
func newIndex(h *History) (*index, *Violation) {
	x := &index{
		History: h, placeOf: map[Content]place{}, contentAt: map[place]Content{},
		read: map[place]bool{}, end: map[log]Offset{}, jobs: map[job][]mention{},
	}
	for _, op := range h.Ops {
		if l := (log{op.Topic, op.Partition}); op.Kind == Read && op.Outcome == Done {
			x.end[l] = max(x.end[l], op.Next)
		}
		for _, m := range op.Messages {
			at := op.place(m)
			if op.Group != "" && op.Outcome != Refused {
				x.jobs[job{op.Group, at}] = append(x.jobs[job{op.Group, at}], mention{op, m})
			}
			if op.Outcome != Done || op.Kind == Ack || op.Kind == Nack {
				continue
			}
			if other, seen := x.placeOf[m.Content]; seen && other != at {
				return x, violation("unique", op, "message %q is at both %s and %s", m.Content, other, at)
			}
			if other, seen := x.contentAt[at]; seen && other != m.Content {
				return x, violation("unique", op, "%s holds both %q and %q", at, other, m.Content)
			}
			x.placeOf[m.Content], x.contentAt[at], x.read[at] = at, m.Content, x.read[at] || op.Kind == Read
		}
	}
	x.jobOrder = slices.SortedFunc(maps.Keys(x.jobs), job.compare)
	return x, nil
}

// deliveries returns the fetches that got a message, by attempt.
func (x *index) deliveries(j job) []mention {
	got := slices.DeleteFunc(slices.Clone(x.jobs[j]), func(m mention) bool { return m.Kind != Fetch })
	slices.SortStableFunc(got, func(a, b mention) int { return cmp.Compare(a.Message.Attempt, b.Message.Attempt) })
	return got
}

func (x *index) drained(topic string) bool {
	return slices.ContainsFunc(x.Drained, func(t Topic) bool { return t.Name == topic })
}
