package client_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/detq/detq/client"
)

// describe gives each delivery as KEY OFFSET/ATTEMPT.
func describe(deliveries []*client.Delivery) string {
	var words []string
	for _, d := range deliveries {
		words = append(words, fmt.Sprintf("%s%d/%d", d.Key, d.Offset, d.Attempt))
	}
	return strings.Join(words, " ")
}

// handleBatch runs a handler for one batch, which must be as wanted, and returns when its outcomes are stored.
func (f fixture) handleBatch(size client.BatchOptions, want string, handler client.BatchHandler) {
	f.t.Helper()
	ctx, stop := context.WithTimeout(f.t.Context(), time.Minute)
	defer stop()
	got := make(chan string, 1)
	done := make(chan error, 1)
	handled := false
	go func() {
		done <- f.ConsumeBatch(ctx, topic, group, size, func(ctx context.Context, b *client.Batch) error {
			if handled { // The consumer is stopped only here, since a failure while it stops would cost no attempt.
				stop()
				return client.Postpone(0)
			}
			handled = true
			got <- describe(b.Deliveries)
			return handler(ctx, b)
		}, client.WithLogger(slog.New(slog.DiscardHandler)))
	}()
	must(f.t, <-done)
	if len(got) == 0 {
		f.t.Fatalf("got no batch, want %q", want)
	}
	if batch := <-got; batch != want {
		f.t.Fatalf("got the batch %q, want %q", batch, want)
	}
}

// wantLeft compares what the group still has with what is wanted.
func (f fixture) wantLeft(want string) {
	f.t.Helper()
	if got := describe(f.take(group, len(strings.Fields(want)))); got != want {
		f.t.Fatalf("the group has %q left, want %q", got, want)
	}
}

var whateverIsReady = client.BatchOptions{Max: 100, Min: 1}

func TestAFailureInABatchHoldsBackOnlyItsKey(t *testing.T) {
	f := setUp(t, client.Settings{"backoff": "0s"})
	f.send("a", "a", "a", "b", "c", "d", "d")
	var seen []*client.Delivery
	f.handleBatch(whateverIsReady, "a1/1 a2/1 a3/1 b4/1 c5/1 d6/1 d7/1", func(_ context.Context, b *client.Batch) error {
		for d := range b.All() {
			seen = append(seen, d)
			switch d.Offset {
			case 2:
				b.Fail(d, errors.New("try again"))
			case 6:
				b.Fail(d, client.Permanent(errors.New("hopeless")))
			}
		}
		slices.Reverse(b.Deliveries)
		return nil
	})
	if got := describe(seen); got != "a1/1 a2/1 b4/1 c5/1 d6/1" {
		t.Errorf("All has yielded %q", got)
	}
	f.wantLeft("a2/2 a3/1 d7/1")
	f.await(func(info *client.GroupInfo) bool { return info.DeadLettered == 1 })
}

func TestAFailedBatchCostsOnlyTheFirstOfEachKeyAnAttempt(t *testing.T) {
	f := setUp(t, client.Settings{"backoff": "0s"})
	f.send("a", "a", "a", "b", "b")
	f.handleBatch(whateverIsReady, "a1/1 a2/1 a3/1 b4/1 b5/1", func(ctx context.Context, b *client.Batch) error {
		if err := f.Ack(ctx, b.Deliveries[0]); err != nil {
			return err
		}
		panic("boom")
	})
	f.wantLeft("a2/2 a3/1 b4/2 b5/1")
}

func TestWhatAllLeavesOutIsNeverAcked(t *testing.T) {
	f := setUp(t, nil)
	f.send("a", "a")
	f.handleBatch(whateverIsReady, "a1/1 a2/1", func(ctx context.Context, b *client.Batch) error {
		err := f.Ack(ctx, b.Deliveries[0])
		b.Fail(b.Deliveries[0], errors.New("failed after its ack"))
		return err
	})
	f.wantLeft("a2/1")
}

func TestNewBatchOrdersByKeyWithinAPartition(t *testing.T) {
	deliveries := []*client.Delivery{{Key: "a"}, {}, {Key: "a"}, {Key: "a", Partition: 1}, {}}
	b := client.NewBatch(deliveries...)
	broken := errors.New("broken")
	b.Fail(deliveries[0], broken)
	b.Fail(deliveries[1], broken)
	b.Fail(deliveries[4], nil)
	for i, want := range []error{broken, broken, client.ErrHeldBack, nil, nil} {
		if got := b.Err(deliveries[i]); !errors.Is(got, want) {
			t.Errorf("message %d has the error %v, want %v", i, got, want)
		}
	}
}

func TestBadBatchOptionsAreRefused(t *testing.T) {
	f := setUp(t, nil)
	for remedy, size := range map[string]client.BatchOptions{
		"give 1 to 10000":          {},
		"give a minimum of 1 to 5": {Max: 5, Min: 6},
		"give 10ms to 1m":          {Max: 5, Wait: time.Hour},
	} {
		err := f.ConsumeBatch(t.Context(), topic, group, size, func(context.Context, *client.Batch) error { return nil })
		wantError(t, err, client.ErrBadRequest)
		if !strings.Contains(err.Error(), remedy) {
			t.Errorf("%+v gets the error %q, want one with %q", size, err, remedy)
		}
	}
}
