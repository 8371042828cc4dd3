package detqotel

import (
	"maps"
	"slices"
	"strings"
)

// A headerCarrier lets a propagator read and write a message's headers. It ignores the case of their names:
// NATS keeps that, and publishers that use the carrier for HTTP write "Traceparent".
type headerCarrier map[string][]string

// Get returns the first value of a header. Of several spellings it takes the exact one, or else the lowest.
func (h headerCarrier) Get(name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	chosen := ""
	for spelling, values := range h {
		if len(values) > 0 && strings.EqualFold(spelling, name) && (chosen == "" || spelling < chosen) {
			chosen = spelling
		}
	}
	if chosen == "" {
		return ""
	}
	return h[chosen][0]
}

// Set replaces a header in all of its spellings.
func (h headerCarrier) Set(name, value string) {
	h.remove(name)
	h[name] = []string{value}
}

// Keys returns the names of the headers.
func (h headerCarrier) Keys() []string { return slices.Sorted(maps.Keys(h)) }

func (h headerCarrier) remove(name string) {
	maps.DeleteFunc(h, func(spelling string, _ []string) bool { return strings.EqualFold(spelling, name) })
}
