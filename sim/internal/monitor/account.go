package monitor

import (
	"math"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/inspect"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
)

// An account has what one process has logged and answered, which its counters and histograms must agree with.
type account struct {
	startedAt time.Duration
	revision  changing[wire.Revision]  // Of its catalog.
	topology  changing[wire.Revision]  // One more than the revision at which its catalog last changed the members or the replicas.
	events    map[string]int           // The lines of its log, by their event.
	uncounted [len(markedCounters)]int // See [Monitor.uncounted].

	prompts     map[prompt]repetition
	calmHellos  int           // How many it has sent in a calm period.
	hellosSince time.Duration // When that period began.

	lastStep  machine.Time
	unstepped []*cluster.Submission // The requests that the node has yet to take in.
	arrivals  []arrival             // The publishes that it has taken in and not answered.

	counters        machine.Counters
	firstDeliveries machine.Histogram
	publishes       machine.Histogram

	// A node also counts the parts of a request that its answer does not show. After such a request, it may have counted more.
	hiddenPublishes, hiddenDeliveries, hiddenVerdicts bool
}

// An arrival says when, by its own clock, a node has taken a request in.
type arrival struct {
	submission *cluster.Submission
	at         monotonic.Instant
}

func newAccount(now time.Duration) *account {
	return &account{startedAt: now, events: map[string]int{}, prompts: map[prompt]repetition{}}
}

func (a *account) submitted(s *cluster.Submission) {
	a.unstepped = append(a.unstepped, s)
	switch req := s.Request.Request.(type) {
	case *api.Bundle:
		a.hiddenPublishes = true
	case *api.Admin:
		if req != nil && req.Action == api.GroupRedrive {
			a.hiddenDeliveries = true
			a.hiddenVerdicts = true
		}
	}
}

func (a *account) stepped(p *cluster.Process) {
	if p.OpenRequests() == 0 {
		return
	}
	a.lastStep = p.Time()
	for _, s := range a.unstepped {
		switch s.Request.Request.(type) {
		case *api.Publish, *api.Batch:
			a.arrivals = append(a.arrivals, arrival{s, a.lastStep.Now})
		}
	}
	a.unstepped = a.unstepped[:0]
}

func (a *account) answered(s *cluster.Submission, response api.Response) {
	a.unstepped = slices.DeleteFunc(a.unstepped, func(other *cluster.Submission) bool { return other == s })
	var took time.Duration
	if i := slices.IndexFunc(a.arrivals, func(other arrival) bool { return other.submission == s }); i >= 0 {
		took = a.lastStep.Now.Sub(a.arrivals[i].at)
		a.arrivals = slices.Delete(a.arrivals, i, i+1)
	}
	switch got := response.(type) {
	case *api.Error:
		a.failed(s.Request.Request, got)
	case *api.Published:
		observe(&a.publishes, took, 1)
		if got.Duplicate {
			a.counters.Duplicates++
		} else {
			a.counters.Published++
		}
	case *api.Batched:
		if batch, ok := s.Request.Request.(*api.Batch); ok && !batch.Close {
			a.batched(took, batch.Count, got)
		}
	case *api.Messages:
		a.delivered(got.Messages)
	case *api.Settled:
		if settle, ok := s.Request.Request.(*api.Settle); ok {
			a.settled(settle.Verb, got.Results)
		}
	case *api.Forwarded:
		if got.Result == "ok" {
			a.counters.Forwarded++
		}
	}
}

func (a *account) failed(req api.Request, err *api.Error) {
	if err.Name == api.OutcomeUnknown {
		a.counters.OutcomesUnknown++
	} else {
		a.counters.Refused++
	}
	if err.Name == api.Forbidden {
		a.counters.Forbidden++
	}
	switch req.(type) {
	case *api.Settle:
		a.hiddenVerdicts = true
	case *api.Fetch:
		a.hiddenDeliveries = true
	}
}

// observe counts some messages in the first bucket whose bound their latency does not exceed. A wrong clock can make that negative.
func observe(h *machine.Histogram, took time.Duration, messages int) {
	bucket, _ := slices.BinarySearch(machine.Bounds[:], took)
	h.Counts[bucket] += uint64(messages)
	h.Seconds += max(took, 0).Seconds() * float64(messages)
}

func (a *account) batched(took time.Duration, count int, got *api.Batched) {
	observe(&a.publishes, took, count)
	a.counters.Published += uint64(count - len(got.Exceptions))
	for _, exception := range got.Exceptions {
		if exception.Cause == 0 {
			a.counters.Duplicates++
		}
	}
}

func (a *account) delivered(messages []api.Message) {
	for i := range messages {
		if messages[i].Receipt != "" { // A message that is only read has none.
			a.counters.Delivered++
		}
		if m := &messages[i]; m.Attempt == 1 {
			observe(&a.firstDeliveries, a.lastStep.Wall.Time().Sub(m.Published)-m.Delay, 1)
		}
	}
}

func (a *account) settled(verb wire.Verb, results []string) {
	var done uint64
	for _, result := range results {
		if result == "ok" {
			done++
		}
	}
	switch verb {
	case wire.Ack:
		a.counters.Acked += done
	case wire.Nack:
		a.counters.Nacked += done
	case wire.Release:
		a.counters.Released += done
	case wire.Reject:
		a.counters.Rejected += done
	default: // No counter has the extensions of leases.
	}
}

func total(h *machine.Histogram) (count uint64) {
	for _, n := range h.Counts {
		count += n
	}
	return count
}

// checkCounters holds a node's counters and histograms against its account.
func (m *Monitor) checkCounters(p *cluster.Process, s *inspect.Node) {
	a := m.accounts[p]
	got, want := &s.Counters, &a.counters
	busy := p.OpenRequests() > 0 || m.transfers
	// With encryption, a fetch may end while its messages wait for a key.
	unseenDeliveries := busy || a.hiddenDeliveries || m.cluster.Plan.Encrypted
	for _, counter := range [...]struct {
		name        string
		got, want   uint64
		mayBeHigher bool
	}{
		{"refusals", got.Refused, want.Refused, false},
		{"forbidden requests", got.Forbidden, want.Forbidden, false},
		{"unknown outcomes", got.OutcomesUnknown, want.OutcomesUnknown, false},
		{"published messages", got.Published, want.Published, a.hiddenPublishes},
		{"duplicates", got.Duplicates, want.Duplicates, a.hiddenPublishes},
		{"deliveries", got.Delivered, want.Delivered, unseenDeliveries},
		{"timed first deliveries", total(&s.Latencies.Delivery), total(&a.firstDeliveries), unseenDeliveries},
		{"acks", got.Acked, want.Acked, busy || a.hiddenVerdicts},
		{"nacks", got.Nacked, want.Nacked, busy || a.hiddenVerdicts},
		{"releases", got.Released, want.Released, busy || a.hiddenVerdicts},
		{"rejections", got.Rejected, want.Rejected, busy || a.hiddenVerdicts},
		{"forwards", got.Forwarded, want.Forwarded, busy || a.hiddenVerdicts},
	} {
		if counter.got < counter.want || counter.got > counter.want && !counter.mayBeHigher {
			m.cluster.Fail(Reported, "%s counts %d %s, and its answers show %d", p.Host.Name, counter.got, counter.name, counter.want)
		}
	}
	if !a.hiddenPublishes {
		m.compareLatencies(p, "publishes", &s.Latencies.Publish, &a.publishes)
	}
	if !unseenDeliveries {
		m.compareLatencies(p, "first deliveries", &s.Latencies.Delivery, &a.firstDeliveries)
	}
}

func (m *Monitor) compareLatencies(p *cluster.Process, what string, got, want *machine.Histogram) {
	const rounding = 1e-6
	if got.Counts != want.Counts || math.Abs(got.Seconds-want.Seconds) > rounding*max(want.Seconds, 1) {
		m.cluster.Fail(Reported, "%s has the latencies %v for its %s, and its answers show %v", p.Host.Name, *got, what, *want)
	}
}
