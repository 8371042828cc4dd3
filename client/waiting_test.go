package client_test

import (
	"context"
	"testing"
	"time"

	"github.com/detq/detq/client"
)

func TestABatchWaitsUntilItIsFull(t *testing.T) {
	f := setUp(t, nil)
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	batches := make(chan string, 1)
	done := make(chan error, 1)
	f.send("a")
	go func() {
		done <- f.ConsumeBatch(ctx, topic, group, client.BatchOptions{Max: 4, Wait: time.Minute}, func(_ context.Context, b *client.Batch) error {
			batches <- describe(b.Deliveries)
			stop()
			return nil
		})
	}()
	f.await(func(info *client.GroupInfo) bool { return len(info.Consumers) > 0 })
	for range 3 {
		f.send("a")
	}
	must(t, <-done)
	close(batches)
	if got := <-batches; got != "a1/1 a2/1 a3/1 a4/1" {
		t.Fatalf("got the batch %q, want all four messages", got)
	}
}

func TestAFetchWithAMinimumTakesFewerWhenItsWaitIsOver(t *testing.T) {
	f := setUp(t, nil)
	f.send("a", "b")
	const wait = 200 * time.Millisecond
	began := time.Now()
	got, err := f.Fetch(t.Context(), topic, group, client.FetchOptions{Max: 10, Min: 3, Wait: wait})
	must(t, err)
	if took := time.Since(began); describe(got) != "a1/1 b2/1" || took < wait/2 {
		t.Fatalf("got %q after %s, want both messages after %s", describe(got), took, wait)
	}
	_, err = f.Fetch(t.Context(), topic, group, client.FetchOptions{Max: 2, Min: 3})
	wantError(t, err, client.ErrBadRequest)
}

func TestAPostponedMessageWaitsAndLosesNoAttempt(t *testing.T) {
	f := setUp(t, client.Settings{"max-attempts": "1"})
	f.send("a", "b")
	must(t, f.ReleaseAfter(t.Context(), time.Hour, f.take(group, 2)[0]))
	f.await(func(info *client.GroupInfo) bool { return info.Waiting == 1 })

	f.send("c")
	attempts := make(chan int, 3)
	stop := f.consume(func(_ context.Context, d *client.Delivery) error {
		attempts <- d.Attempt
		if len(attempts) < cap(attempts) {
			return client.Postpone(time.Millisecond)
		}
		return client.Postpone(time.Hour)
	})
	f.await(func(info *client.GroupInfo) bool { return len(attempts) == cap(attempts) && info.Waiting == 2 })
	stop()
	for range cap(attempts) {
		if attempt := <-attempts; attempt != 1 {
			t.Fatalf("a postponed message has come again at attempt %d", attempt)
		}
	}
}

func TestReadPageWaitsAndSaysWhatWasDropped(t *testing.T) {
	f := setUp(t, nil)
	f.send("a", "b")
	page, err := f.ReadPage(t.Context(), topic, 0, client.ReadOptions{From: client.AtEnd(), Wait: time.Millisecond})
	must(t, err)
	if len(page.Deliveries) != 0 || page.Rest != client.AtOffset(3) {
		t.Fatalf("at the end there is the page %+v", page)
	}
	published := make(chan error, 1)
	go func() {
		_, err := f.Publish(t.Context(), client.Message{Topic: topic, Key: "c"})
		published <- err
	}()
	page, err = f.ReadPage(t.Context(), topic, 0, client.ReadOptions{From: page.Rest, Wait: time.Minute})
	must(t, err)
	must(t, <-published)
	if describe(page.Deliveries) != "c3/0" || page.First != 1 || page.Next != 4 || page.Rest != client.AtOffset(4) {
		t.Fatalf("the wait has ended with the page %+v", page)
	}

	_, err = f.PurgeTopic(t.Context(), topic)
	must(t, err)
	page, err = f.ReadPage(t.Context(), topic, 0, client.ReadOptions{From: client.AtOffset(2)})
	must(t, err)
	if len(page.Deliveries) != 0 || page.First != 4 || page.Rest != client.AtOffset(4) {
		t.Fatalf("after a purge there is the page %+v", page)
	}
}

func TestAHungHandlerHoldsUpNeitherOtherKeysNorTheEnd(t *testing.T) {
	f := setUp(t, client.Settings{"max-lease": "1s", "max-attempts": "1"})
	f.send("hangs", "other")
	interrupted, never := make(chan struct{}), make(chan struct{})
	defer close(never)
	others := make(chan int, 1)
	stop := f.consume(func(ctx context.Context, d *client.Delivery) error {
		if d.Key == "other" {
			others <- d.Attempt
			return nil
		}
		<-ctx.Done()
		close(interrupted)
		<-never
		return nil
	})
	<-interrupted
	if attempt := <-others; attempt != 1 {
		t.Errorf("the other message has come at attempt %d", attempt)
	}
	f.await(func(info *client.GroupInfo) bool { return info.DeadLettered == 1 })
	stop()
}
