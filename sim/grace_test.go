package sim

import (
	"context"
	"fmt"
	"testing"
	"time"

	detq "github.com/detq/detq/client"
)

// stoppedAtItsFirstJob describes a consumer that is stopped as it starts on its only message, whose lease is 2 seconds.
// The handler then works for so long, and forwards. check is given how long each of its calls has taken.
func stoppedAtItsFirstJob(works time.Duration, check func(took []time.Duration) error, opts ...detq.ConsumeOption) func(*Service) {
	return func(s *Service) {
		var took []time.Duration
		s.Topic("in", nil)
		s.Topic("out", nil)
		s.Group("in", "g", detq.Settings{"lease": "2s"})
		s.Publisher("p", 1, func(ctx context.Context, c *detq.Client, _ int) error {
			_, err := c.Publish(ctx, detq.Message{Topic: "in"})
			return err
		})
		run := func(ctx context.Context, c *detq.Client) error {
			ctx, stop := context.WithCancel(ctx)
			defer stop()
			return c.Consume(ctx, "in", "g", func(ctx context.Context, d *detq.Delivery) error {
				began := s.Now()
				if len(took) == 0 {
					stop()
					s.Sleep(ctx, works)
				}
				took = append(took, s.Now().Sub(began).Round(time.Second))
				if d.Attempt != 1 {
					return detq.Permanent(fmt.Errorf("this is attempt %d", d.Attempt))
				}
				return c.Forward(ctx, d, detq.Message{Topic: "out"})
			}, opts...)
		}
		s.Consumer("a", run)
		s.Consumer("b", run) // It would take the message if the lease ran out.
		s.AtEnd(func() error { return check(took) })
	}
}

func TestAStoppedConsumersHandlersGetAGracePeriod(t *testing.T) {
	for name, c := range map[string]struct {
		works time.Duration
		opts  []detq.ConsumeOption
		want  string
	}{
		"it finishes within the default": {works: 15 * time.Second, want: "[15s]"},
		"it outlasts the default":        {works: time.Minute, want: "[20s 0s]"},
		"it finishes within a long one":  {works: time.Minute, opts: []detq.ConsumeOption{detq.WithGracePeriod(1<<63 - 1)}, want: "[1m0s]"},
		"there is none":                  {works: time.Minute, opts: []detq.ConsumeOption{detq.WithGracePeriod(0)}, want: "[0s 0s]"},
	} {
		t.Run(name, func(t *testing.T) {
			got := ""
			describe := stoppedAtItsFirstJob(c.works, func(took []time.Duration) error {
				got = fmt.Sprint(took)
				return nil
			}, c.opts...)
			if failure := failureOf(t, TestConfig{Seeds: 1, Nodes: 1, Faults: []Fault{}}, describe); failure != "" || got != c.want {
				t.Fatalf("the handler's calls took %s, want %s\n%s", got, c.want, failure)
			}
		})
	}
}
