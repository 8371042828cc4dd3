package trace

import (
	"fmt"
	"slices"
	"time"
)

// This file tells a long stretch of a run in a few lines.

// A landmark is an event that is rare enough to be told even in a long stretch, with its repeats.
type landmark struct {
	event *Event
	text  string
	// isDetail says that it is a mark, a line of a log or a failed call to a disk. The others are steps, faults, starts, leaders and moves.
	isDetail bool
	count    int
	lastAt   time.Duration
	omitted  bool
}

func isLandmark(e *Event) bool {
	switch e.Kind {
	case Frame, Disk:
		return e.isFailedDiskCall()
	case Call, Return:
		return e.Step != 0 && e.Text != "ok"
	case Fault:
		return e.Text != ""
	default:
		return true
	}
}

// landmarksOf returns the landmarks among some events. A detail counts as a repeat of any earlier one that
// is like it. Any other landmark must follow its like directly, since its place in the run matters.
func landmarksOf(events []*Event) (landmarks []*landmark) {
	details := map[string]*landmark{}
	for _, e := range events {
		if e.Moves != "" {
			landmarks = append(landmarks, &landmark{event: e, text: Printable(e.Moves), count: 1, lastAt: e.At})
		}
		if !isLandmark(e) {
			continue
		}
		text := e.Sentence()
		l := details[text]
		if last := len(landmarks) - 1; last >= 0 && landmarks[last].text == text {
			l = landmarks[last]
		}
		if l == nil {
			l = &landmark{event: e, text: text, isDetail: e.Kind == Mark || e.Kind == Disk || e.Kind == Note && e.Client == ""}
			landmarks = append(landmarks, l)
		}
		if l.isDetail {
			details[text] = l
		}
		l.count++
		l.lastAt = e.At
	}
	return landmarks
}

// outline tells up to most details among some events, and as many of their other landmarks.
func (t *Trace) outline(events []*Event, sign string, most int) (lines []string) {
	landmarks := landmarksOf(events)
	for _, isDetail := range []bool{false, true} {
		t.omitSome(slices.DeleteFunc(slices.Clone(landmarks), func(l *landmark) bool { return l.isDetail != isDetail }), most)
	}
	omitted := slices.DeleteFunc(slices.Clone(landmarks), func(l *landmark) bool { return !l.omitted })
	for _, l := range landmarks {
		switch {
		case len(omitted) > 0 && l == omitted[0]:
			until := Seconds(omitted[len(omitted)-1].event.At)
			lines = append(lines, fmt.Sprintf("%s %6s %9s  (%d more, from here until %s)", sign, "", "...", len(omitted), until))
		case l.omitted:
		case l.count > 1:
			lines = append(lines, sceneLine(sign, l.event, fmt.Sprintf("%s (%d times, until %s)", l.text, l.count, Seconds(l.lastAt))))
		default:
			lines = append(lines, sceneLine(sign, l.event, l.text))
		}
	}
	return lines
}

// omitSome leaves no more than most of some landmarks. It first omits those that belong to a set-up which has gone well, and then their middle.
func (t *Trace) omitSome(landmarks []*landmark, most int) {
	var kept []*landmark
	surplus := len(landmarks) - most
	scheduleAt := t.scheduleBeginsAt()
	for _, l := range landmarks {
		if surplus > 0 && l.lastAt < scheduleAt && l.event.Step == 0 {
			l.omitted = true
			surplus--
		} else {
			kept = append(kept, l)
		}
	}
	for i := range surplus {
		kept[most/2+i].omitted = true
	}
}

// scheduleBeginsAt returns when the set-up has ended, or zero if it has not.
func (t *Trace) scheduleBeginsAt() time.Duration {
	for i := range t.Events {
		if e := &t.Events[i]; e.Kind == Phase && e.Name == SchedulePhase {
			return e.At
		}
	}
	return 0
}
