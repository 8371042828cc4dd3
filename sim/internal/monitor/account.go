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

	lastStep  monotonic.Instant
	unstepped []*cluster.Submission // The requests that the node has yet to take in.
	arrivals  []arrival             // The publishes that it has taken in and not answered.

	counters        machine.Counters
	firstDeliveries uint64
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
	return &account{startedAt: now, events: map[string]int{}}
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
	if len(a.unstepped)+len(a.arrivals) == 0 {
		return
	}
	a.lastStep = p.Time().Now
	for _, s := range a.unstepped {
		switch s.Request.Request.(type) {
		case *api.Publish, *api.Batch:
			a.arrivals = append(a.arrivals, arrival{s, a.lastStep})
		}
	}
	a.unstepped = a.unstepped[:0]
}

func (a *account) answered(s *cluster.Submission, response api.Response) {
	a.unstepped = slices.DeleteFunc(a.unstepped, func(other *cluster.Submission) bool { return other == s })
	var took time.Duration
	if i := slices.IndexFunc(a.arrivals, func(other arrival) bool { return other.submission == s }); i >= 0 {
		took = a.lastStep.Sub(a.arrivals[i].at)
		a.arrivals = slices.Delete(a.arrivals, i, i+1)
	}
	switch got := response.(type) {
	case *api.Error:
		a.failed(s.Request.Request, got)
	case *api.Published:
		a.confirmed(took, 1)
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

// confirmed counts some messages in the first bucket whose bound their latency does not exceed.
func (a *account) confirmed(took time.Duration, messages int) {
	bucket, _ := slices.BinarySearch(machine.Bounds[:], took)
	a.publishes.Counts[bucket] += uint64(messages)
	a.publishes.Seconds += took.Seconds() * float64(messages)
}

func (a *account) batched(took time.Duration, count int, got *api.Batched) {
	a.confirmed(took, count)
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
		if messages[i].Attempt == 1 {
			a.firstDeliveries++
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
		{"timed first deliveries", total(&s.Latencies.Delivery), a.firstDeliveries, unseenDeliveries},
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
	const rounding = 1e-6
	h := &s.Latencies.Publish
	if !a.hiddenPublishes && (h.Counts != a.publishes.Counts || math.Abs(h.Seconds-a.publishes.Seconds) > rounding) {
		m.cluster.Fail(Reported, "%s has the publish latencies %v, and its answers have taken %v", p.Host.Name, *h, a.publishes)
	}
}
