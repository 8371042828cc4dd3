package trace

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// maxStoryLines bounds a story. A longer one has its bursts folded, and then loses its middle.
const maxStoryLines = 60

// maxLeadersWidth is the length from which a line of new leaders takes no more of them.
const maxLeadersWidth = 100

// Story gives the run's settings, tells the run in a line for each fault, operation, new leader and move, and ends with its violation.
func (t *Trace) Story() string {
	lines := foldRepeats(t.storyLines())
	if len(lines) > maxStoryLines {
		lines = foldBursts(lines)
	}
	if cut := len(lines) - maxStoryLines; cut > 0 {
		lines = slices.Replace(lines, maxStoryLines/2, maxStoryLines/2+cut, fmt.Sprintf("%9s  (%d more lines)", "...", cut))
	}
	lines = append(t.settingLines(), lines...)
	if t.Violation != nil {
		lines = append(lines, t.Objection())
	}
	return strings.Join(lines, "\n")
}

// settingLines returns the configuration. After shrinking, that has only what the failure needs, which says much about its cause.
func (t *Trace) settingLines() (lines []string) {
	for _, setting := range t.Configuration {
		lines = append(lines, fmt.Sprintf("%9s  %s", "with", Printable(setting)))
	}
	return lines
}

// Objection tells of the trace's violation, in text that is safe to print.
func (t *Trace) Objection() string {
	v := t.Violation
	var text []string
	for line := range strings.SplitSeq(v.Description, "\n") { // A stack has several.
		text = append(text, Printable(strings.ReplaceAll(line, "\t", "    ")))
	}
	return fmt.Sprintf("The %s checker objects, at event %d: %s", Printable(v.Checker), v.Event, strings.Join(text, "\n"))
}

// foldRepeats replaces neighbouring lines that differ only in their time by the first of them, with a count.
func foldRepeats(lines []string) []string {
	text := func(line string) string {
		_, text, _ := strings.Cut(line, "s  ")
		return text
	}
	return fold(lines, text, func(n int) string { return fmt.Sprintf(" (%d times)", n) })
}

// foldBursts does the same for lines that begin alike, as when a client publishes many messages at one moment.
func foldBursts(lines []string) []string {
	const wordsAlike = 3 // The time, who does something, and what.
	start := func(line string) string {
		words := strings.Fields(line)
		return strings.Join(words[:min(len(words), wordsAlike)], " ")
	}
	return fold(lines, start, func(n int) string { return fmt.Sprintf(" (and %d more like it)", n-1) })
}

// fold replaces neighbouring lines that have the same key by the first of them, with a remark on their number.
func fold(lines []string, key func(line string) string, remark func(n int) string) (folded []string) {
	for len(lines) > 0 {
		n := 1
		for n < len(lines) && key(lines[n]) == key(lines[0]) {
			n++
		}
		folded = append(folded, lines[0])
		lines = lines[n:]
		if n > 1 {
			folded[len(folded)-1] += remark(n)
		}
	}
	return folded
}

// A teller writes a story, one event after the other.
type teller struct {
	*Trace
	lines []string
	calls map[Number]int // By the event of a call, the index of its line.
	last  *Event         // The event of the last line.
	// witness is the call that shows the violation, or zero. It is told even if no step has made it.
	witness Number
}

func (t *Trace) storyLines() []string {
	s := teller{Trace: t, calls: map[Number]int{}}
	end := Number(len(t.Events))
	if v := t.Violation; v != nil && 0 < v.Event && v.Event <= end {
		end = v.Event
		if e := &t.Events[end-1]; e.Kind == Return || e.Kind == Call {
			s.witness = cmp.Or(e.Cause, e.Number)
		}
	}
	for i := range t.Events {
		e := &t.Events[i]
		if e.Number <= end {
			s.tellCluster(e)
		}
		s.tellStep(e)
	}
	return s.lines
}

func (s *teller) add(e *Event, text string) {
	s.last = e
	s.lines = append(s.lines, fmt.Sprintf("%9s  %s", Seconds(e.At), Printable(text)))
}

// tellCluster tells what the cluster does by itself: who leads, what moves, the errors that nodes log, and the calls to disks that fail.
func (s *teller) tellCluster(e *Event) {
	for move := range strings.SplitSeq(e.Moves, "; ") {
		if move != "" {
			s.add(e, move)
		}
	}
	switch {
	case e.Kind == Lead && s.last != nil && s.last.Kind == Lead: // Leaders come in crowds, which share a line.
		if line := &s.lines[len(s.lines)-1]; len(*line) < maxLeadersWidth && e.At-s.last.At < time.Second {
			*line += ", " + Printable(leadText(e))
		} else {
			s.add(e, leadText(e))
		}
	case e.Kind == Lead:
		s.add(e, leadText(e))
	case e.Kind == Note && e.Name == "error":
		s.add(e, noteText(e))
	case e.isFailedDiskCall():
		s.add(e, e.Sentence())
	}
}

// tellStep tells of faults and operations.
func (s *teller) tellStep(e *Event) {
	if line, found := s.calls[e.Cause]; found && e.Kind == Return && line == len(s.lines)-1 {
		s.lines[line] += ": " + Printable(e.Text)
		return
	}
	text := storyText(e)
	if s.witness != 0 && (e.Number == s.witness || e.Kind == Return && e.Cause == s.witness) {
		text = e.Sentence()
	}
	last := s.last
	switch {
	case text == "":
	case last != nil && e.Kind == last.Kind && e.Step == last.Step && e.At == last.At && e.Node != last.Node && e.Kind != Call:
		if e.Kind == Heal { // A fault has an event for each node, and gets one line.
			s.lines[len(s.lines)-1] += "+" + Printable(e.Node)
		}
	default:
		s.add(e, text)
		if e.Kind == Call {
			s.calls[e.Number] = len(s.lines) - 1
		}
	}
}

// storyText tells of an event that belongs to a fault or an operation. For any other it returns "".
func storyText(e *Event) string {
	switch {
	case e.Kind == Phase && e.Name == DrainPhase:
		return "the schedule is over, and the final drain begins"
	case e.Kind == Fault:
		return e.Text
	case e.Kind == Heal && e.Node != "":
		return e.Text + " on " + e.Node
	case e.Kind == Heal:
		return e.Text
	case e.Kind == Note && e.Client != "":
		return noteText(e)
	case e.Kind == Call && e.Step != 0:
		return callText(e)
	case e.Kind == Return && e.Step != 0:
		return e.Client + " hears: " + e.Text
	default:
		return ""
	}
}

func noteText(e *Event) string {
	if e.Client != "" {
		return e.Client + " " + e.Text
	}
	return e.Node + " logs: " + e.Text
}

// callText names the node that serves a call. A call through the SDK has none.
func callText(e *Event) string {
	if e.Node == "" {
		return e.Client + " " + e.Text
	}
	return e.Client + " " + e.Text + " via " + e.Node
}

// Describe tells of the event in one line that is safe to print.
func (e *Event) Describe() string {
	who := strings.Join(strings.Fields(e.Client+" "+e.Node), " at ")
	if e.Peer != "" {
		who += " to " + e.Peer
	}
	text := strings.Join(strings.Fields(fmt.Sprintf("%s %s %s", e.Kind, e.Name, who)), " ")
	return Printable(fmt.Sprintf("%s at %s (%s)", text, Seconds(e.At), cmp.Or(e.Text, "no more is known")))
}

// Seconds formats a simulated time, to the millisecond.
func Seconds(d time.Duration) string {
	return fmt.Sprintf("%d.%03ds", d/time.Second, d%time.Second/time.Millisecond)
}

// Printable escapes users' text if it has characters that could control a terminal.
func Printable(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		return text
	}
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}
