package asynclog

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// A stuckWriter takes nothing until it is released.
type stuckWriter struct {
	released chan struct{}
	lines    []string
}

func (w *stuckWriter) Write(line []byte) (int, error) {
	<-w.released
	w.lines = append(w.lines, string(line))
	return len(line), nil
}

func TestAStuckLogHoldsNobodyUpAndCountsWhatItDrops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &stuckWriter{released: make(chan struct{})}
		handler := New(slog.NewTextHandler(w, nil))
		log := slog.New(handler).With("node", "a")
		log.Info("0")
		synctest.Wait() // The first line is being written.
		for i := 1; i <= maxQueued+7; i++ {
			log.Info(fmt.Sprint(i))
		}
		handler.Flush(time.Second)

		close(w.released)
		handler.Flush(time.Second)
		log.Info("later")
		handler.Flush(time.Second)
		if len(w.lines) != maxQueued+3 {
			t.Fatalf("got %d lines", len(w.lines))
		}
		for i, line := range w.lines[:maxQueued+1] {
			if !strings.HasSuffix(line, fmt.Sprintf("msg=%d node=a\n", i)) {
				t.Fatalf("line %d is %s", i, line)
			}
		}
		if last := w.lines[maxQueued+1:]; !strings.Contains(last[0], "dropped 7 lines") || !strings.Contains(last[1], "later") {
			t.Errorf("the last lines are %q", last)
		}
	})
}
