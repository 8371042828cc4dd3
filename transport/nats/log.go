package nats

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"time"
)

const warnInterval = time.Minute

// A rateLimitedWarning is about trouble that recurs with every message or attempt, and so is
// logged at most once in a warnInterval.
type rateLimitedWarning struct {
	logger *slog.Logger
	mu     sync.Mutex
	next   time.Time
}

func newWarning(logger *slog.Logger) *rateLimitedWarning { return &rateLimitedWarning{logger: logger} }

func (w *rateLimitedWarning) warn(message string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now := time.Now(); !now.Before(w.next) {
		w.next = now.Add(warnInterval)
		w.logger.Warn(message, args...)
	}
}

// serverLog passes on what the server says. Its errors are mostly about peers that
// are down, which the node reports better, so they are shown only when debugging.
type serverLog struct {
	logger  *slog.Logger
	refused *rateLimitedWarning
	overrun *rateLimitedWarning
	fatal   chan error
}

// secrets finds a password in a URL, and the rest of a line in which the server quotes what it could not parse.
var secrets = regexp.MustCompile(`(://)[^\s/]+@|(?is)(parser ERROR|CONNECT \{|"pass").*`)

func (l *serverLog) Debugf(format string, v ...any) {
	if l.logger.Enabled(context.Background(), slog.LevelDebug) {
		l.logger.Debug("nats: " + secrets.ReplaceAllString(fmt.Sprintf(format, v...), "$1$2[hidden]"))
	}
}
func (l *serverLog) Tracef(format string, v ...any) { l.Debugf(format, v...) }
func (l *serverLog) Warnf(format string, v ...any)  { l.Debugf(format, v...) }

// Noticef picks out that the server has cut off one of the node's own connections, which have no address and are named after the node.
func (l *serverLog) Noticef(format string, v ...any) {
	text := fmt.Sprintf(format, v...)
	isOwn := strings.HasPrefix(text, "pipe ") && strings.Contains(text, connectionNamePrefix)
	if isOwn && strings.Contains(text, "Slow Consumer Detected: MaxPending") {
		l.overrun.warn("more has arrived at one moment than NATS may queue for this node, and was dropped; its senders get no reply and must "+
			"send again; raise --memory, or let fewer connections send large messages at once", "event", "nats_overrun")
	}
	l.Debugf(format, v...)
}

// Errorf picks out a refused route, which to the node looks like a peer that is down.
func (l *serverLog) Errorf(format string, v ...any) {
	if text := fmt.Sprintf(format, v...); strings.Contains(text, "Route Error 'Authorization Violation'") {
		l.refused.warn("a peer refused the route to it; if this goes on, the nodes' --cluster-key-file differ: give every node the same key",
			"event", "peer_refused", "detail", text)
	} else if strings.Contains(text, "TLS route handshake error") && (strings.Contains(text, "x509") || strings.Contains(text, "tls:")) {
		l.refused.warn("TLS with a peer has failed; give every node --tlscert, --tlskey and the same --tlsca", "event", "peer_refused", "detail", text)
	}
	l.Debugf(format, v...)
}

func (l *serverLog) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
	}
}
