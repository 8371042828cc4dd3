package chaos

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	lin "github.com/detq/detq/linearizability"
)

// clockSlack is how far a leader's clock may lag behind real time on a busy machine.
const clockSlack = time.Second

// A recorder builds the history of one round. It is safe for concurrent use, except where a method says otherwise.
type recorder struct {
	stats *stats

	mu        sync.Mutex
	events    lin.Event // The number of the last call or return.
	history   lin.History
	receipts  map[api.Receipt]lin.Message // The delivery that each receipt stands for.
	forwarded []*lin.Op                   // The publishes of the forwards that were answered "ok".
	violation *lin.Violation              // The first violation of a kind that the checkers cannot find in a history.
}

func newRecorder(t *stats, topics []lin.Topic) *recorder {
	return &recorder{
		stats: t, history: lin.History{Undrained: topics, ClockSlack: clockSlack},
		receipts: map[api.Receipt]lin.Message{},
	}
}

// finalHistory returns the history. It may be called only when no client is running.
func (r *recorder) finalHistory() *lin.History { return &r.history }

// now numbers a new event, and returns its time too. The caller must have locked mu.
func (r *recorder) now() (lin.Event, time.Duration) {
	r.events++
	return r.events, time.Since(r.stats.started)
}

// begin records the call of an operation. It must come before the request is sent.
func (r *recorder) begin(op *lin.Op) *lin.Op {
	r.stats.add(func(result *Result) { result.Operations++ })
	r.mu.Lock()
	defer r.mu.Unlock()
	op.Call, op.CalledAt = r.now()
	r.history.Ops = append(r.history.Ops, op)
	return op
}

// end records the return of an operation, after its last reply. If the operation
// has succeeded, fill is called under the lock, to add what the reply said.
func (r *recorder) end(op *lin.Op, failure *api.Error, fill func(*Result)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	op.Return, op.ReturnedAt = r.now()
	switch {
	case failure == nil:
		op.Outcome = lin.Done
		r.stats.add(fill)
	case errors.Is(failure, api.OutcomeUnknown):
		r.stats.add(func(result *Result) { result.Unknown++ })
	default:
		op.Outcome = lin.Refused
		if !failure.Retry && failure.Name != api.Closed {
			r.reportViolation("refused", op.Call, "a valid %s on %s got the error %s: %v", op.Kind, op.Topic, failure.Name, failure)
		}
	}
}

// reportViolation keeps the first violation that it is given. The caller must have locked mu, unless no client is running.
func (r *recorder) reportViolation(checker string, at lin.Event, format string, args ...any) {
	if r.violation == nil {
		r.violation = &lin.Violation{Checker: checker, Event: at, Description: fmt.Sprintf(format, args...)}
	}
}

// noteMessages adds the messages that a fetch or a read got to its operation. The caller must have locked mu.
func (r *recorder) noteMessages(op *lin.Op, messages []api.Message) {
	for i := range messages {
		m := &messages[i]
		seen := lin.Message{
			Partition: lin.Partition(m.Partition),
			Offset:    lin.Offset(m.Offset),
			Attempt:   lin.Attempt(m.Attempt),
			Content:   contentOf(m.Record),
		}
		if fields, ok := m.Receipt.Fields(); ok {
			seen.Lease = lin.LeaseID(fields.Lease)
			r.receipts[m.Receipt] = seen
		}
		op.Messages = append(op.Messages, seen)
	}
}

// deliveriesOf returns the deliveries that receipts stand for.
func (r *recorder) deliveriesOf(receipts ...api.Receipt) (messages []lin.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, receipt := range receipts {
		messages = append(messages, r.receipts[receipt])
	}
	return messages
}

// drained notes that the topics have been emptied and read to their ends, and checks that every forward has arrived.
// It may be called only when no client is running.
func (r *recorder) drained(dead []lin.DeadLetter) {
	r.history.Drained = r.history.Undrained
	r.history.Undrained = nil
	r.history.DeadLetters = dead
	stored := map[lin.Content]bool{}
	for _, op := range r.history.Ops {
		for i := 0; op.Kind == lin.Read && i < len(op.Messages); i++ {
			stored[op.Messages[i].Content] = true
		}
	}
	for _, op := range r.forwarded {
		if content := op.Messages[0].Content; !stored[content] {
			r.reportViolation("exactly-once", op.Call, "the forward of %q was answered ok, and %s lacks it", content, op.Topic)
		}
	}
}

// verdict runs the checkers, and returns the first violation, or nil. A definite violation is preferred to an undecided one.
func (r *recorder) verdict() *lin.Violation {
	if v := lin.Check(r.finalHistory()); v != nil && (!v.Undecided || r.violation == nil) {
		return v
	}
	return r.violation
}

// contentOf identifies a message for the checkers: by the first line of its body, which people can read,
// and by a hash of its id, key, headers and body, so that any change to it is noticed.
func contentOf(r wire.Record) lin.Content {
	const shown = 40
	sum := xxhash.New()
	_, _ = fmt.Fprintf(sum, "%q %q %x", r.ID, r.Key, xxhash.Sum64(r.Body)) // It never fails.
	for _, header := range r.Headers {
		_, _ = fmt.Fprintf(sum, " %#v", header)
	}
	name, _, _ := bytes.Cut(r.Body[:min(len(r.Body), shown)], []byte("\n"))
	return lin.Content(fmt.Sprintf("%s #%016x", name, sum.Sum64()))
}

func publishOp(p *api.Publish) *lin.Op {
	return &lin.Op{
		Kind:     lin.Publish,
		Topic:    p.Topic,
		Key:      p.Key,
		Delay:    p.Delay,
		TTL:      p.TTL,
		Messages: []lin.Message{{Content: contentOf(p.Record)}},
	}
}
