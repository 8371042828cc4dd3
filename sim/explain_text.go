package sim

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/detq/detq/sim/internal/trace"
)

// String tells the explanation to people: first the verdict, the curve and the marks that tell, then what happened at each rise.
func (x *Explanation) String() string {
	lines := []string{x.trace.Objection(), x.verdict()}
	if r, found := x.steepestEarlierRise(); found {
		to := r.To
		lines = append(lines, fmt.Sprintf("Its chance rose most, to %s, by event %d%s", percent(to.Chance), to.Event, x.describe(to.Event)))
	}
	if v := x.Earlier; v != nil {
		lines = append(lines, fmt.Sprintf("Replicas differ already at event %d, %s", v.Event, trace.Printable(v.Description)))
	}
	lines = append(lines, "", fmt.Sprintf("The chance of failure after each event, from %d futures each:", x.Futures))
	lines = append(lines, x.chart()...)
	if len(x.Marks) > 0 {
		lines = append(lines, "", "These marks tell the futures that fail from those that pass:")
	}
	for _, m := range x.Marks {
		line := fmt.Sprintf("  %s, in %s against %s: %s", m.Name, percent(m.Failing), percent(m.Passing), m.Meaning)
		if m.Source != "" {
			line += " (" + m.Source + ")"
		}
		lines = append(lines, line)
	}
	leaders := ""
	for _, r := range x.Rises {
		lines = append(lines, "", fmt.Sprintf("The chance rises from %s to %s %s:", percent(r.From.Chance), percent(r.To.Chance), r.where()))
		if r.Leaders != leaders && r.Leaders != "" {
			lines = append(lines, "  Before it, "+r.Leaders+".")
		}
		leaders = r.Leaders
		lines = append(lines, r.Scene...)
	}
	if len(x.Aftermath) > 0 {
		heading := "On the way to the violation:"
		if x.CertainAt == x.Violation.Event {
			heading = "The checker names that event, but has also judged by what follows, where the cause may lie:"
		}
		lines = append(lines, "", heading)
		lines = append(lines, x.Aftermath...)
	}
	return strings.Join(lines, "\n")
}

func (x *Explanation) verdict() string {
	switch {
	case x.CertainAt == 0:
		return "The failure was certain from the start: it needs no luck, and no step that a future may leave out. " +
			"Futures keep the settings, the controls and each step with an expected answer, so the cause may be among those."
	case x.CutShort:
		return fmt.Sprintf("The failure was certain by event %d%s", x.CertainAt, x.describe(x.CertainAt))
	default:
		return fmt.Sprintf("The failure became certain at event %d%s", x.CertainAt, x.describe(x.CertainAt))
	}
}

// steepestEarlierRise returns the largest rise, if that is larger than the last.
// The last few percent may hang on a detail of timing, long after the cause.
func (x *Explanation) steepestEarlierRise() (steepest Rise, found bool) {
	if len(x.Rises) == 0 {
		return Rise{}, false
	}
	gain := func(r Rise) float64 { return r.To.Chance - r.From.Chance }
	steepest = slices.MaxFunc(x.Rises, func(a, b Rise) int { return cmp.Compare(gain(a), gain(b)) })
	return steepest, gain(steepest) > gain(x.Rises[len(x.Rises)-1])
}

// describe returns an event's time and what it is, to follow its number. A very long run has events that are not recorded.
func (x *Explanation) describe(event Event) string {
	if int(event) > len(x.trace.Events) {
		return ""
	}
	e := &x.trace.Events[event-1]
	return fmt.Sprintf(", at %s: %s", trace.Seconds(e.At), e.Sentence())
}

// chart draws the first point of the curve and the end of each rise, with a bar each.
func (x *Explanation) chart() []string {
	const width, maxText = 20, 90
	row := func(p CurvePoint, text string) string {
		if runes := []rune(text); len(runes) > maxText {
			text = string(runes[:maxText]) + "..."
		}
		bar := strings.Repeat("#", int(math.Round(p.Chance*width)))
		return fmt.Sprintf("  %6d  %4s  %-*s  %s", p.Event, percent(p.Chance), width, bar, text)
	}
	rows := []string{row(x.Curve[0], "the start")}
	for _, r := range x.Rises {
		text := fmt.Sprint("gradually, since event ", r.From.Event)
		if r.To.Event == r.From.Event+1 && int(r.To.Event) <= len(x.trace.Events) {
			text = x.trace.Events[r.To.Event-1].Sentence()
		}
		rows = append(rows, row(r.To, text))
	}
	if end := x.Curve[len(x.Curve)-1]; end.Event != x.CertainAt {
		rows = append(rows, row(end, "the violation"))
	}
	return rows
}

func (r Rise) where() string {
	if r.To.Event == r.From.Event+1 {
		return fmt.Sprint("at event ", r.To.Event)
	}
	return fmt.Sprintf("over the events %d to %d", r.From.Event+1, r.To.Event)
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }
