package natsapi

import (
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/detq/detq/internal/api"
)

const (
	dropLogInterval = time.Minute
	// maxDropLines bounds the failures that get a line of their own in one interval.
	maxDropLines = 5
)

// A dropLog logs the failures of requests whose senders cannot be told, since they gave no reply subject.
//
// In each interval, the first few different failures get a line at once. The rest are
// counted, and get one line at the interval's end, so that no client can flood the log.
type dropLog struct {
	logger *slog.Logger

	mu       sync.Mutex
	interval *time.Timer // Nil until there is a failure.
	logged   []dropCause
	unlogged int
	last     drop // The latest of the unlogged.
}

type dropCause struct {
	subject string
	kind    api.Kind
}

type drop struct {
	subject string
	err     *api.Error
}

func (l *dropLog) add(subject string, err *api.Error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.interval == nil {
		l.interval = time.AfterFunc(dropLogInterval, l.endInterval)
	}
	cause := dropCause{subject, err.Name}
	if len(l.logged) == maxDropLines || slices.Contains(l.logged, cause) {
		l.unlogged++
		l.last = drop{subject, err}
		return
	}
	l.logged = append(l.logged, cause)
	what := "was dropped"
	if err.Name == api.OutcomeUnknown {
		what = "may have been dropped"
	}
	l.logger.Warn("a message without a reply subject "+what+", and its sender cannot be told; send it as a request to hear of failures",
		"event", "message_dropped", "subject", subject, "name", string(err.Name), "error", err.Description)
}

// endInterval logs what has only been counted.
func (l *dropLog) endInterval() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.interval == nil {
		return
	}
	l.interval.Stop()
	if l.unlogged > 0 {
		l.logger.Warn("more messages without a reply subject have failed in the last minute; this is the latest",
			"event", "message_dropped", "count", l.unlogged, "subject", l.last.subject, "name", string(l.last.err.Name), "error", l.last.err.Description)
	}
	l.interval = nil
	l.logged = nil
	l.unlogged = 0
}
