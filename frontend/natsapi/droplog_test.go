package natsapi

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/detq/detq/internal/api"
)

// A recorder keeps the count and the subject of each line.
type recorder struct {
	slog.Handler
	mu    sync.Mutex
	lines []string
}

func (*recorder) Enabled(context.Context, slog.Level) bool { return true }

func (r *recorder) Handle(_ context.Context, record slog.Record) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	line := ""
	for attr := range record.Attrs {
		if attr.Key == "count" || attr.Key == "subject" {
			line += "/" + attr.Value.String()
		}
	}
	r.lines = append(r.lines, line)
	return nil
}

func (r *recorder) expect(t *testing.T, want ...string) {
	t.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.lines, want) {
		t.Fatalf("got the lines %q, want %q", r.lines, want)
	}
	r.lines = nil
}

func TestDropsAreLoggedAtABoundedRateAndAllCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := &recorder{Handler: slog.DiscardHandler}
		log := &dropLog{logger: slog.New(out)}
		for range 100 {
			log.add("a", api.NoTopic("a"))
		}
		out.expect(t, "/a")
		for i := range 100 {
			log.add(fmt.Sprint(i), api.NoTopic("b"))
		}
		out.expect(t, "/0", "/1", "/2", "/3")
		<-time.After(dropLogInterval)
		out.expect(t, "/195/99")
		log.add("a", api.NoTopic("a"))
		<-time.After(10 * dropLogInterval)
		out.expect(t, "/a")
	})
}
