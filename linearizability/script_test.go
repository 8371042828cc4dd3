package linearizability

import (
	"strconv"
	"strings"
	"testing"
	"time"
)

// A story is a small history with one topic t and one group g, and what the checkers must say of it.
//
// Its script has operations with semicolons between them. They follow each other, and take no time. Messages are
// named by their offsets. A verb uses the receipt of its message's latest delivery, or of the one that lease= names.
//
//	publish 1 key=k ttl=1s    fetch 1 2 attempt=2    nack 1 wait=1s    ack 2 lease_lost    read 2 3 next=4
//	seek to=1 unknown         purge                  pause             sleep 5s            dead 1 attempt=2
//
// The first line may describe the topic and the group: topic order=key max-attempts=2 ttl=1s drained.
// With & at its end, an operation returns only after the next one, and with until-end after the last.
// Leases last 10s, and the clocks' slack is 100ms.
type story struct {
	name, script string
	want         string // A checker's name, a colon and a part of its description. It is empty if the history is sound.
}

func judge(t *testing.T, stories []story) {
	t.Helper()
	for _, s := range stories {
		h, err := ReadHistory(strings.NewReader(written(t, tell(s.script))))
		if err != nil {
			t.Fatalf("%s: %v", s.name, err)
		}
		checker, says, _ := strings.Cut(s.want, ": ")
		switch v := Check(h); {
		case v == nil && s.want == "":
		case v == nil || v.Checker != checker || v.Undecided || !strings.Contains(v.Description, says):
			t.Errorf("%s: want %q, got %+v", s.name, s.want, v)
		}
	}
}

// A scriptLine is one operation of a script. A word without a value is an option whose value is "yes".
type scriptLine struct {
	kind    Kind
	offsets []Offset
	options map[string]string
}

func parseScriptLine(text string) scriptLine {
	words := strings.Fields(text)
	l := scriptLine{kind: Kind(words[0]), options: map[string]string{}}
	for _, word := range words[1:] {
		if offset, err := strconv.Atoi(word); err == nil {
			l.offsets = append(l.offsets, Offset(offset))
		} else if name, value, found := strings.Cut(word, "="); found {
			l.options[name] = value
		} else {
			l.options[word] = "yes"
		}
	}
	return l
}

func (l scriptLine) has(name string) bool { return l.options[name] != "" }

func (l scriptLine) number(name string, absent int) int {
	if n, err := strconv.Atoi(l.options[name]); err == nil {
		return n
	}
	return absent
}

func (l scriptLine) duration(name string, absent time.Duration) time.Duration {
	if d, err := time.ParseDuration(l.options[name]); err == nil {
		return d
	}
	return absent
}

func (l scriptLine) topic() Topic {
	group := Group{"g", Order(l.options["order"]), l.has("at-most-once"), Attempt(l.number("max-attempts", 0))}
	return Topic{
		Name: "t", Partitions: 1, Groups: []Group{group},
		TTL: l.duration("ttl", 0), MaxBytes: uint64(l.number("max-bytes", 0)), FullDisk: l.has("full-disk"),
		Retain: optional(l.duration("retain", 0), l.has("retain")), DedupWindow: optional(l.duration("window", 0), l.has("window")),
	}
}

// A teller turns a script into a history.
type teller struct {
	History
	settings  scriptLine
	now       time.Duration
	leases    LeaseID
	delivered map[Offset]Message
	contents  map[Offset]Content
	open      *Op
	untilEnd  *Op
}

func tell(script string) *History {
	k := teller{now: time.Second, delivered: map[Offset]Message{}, contents: map[Offset]Content{}}
	k.ClockSlack = 100 * time.Millisecond
	for text := range strings.SplitSeq(script, ";") {
		switch l := parseScriptLine(text); l.kind {
		case "topic":
			k.settings = l
		case "sleep":
			d, _ := time.ParseDuration(strings.Fields(text)[1])
			k.now += d
		case "dead":
			m := Message{Offset: l.offsets[0], Content: k.contents[l.offsets[0]], Attempt: Attempt(l.number("attempt", 1))}
			k.DeadLetters = append(k.DeadLetters, DeadLetter{"t", "g", m})
		default:
			k.operate(l)
		}
	}
	if k.untilEnd != nil {
		k.untilEnd.Return = Event(10 * len(k.Ops))
		k.untilEnd.ReturnedAt = k.now
	}
	if k.settings.has("drained") {
		k.Drained = []Topic{k.settings.topic()}
	} else {
		k.Undrained = []Topic{k.settings.topic()}
	}
	if k.settings.has("no-leases") {
		k.dropLeases()
	}
	return &k.History
}

func (k *teller) operate(l scriptLine) {
	call := Event(10 * len(k.Ops))
	op := &Op{
		Kind: l.kind, Outcome: Done, Topic: "t", Call: call, Return: call + 1, CalledAt: k.now,
		Key: l.options["key"], Delay: l.duration("delay", 0), TTL: l.duration("ttl", 0), Duplicate: l.has("duplicate"),
		Lease: l.duration("for", 10*time.Second), Visibility: l.has("visibility"), Doubt: l.has("doubt"), Disturbed: l.has("disturbed"),
		From: Offset(l.number("from", 1)), Next: Offset(l.number("next", 0)), Connection: l.number("connection", 0),
		To: Offset(l.number("to", 0)), Since: l.duration("since", 0), KeepsIDs: l.has("keeps-ids"),
		Partition: Partition(l.number("partition", 0)), OnePartition: l.has("partition"),
	}
	if l.kind.needsGroup() {
		op.Group = "g"
	}
	if l.kind == Fetch {
		op.Wait = l.duration("wait", 0)
		k.now += op.Wait
		k.leases++
	}
	op.ReturnedAt = k.now
	if l.has("unknown") {
		op.Outcome = Unknown
	}
	for _, offset := range l.offsets {
		op.Messages = append(op.Messages, k.message(l, offset))
	}
	if k.open != nil {
		k.open.Return = op.Return + 1
		k.open.ReturnedAt = k.now
		k.open = nil
	}
	if l.has("&") {
		k.open = op
	}
	if l.has("until-end") {
		k.untilEnd = op
	}
	k.Ops = append(k.Ops, op)
}

func (k *teller) message(l scriptLine, offset Offset) Message {
	if l.kind == Publish {
		k.contents[offset] = Content("m" + strconv.Itoa(l.number("repeats", int(offset))))
	}
	m := Message{Offset: offset, Content: k.contents[offset]}
	if l.kind == Fetch {
		m.Attempt = Attempt(l.number("attempt", 1))
		m.Lease = k.leases
		k.delivered[offset] = m
	}
	if !l.kind.takesReceipts() {
		return m
	}
	m = k.delivered[offset]
	m.Lease = LeaseID(l.number("lease", int(m.Lease)))
	m.Wait = l.duration("wait", 0)
	for _, verdict := range []Verdict{AlreadySettled, LeaseLost} {
		if l.has(string(verdict)) {
			m.Verdict = verdict
		}
	}
	return m
}
