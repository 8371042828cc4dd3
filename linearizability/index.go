package linearizability

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// Wherever a checker's work could grow faster than the history, it is charged to a budget.
// A unit is a few nanoseconds. The budget is baseBudget, plus workPerMention for each operation and each of its messages.
const (
	baseBudget     = 500_000_000
	workPerMention = 2000
)

// An index is a history arranged for look-up. Names are resolved to pointers once, and every list is in a fixed order.
type index struct {
	*History
	ops           []*Op // In the order of their calls.
	topics        map[string]*topic
	logs          []*log          // Sorted by topic and partition.
	groupMessages []*groupMessage // Sorted by log, group and offset.
	messages      map[Content]*message

	returns []moment // See [index.timeline].

	uniquenessViolation *Violation // The first that was met while the index was built.

	hasLeases, hasAttempts bool // Whether the history records these at all.
	hasDeliveries          bool
	verbLacksLease         bool // Whether some verb does not say which lease it is about.
	budget                 int  // How much work is left. Once it is negative, no checker's answer counts.
}

type topic struct {
	name       string
	drained    bool
	partitions int
	logs       map[Partition]*log
	groups     map[string]*group
	listed     []*group // The groups that the history describes, in its order.

	settings  Topic // The zero value if the history does not describe the topic.
	resets    []*Op // The seeks and purges that may have taken effect, in the order of their calls.
	purges    []*Op // The purges among those.
	deletedAt Event // The first call that may have deleted the topic.
}

// sifts reports whether settled messages may leave the topic's partitions from between others.
func (t *topic) sifts() bool {
	s := &t.settings
	return s.Retain != nil || s.MaxBytes > 0 || s.FullDisk
}

// drops reports whether messages may leave the topic's partitions.
func (t *topic) drops() bool {
	s := &t.settings
	return s.TTL > 0 || t.sifts() || len(t.purges) > 0
}

// forgetsIDs reports whether an id may leave the topic's dedup window, and be stored again.
func (t *topic) forgetsIDs() bool { return t.settings.DedupWindow != nil || len(t.purges) > 0 }

type group struct {
	Group
	known        bool  // Whether the history gives the group's settings.
	doubtAt      Event // The call of the first fetch that may have leased messages which its client never saw.
	emptyFetches []*Op // The fetches that got nothing, in the order of their calls.
	switches     []*Op // The pauses and resumes that may have taken effect, likewise.
}

// A log is one partition.
type log struct {
	topic     *topic
	partition Partition
	locations map[Offset]*location
	sorted    []*location // The locations that the history names, by offset.
	reads     []*Op
	missed    []offsetRange            // The offsets that reads have found dropped. They are sorted, and do not touch.
	end       Offset                   // The highest next offset that a read saw.
	returned  map[groupLease][]mention // Nacks and releases that may have taken effect.
	extended  map[groupLease][]mention // Extensions that may have taken effect.
}

func (l *log) String() string { return fmt.Sprintf("%s/%d", l.topic.name, l.partition) }

// A groupLease names the messages that one fetch of a group got from a log.
type groupLease struct {
	group *group
	lease LeaseID
}

// A location is one offset of one partition.
type location struct {
	log           *log
	offset        Offset
	stored        *message // The first message that was seen there.
	confirmed     *Op      // The first publish to return with this offset.
	storedBy      *Op      // The publish that stored it, if its reply says so.
	firstSeen     *Op      // The first operation to return with its content.
	lastServed    *Op      // The last fetch or read to be called that got it.
	read          bool     // Whether any read has returned it.
	missedBy      *Op      // The first read to return that has found it dropped.
	dropsFrom     Event    // It cannot be dropped before this event.
	groupMessages []*groupMessage
}

func (p *location) String() string { return fmt.Sprintf("%s offset %d", p.log, p.offset) }

// A message is all that is known of one content.
type message struct {
	content   Content
	first     *Op // Its first publish, or nil if nobody published it.
	publishes int
	accepted  int         // How many of those were not refused.
	retried   bool        // Whether one of those may have been sent more than once.
	copies    []*location // Where it was seen after the first place, in a topic that forgets ids.
	at        *location   // Where it was first seen, or nil.
}

// spend charges work to the budget, and reports whether the budget covered it.
func (x *index) spend(work int) bool {
	x.budget -= work
	return x.budget >= 0
}

func newIndex(h *History) *index {
	x := &index{History: h, ops: h.Ops, topics: map[string]*topic{}, messages: make(map[Content]*message, len(h.Ops)/2), budget: baseBudget}
	byCall := func(a, b *Op) int { return cmp.Compare(a.Call, b.Call) }
	if !slices.IsSortedFunc(x.ops, byCall) {
		x.ops = slices.SortedStableFunc(slices.Values(x.ops), byCall)
	}
	for i, t := range slices.Concat(h.Drained, h.Undrained) {
		x.describe(t, i < len(h.Drained))
	}
	for _, op := range x.ops {
		x.noteChange(op)
	}
	for _, op := range x.ops {
		x.note(op)
	}
	for i, d := range h.DeadLetters {
		gm := x.deadLetterSource(d)
		gm.dead = append(gm.dead, &h.DeadLetters[i])
	}
	x.sortForChecks()
	x.matchReceipts()
	for _, l := range x.logs {
		x.findEarliestDrops(l)
		l.findMissed()
	}
	return x
}

func (x *index) describe(described Topic, drained bool) {
	t := x.topic(described.Name)
	t.drained = t.drained || drained
	t.settings = described
	t.partitions = max(t.partitions, described.Partitions)
	for _, settings := range described.Groups {
		if _, twice := t.groups[settings.Name]; !twice {
			g := t.group(settings.Name)
			g.Group = settings
			g.known = true
			t.listed = append(t.listed, g)
		}
	}
}

// sortForChecks puts things in an order that does not depend on maps, so that the same violation is always found first.
func (x *index) sortForChecks() {
	slices.SortFunc(x.logs, func(a, b *log) int {
		return cmp.Or(cmp.Compare(a.topic.name, b.topic.name), cmp.Compare(a.partition, b.partition))
	})
	for _, l := range x.logs {
		byGroup := map[string][]*groupMessage{}
		for _, offset := range slices.Sorted(maps.Keys(l.locations)) {
			l.sorted = append(l.sorted, l.locations[offset])
			for _, gm := range l.locations[offset].groupMessages {
				slices.SortStableFunc(gm.deliveries, func(a, b mention) int { return cmp.Compare(a.Message.Lease, b.Message.Lease) })
				byGroup[gm.group.Name] = append(byGroup[gm.group.Name], gm)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(byGroup)) {
			resets := x.resetsOf(l, l.topic.groups[name])
			for _, gm := range byGroup[name] {
				gm.resets = resets
			}
			x.groupMessages = append(x.groupMessages, byGroup[name]...)
		}
	}
}

// last returns the operation to blame for a violation that shows only at the end of the history.
func (x *index) last() *Op {
	if len(x.ops) == 0 {
		return &Op{}
	}
	return x.ops[len(x.ops)-1]
}
