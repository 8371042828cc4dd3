// Package asynclog keeps a log that is slow, or that nobody reads, from holding up those who write to it.
//
// Records wait in a bounded queue, and another goroutine writes them in order. When the queue is full
// they are dropped, and a record in their place says how many. Start at [New].
package asynclog

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// maxQueued is how many records may wait.
const maxQueued = 4096

// A Handler is a [slog.Handler] whose Handle never waits.
type Handler struct {
	next  slog.Handler
	queue *queue // Shared with the handlers that are derived from this one.
}

type entry struct {
	handler slog.Handler
	record  slog.Record
}

type queue struct {
	root slog.Handler // Takes the reports of dropped records.

	mu      sync.Mutex
	entries []entry
	dropped int           // Records that came after all of entries.
	idle    chan struct{} // Closed when the writing goroutine ends. Nil while there is none.
}

// New returns a handler that passes records on to next. It needs no closing.
func New(next slog.Handler) *Handler { return &Handler{next: next, queue: &queue{root: next}} }

// Enabled implements [slog.Handler].
func (h *Handler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

// WithAttrs implements [slog.Handler].
func (h *Handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &Handler{next: h.next.WithAttrs(attrs), queue: h.queue}
}

// WithGroup implements [slog.Handler].
func (h *Handler) WithGroup(name string) slog.Handler {
	return &Handler{next: h.next.WithGroup(name), queue: h.queue}
}

// Handle queues a record, or drops it.
func (h *Handler) Handle(_ context.Context, record slog.Record) error {
	q := h.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.entries) >= maxQueued {
		q.dropped++
		return nil
	}
	q.entries = append(q.entries, entry{h.next, record.Clone()})
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.write()
	}
	return nil
}

// Flush waits until the queue is empty, or for so long at most.
func (h *Handler) Flush(atMost time.Duration) {
	h.queue.mu.Lock()
	idle := h.queue.idle
	h.queue.mu.Unlock()
	if idle == nil {
		return
	}
	select {
	case <-idle:
	case <-time.After(atMost):
	}
}

func (q *queue) write() {
	for entries := q.take(); len(entries) > 0; entries = q.take() {
		for _, e := range entries {
			_ = e.handler.Handle(context.Background(), e.record) // There is nowhere to report a broken log.
		}
	}
}

// take empties the queue. If it was empty, the caller must end, and the next record starts another goroutine.
func (q *queue) take() []entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	entries := q.entries
	q.entries = nil
	if q.dropped > 0 {
		report := slog.NewRecord(time.Now(), slog.LevelWarn, fmt.Sprintf("dropped %d lines of the log, because its reader fell behind", q.dropped), 0)
		report.AddAttrs(slog.String("event", "log_dropped"))
		entries = append(entries, entry{q.root, report})
		q.dropped = 0
	}
	if len(entries) == 0 {
		close(q.idle)
		q.idle = nil
	}
	return entries
}
