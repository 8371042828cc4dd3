package sessioncheck

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/sdk/session"
	"github.com/detq/detq/internal/wire"
)

// A randomNode plays both the node and the workers of one consumer, and does whatever either could do next.
type randomNode struct {
	*rand.Rand
	session  *Session
	now      monotonic.Instant
	order    api.Order
	maxLease time.Duration

	unanswered []session.Send
	running    []*Job
	lastOffset wire.Offset
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// takeAny removes an item from a list that is not empty.
func takeAny[T any](r *rand.Rand, list *[]T) T {
	i := r.IntN(len(*list))
	item := (*list)[i]
	*list = slices.Delete(*list, i, i+1)
	return item
}

func (n *randomNode) step() {
	switch choice := n.IntN(4); {
	case choice < 2 && len(n.unanswered) > 0:
		send := takeAny(n.Rand, &n.unanswered)
		n.session.Reply(send.Try, n.answer(send.Request))
	case choice == 2 && len(n.running) > 0:
		job := takeAny(n.Rand, &n.running)
		for _, member := range job.Batch {
			member.Outcome = pick(n.Rand, nil, new(n.outcome()))
		}
		job.Finish(n.outcome())
	default:
		n.now = n.now.Add(pick(n.Rand, time.Millisecond, 30*time.Millisecond, 400*time.Millisecond))
		n.session.Advance(n.now)
	}
	sends, _ := n.session.Flush()
	n.unanswered = append(n.unanswered, sends...)
}

func (n *randomNode) outcome() session.Outcome {
	outcome := session.Outcome{Verb: pick(n.Rand, 0, wire.Ack, wire.Ack, wire.Ack, wire.Nack, wire.Release, wire.Reject)}
	if outcome.Verb == wire.Release && n.IntN(2) == 0 {
		outcome.Delay = new(api.Duration(time.Second))
	}
	return outcome
}

func (n *randomNode) answer(request api.Request) api.Response {
	if settle, ok := request.(*api.Settle); ok {
		settled := &api.Settled{}
		for range settle.Receipts {
			settled.Results = append(settled.Results, pick(n.Rand, wire.OK, wire.OK, wire.OK, wire.LeaseLost).String())
		}
		return settled
	}
	got := &api.Messages{Lease: api.Duration(600 * time.Millisecond), MaxLease: api.Duration(n.maxLease), Order: n.order}
	for range n.IntN(1 + *request.(*api.Fetch).Max) {
		n.lastOffset++
		m := api.Message{Receipt: api.Receipt(fmt.Sprint(n.lastOffset)), Partition: wire.Partition(n.IntN(2)), Offset: n.lastOffset}
		m.Key = pick(n.Rand, "", "a", "b")
		got.Messages = append(got.Messages, m)
	}
	return got
}

func TestConsumersKeepToTheModelWithBatchesAndMaxLease(t *testing.T) {
	batches, abandoned := 0, 0
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 1))
		n := &randomNode{Rand: r, now: 1, order: pick(r, api.ByKey, api.ByPartition, api.Unordered)}
		n.maxLease = pick(r, 0, 300*time.Millisecond, time.Second)
		n.session = New(session.Config{Rand: r, Timeout: time.Hour}, n.now, func(format string, args ...any) {
			t.Fatalf("with seed %d the session %s", seed, fmt.Sprintf(format, args...))
		})
		n.session.Consume(session.ConsumerConfig{
			Topic: "orders", Group: "billing", Workers: 1 + r.IntN(3), Limit: pick(r, 0, 1000),
			Batch:   pick(r, nil, &session.BatchConfig{Max: 6, Min: 1 + r.IntN(6), Wait: time.Second}),
			OnError: func(*api.Error) {},
			Done:    func(err *api.Error) { t.Fatalf("with seed %d the consumer ends with %v", seed, err) },
		}, func(job *Job) { n.running = append(n.running, job) })
		for range 200 {
			n.step()
			if slices.ContainsFunc(n.running, func(job *Job) bool { return job.abandoned }) {
				abandoned++
			}
			if slices.ContainsFunc(n.running, func(job *Job) bool { return len(job.Batch) > 1 }) {
				batches++
			}
		}
	}
	if batches == 0 || abandoned == 0 {
		t.Fatalf("%d steps had a batch running and %d an abandoned job, want some of each", batches, abandoned)
	}
}
