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

// A grant is all that one fetch got.
type grant struct {
	group string
	log
	lease LeaseID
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
	sent      map[Content][]*Op
	dead      map[job]DeadLetter
	returned  map[grant][]mention // Nacks and releases that may have taken effect.
	doubtAt   map[[2]string]Event // By topic and group: the first call of a fetch that is in doubt.
}

// newIndex arranges a history. On the way it is the "unique" checker: one place for
// each message, and one message in each place.
func newIndex(h *History) (*index, *Violation) {
	x := &index{
		History: h, placeOf: map[Content]place{}, contentAt: map[place]Content{},
		read: map[place]bool{}, end: map[log]Offset{}, jobs: map[job][]mention{},
		sent: map[Content][]*Op{}, dead: map[job]DeadLetter{}, returned: map[grant][]mention{}, doubtAt: map[[2]string]Event{},
	}
	for _, op := range h.Ops {
		x.note(op)
		if l := (log{op.Topic, op.Partition}); op.Kind == Read && op.Outcome == Done {
			x.end[l] = max(x.end[l], op.Next)
		}
		for _, m := range op.Messages {
			at := op.place(m)
			if op.Group != "" && op.Outcome != Refused {
				x.jobs[job{op.Group, at}] = append(x.jobs[job{op.Group, at}], mention{op, m})
			}
			if op.Outcome != Done || op.Kind.namesReceipts() {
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
	for _, d := range h.DeadLetters {
		j := job{d.Group, place{log{d.Topic, d.Partition}, d.Offset}}
		if _, twice := x.dead[j]; twice {
			return x, violation("unique", x.last(), "%s has two dead letters", j)
		}
		x.dead[j] = d
	}
	return x, nil
}

func (x *index) note(op *Op) {
	if op.Kind == Publish {
		x.sent[op.Messages[0].Content] = append(x.sent[op.Messages[0].Content], op)
	}
	if _, found := x.doubtAt[[2]string{op.Topic, op.Group}]; !found && op.Kind == Fetch && (op.Doubt || op.Outcome == Unknown) {
		x.doubtAt[[2]string{op.Topic, op.Group}] = op.Call
	}
	for _, m := range op.Messages {
		if said := (mention{op, m}); said.may(Nack) || said.may(Release) {
			g := grant{op.Group, op.place(m).log, m.Lease}
			x.returned[g] = append(x.returned[g], said)
		}
	}
}

func (x *index) last() *Op { return x.Ops[len(x.Ops)-1] }

// deliveries returns the fetches that got a message, in the order in which they did.
func (x *index) deliveries(j job) []mention {
	got := slices.DeleteFunc(slices.Clone(x.jobs[j]), func(m mention) bool { return m.Kind != Fetch })
	slices.SortStableFunc(got, func(a, b mention) int { return cmp.Compare(a.Message.Lease, b.Message.Lease) })
	return got
}

// did reports whether a verb is known to have taken effect on the message, and may whether it can have.
func (m mention) did(kind Kind) bool { return m.Kind == kind && m.Message.Verdict == OK }
func (m mention) may(kind Kind) bool { return m.did(kind) || m.Kind == kind && m.Outcome == Unknown }

func (x *index) mentioned(j job, holds func(mention) bool) bool {
	return slices.ContainsFunc(x.jobs[j], holds)
}

// publisher returns the first publish of the message in a place, or an empty one if that is not known.
func (x *index) publisher(at place) *Op {
	if ops := x.sent[x.contentAt[at]]; len(ops) > 0 {
		return ops[0]
	}
	return &Op{}
}

func (x *index) group(topic, name string) Group {
	for _, t := range x.Drained {
		if i := slices.IndexFunc(t.Groups, func(g Group) bool { return g.Name == name }); i >= 0 && t.Name == topic {
			return t.Groups[i]
		}
	}
	return Group{}
}

// lane returns what a job has in common with those that it must wait for, or "" if it is free.
func (x *index) lane(j job) string {
	switch x.group(j.topic, j.group).Order {
	case ByPartition:
		return "the partition"
	case ByKey:
		return x.publisher(j.place).Key
	default:
		return ""
	}
}

// unseen reports whether a fetch may have had a job before an event without its client's knowing.
func (x *index) unseen(j job, before Event) bool {
	at, found := x.doubtAt[[2]string{j.topic, j.group}]
	return found && at < before
}

// mayVanish reports whether a job can be settled by no verb: as a dead letter, by its TTL, or as it goes out.
func (x *index) mayVanish(j job) bool {
	_, dead := x.dead[j]
	return dead || x.publisher(j.place).TTL > 0 || x.group(j.topic, j.group).AtMostOnce && (len(x.jobs[j]) > 0 || x.unseen(j, never))
}

func (x *index) drained(topic string) bool {
	return slices.ContainsFunc(x.Drained, func(t Topic) bool { return t.Name == topic })
}
