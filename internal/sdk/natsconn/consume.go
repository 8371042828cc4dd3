package natsconn

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/session"
	"github.com/detq/detq/internal/wire"
)

// maxWorkers bounds a consumer's workers.
const maxWorkers = api.MaxMessages

// ProcessName returns a name for this process as a consumer.
func ProcessName() string {
	host, _ := os.Hostname() // Without it, the id alone will do.
	return fmt.Sprintf("%.64s:%d", strings.ToValidUTF8(host, ""), os.Getpid())
}

// A Handler handles one message. Its context has the values of the consumer's context. It ends when
// the lease is lost or reaches the group's max-lease, and when the consumer has been stopped and its grace period is over.
// For a consumer of batches it handles all of [session.Job.Batch].
type Handler func(context.Context, *session.Job) session.Outcome

type task struct {
	ctx *jobContext
	job *session.Job
}

// Consume runs a consumer until ctx ends or it stops by itself, and its handlers have returned or been abandoned.
// It fills in the callbacks of cfg. The caller's goroutine calls onError with each error that the consumer survives.
func (c *Conn) Consume(ctx context.Context, cfg session.ConsumerConfig, handle Handler, onError func(error)) error {
	if err := CheckConsumer(cfg); err != nil {
		return err
	}
	// The session starts no more jobs than there are workers, so these never make it wait.
	tasks := make(chan task, cfg.Workers)
	done := make(chan *api.Error, 1)
	survived := make(chan *api.Error, 16)
	values := context.WithoutCancel(ctx)
	var consumer *session.Consumer
	finish := func(t task, outcome session.Outcome) {
		t.ctx.end()
		c.withSession(func(*session.Session) {
			if ctx.Err() != nil {
				consumer.Stop() // First, or Finish would start the next job on the worker that it frees.
			}
			t.job.Finish(outcome)
		})
	}
	cfg.Start = func(job *session.Job) {
		t := task{&jobContext{Context: values}, job}
		job.Lost = t.ctx.end
		tasks <- t
	}
	cfg.OnAbandon = func(*session.Job) { startWorker(tasks, handle, finish) }
	cfg.Done = func(err *api.Error) { done <- err }
	cfg.OnError = func(err *api.Error) {
		select {
		case survived <- err:
		default: // The caller is busy with earlier ones.
		}
	}
	c.withSession(func(s *session.Session) { consumer = s.Consume(cfg) })
	unwatch := context.AfterFunc(ctx, func() {
		c.withSession(func(*session.Session) { consumer.Stop() })
	})
	defer unwatch()

	// The consumer is done only when every handler that it has not abandoned has returned, so there is no worker to wait for.
	defer close(tasks)
	for range cfg.Workers {
		startWorker(tasks, handle, finish)
	}
	return awaitConsumer(done, survived, onError)
}

// startWorker starts a goroutine that handles tasks until the channel is closed, or another has taken its place.
func startWorker(tasks <-chan task, handle Handler, finish func(task, session.Outcome)) {
	go func() {
		var current task
		defer func() {
			if current.job == nil {
				return
			}
			// The handler has called runtime.Goexit, as a failing test does.
			finish(current, session.Outcome{Verb: wire.Nack, Reason: "the handler ended its goroutine"})
			if !current.job.Abandoned() {
				startWorker(tasks, handle, finish)
			}
		}()
		for t := range tasks {
			current = t
			outcome := handle(t.ctx, t.job)
			current = task{}
			finish(t, outcome)
			if t.job.Abandoned() {
				return
			}
		}
	}()
}

// awaitConsumer reports errors until the consumer is done, and returns the one that ended it.
func awaitConsumer(done, survived <-chan *api.Error, onError func(error)) error {
	for {
		select {
		case err := <-survived:
			onError(err)
		case err := <-done:
			for len(survived) > 0 {
				onError(<-survived)
			}
			if err != nil {
				return err
			}
			return nil
		}
	}
}
