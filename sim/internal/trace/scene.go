package trace

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// This file tells in detail what happens in a short stretch of a run, where a story tells the whole run in outline.

// Leaders says who leads each shard after an event, as in "n2 leads manager in term 2, n1 leads orders/0 in term 3".
// A leader that has been cut off may not know that it is deposed, so a shard can have two.
func (t *Trace) Leaders(after Number) string {
	type lead struct{ shard, node string }
	leads := map[lead]string{}
	for i := range t.Events[:min(int(after), len(t.Events))] {
		switch e := &t.Events[i]; e.Kind {
		case Lead:
			leads[lead{e.Name, e.Node}] = leadText(e)
		case Yield:
			delete(leads, lead{e.Name, e.Node})
		case Stop:
			maps.DeleteFunc(leads, func(l lead, _ string) bool { return l.node == e.Node })
		default: // No other event changes who leads.
		}
	}
	const most = 6
	texts := slices.Sorted(maps.Values(leads))
	if len(texts) > most {
		texts = append(texts[:most], fmt.Sprintf("and %d more", len(texts)-most))
	}
	return Printable(strings.Join(texts, ", "))
}

func leadText(e *Event) string { return strings.TrimSpace(e.Node + " leads " + e.Name + " " + e.Text) }

// Sentence tells of the event in a line that is safe to print, without its number and its time.
func (e *Event) Sentence() string {
	text := storyText(e)
	switch e.Kind {
	case Phase:
		text = "the phase " + e.Name + " begins"
	case Boot:
		text = e.Node + " starts, and recovers from its disk"
	case Stop:
		text = e.Node + " stops: " + e.Text
	case Fault:
		text = cmp.Or(text, fmt.Sprintf("what %s does next counts as a fault of the kind %s", e.Client, e.Name))
	case Frame:
		text = fmt.Sprintf("%s sends to %s: %s", e.Node, strings.Replace(e.Peer, "*", "all", 1), e.Text)
	case Disk:
		text = e.Node + " finishes a disk job: " + e.Text
	case Lead:
		text = leadText(e)
	case Yield:
		text = e.Node + " ceases to lead " + e.Name
	case Mark:
		text = fmt.Sprintf("%s reaches the mark %s: %s", e.Node, e.Name, e.Text)
	case Note:
		text = noteText(e)
	case Call:
		text = callText(e)
	case Return:
		text = e.Client + " hears: " + e.Text
	default: // The story tells of the other kinds in full.
	}
	if e.Source != "" {
		text += " (" + e.Source + ")"
	}
	return Printable(text)
}

// A Stretch is the events after one, up to and including another.
type Stretch struct{ After, Through Number }

// within returns the recorded events of a stretch.
func (t *Trace) within(s Stretch) []Event {
	to := min(int(s.Through), len(t.Events))
	return t.Events[min(int(s.After), to):to]
}

// Scene tells of a stretch, whose lines have a ">", and of a few events on each side of it that lie within some bounds.
// Heartbeats are left out, unless the stretch has nothing else. Of a long stretch only the landmarks are told.
// It also returns the last event that it has covered.
func (t *Trace) Scene(s, bounds Stretch) (lines []string, last Number) {
	const before, most, following = 4, 12, 10
	stretch := t.busy(s)
	if events := t.within(s); len(stretch) == 0 && len(events) > 0 {
		stretch = []*Event{&events[len(events)-1]}
	}
	lines = tell(stretch, ">")
	if len(stretch) > most {
		lines = t.outline(stretch, ">", most)
	}
	earlier := t.busy(Stretch{bounds.After, s.After})
	earlier = earlier[max(len(earlier)-before, 0):]
	later := t.busy(Stretch{s.Through, bounds.Through})
	later = later[:min(len(later), following)]
	last = s.Through
	if len(later) > 0 {
		last = later[len(later)-1].Number
	}
	return slices.Concat(tell(earlier, " "), lines, tell(later, " ")), last
}

// Aftermath tells how a run gets from an event to its violation: the landmarks on the way, and all of the last few events.
//
// If the event is the violation's, it tells the landmarks of the rest of the run instead. A checker of
// the history names the first request that cannot be explained, which may be so only because of later answers.
func (t *Trace) Aftermath(after Number) []string {
	const landmarks, last = 24, 6
	if after >= t.Violation.Event {
		return t.outline(t.busy(Stretch{after, Number(len(t.Events))}), " ", landmarks)
	}
	events := t.busy(Stretch{after, t.Violation.Event})
	cut := max(len(events)-last, 0)
	return append(t.outline(events[:cut], " ", landmarks), tell(events[cut:], " ")...)
}

// busy returns the events of a stretch without the heartbeats and the looks at free space.
// Of the events that a fault has for each node, it keeps the first.
func (t *Trace) busy(s Stretch) (busy []*Event) {
	events := t.within(s)
	for i := range events {
		e := &events[i]
		isRoutine := e.Kind == Frame && e.Name == "beat" || e.Kind == Disk && e.Text == "space"
		isRepeat := e.Kind == Fault && e.Number > 1 && t.Events[e.Number-2].Kind == Fault && t.Events[e.Number-2].Text == e.Text
		if !isRoutine && !isRepeat || e.Applied != "" || e.Moves != "" {
			busy = append(busy, e)
		}
	}
	return busy
}

// isFailedDiskCall reports whether the event ends a disk job in which a call has failed. Only then is its place in the source known.
func (e *Event) isFailedDiskCall() bool { return e.Kind == Disk && e.Source != "" }

// tell returns the lines of some events, each after what nodes have done since the event before.
func tell(events []*Event, sign string) (lines []string) {
	for _, e := range events {
		for aside := range strings.SplitSeq(e.Applied+"; "+e.Moves, "; ") {
			if aside != "" {
				lines = append(lines, fmt.Sprintf("%s %6s %9s  %s", sign, "", "", Printable(aside)))
			}
		}
		lines = append(lines, sceneLine(sign, e, e.Sentence()))
	}
	return lines
}

func sceneLine(sign string, e *Event, text string) string {
	return fmt.Sprintf("%s %6d %9s  %s", sign, e.Number, Seconds(e.At), text)
}
