package machine

import "time"

// Bounds are the upper ends of a histogram's buckets.
var Bounds = [...]time.Duration{
	250 * time.Microsecond, 500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 15 * time.Second, time.Minute, 5 * time.Minute, 30 * time.Minute, 4 * time.Hour,
}

// A Histogram counts durations. It is a plain value, so a node can hand out a copy.
type Histogram struct {
	Counts  [len(Bounds) + 1]uint64 // The last is for those past all bounds.
	Seconds float64                 // Their sum.
}

// Add counts a duration n times.
func (h *Histogram) Add(d time.Duration, n int) {
	i := 0
	for i < len(Bounds) && d > Bounds[i] {
		i++
	}
	h.Counts[i] += uint64(n)
	h.Seconds += float64(max(d, 0)) * float64(n) / float64(time.Second)
}

// Latencies are those that a node has seen since it started.
type Latencies struct {
	Publish  Histogram // From a message's arrival at this front end to its confirmation.
	Delivery Histogram // From when a message was stored and due, to its first delivery by this front end.
	Sync     Histogram // Of a frame of the WAL.
	Step     Histogram // Of one step of the node. The driver measures it, since a step cannot read the clock.
}
