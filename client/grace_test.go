package client_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/detq/detq/client"
)

type contextKey struct{}

func TestHandlersThatAreRunningAtAStopCanStillForward(t *testing.T) {
	const workers = 8
	f := setUp(t, nil)
	must(t, f.CreateTopic(t.Context(), "invoices", nil))
	f.send(make([]string, workers+1)...)
	running, stop := context.WithCancel(context.WithValue(t.Context(), contextKey{}, "kept"))
	defer stop()
	var started sync.WaitGroup
	started.Add(workers)
	go func() {
		started.Wait()
		stop()
	}()
	must(t, f.Consume(running, topic, group, func(ctx context.Context, d *client.Delivery) error {
		started.Done()
		<-running.Done()
		if ctx.Err() != nil || ctx.Value(contextKey{}) != "kept" {
			t.Errorf("the handler's context has the error %v and the value %v", ctx.Err(), ctx.Value(contextKey{}))
		}
		return f.Forward(ctx, d, client.Message{Topic: "invoices"})
	}, client.WithWorkers(workers)))
	if d := f.take(group, 1)[0]; d.Offset != workers+1 || d.Attempt != 1 {
		t.Fatalf("offset %d is left, at attempt %d", d.Offset, d.Attempt)
	}
}

func TestClosingTheClientEndsTheGracePeriod(t *testing.T) {
	f := setUp(t, nil)
	f.send("a")
	running, stop := context.WithCancel(t.Context())
	defer stop()
	err := f.Consume(running, topic, group, func(ctx context.Context, _ *client.Delivery) error {
		stop()
		if err := f.Close(); err != nil {
			t.Error(err)
		}
		<-ctx.Done()
		return ctx.Err()
	}, client.WithGracePeriod(time.Hour))
	wantError(t, err, client.ErrClosed)
}
