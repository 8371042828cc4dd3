package sim

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	detq "github.com/detq/detq/client"
)

var calm = TestConfig{Seeds: 1, Nodes: 1, Faults: []Fault{}}

// A publisherBody is all that a service of one publisher does.
type publisherBody func(s *Service, ctx context.Context, c *detq.Client) error

func calledOnce(body publisherBody) func(*Service) {
	return func(s *Service) {
		result := errors.New("the publisher has not returned")
		s.Topic("in", nil)
		s.Group("in", "g", nil)
		s.Publisher("p", 1, func(ctx context.Context, c *detq.Client, _ int) error {
			result = body(s, ctx, c)
			return nil
		})
		s.AtEnd(func() error { return result })
	}
}

func same(got, want string) error {
	if got != want {
		return fmt.Errorf("got %q, want %q", got, want)
	}
	return nil
}

func TestTasksAndTimeoutsRunInSimulatedTime(t *testing.T) {
	type key struct{}
	for name, body := range map[string]publisherBody{
		"tasks overlap": func(s *Service, ctx context.Context, _ *detq.Client) error {
			began := s.Now()
			slow := s.Go(func() { s.Sleep(ctx, 3*time.Second) })
			quick := s.Go(func() { s.Sleep(ctx, 2*time.Second) })
			return same(fmt.Sprint(quick.Wait(ctx), slow.Wait(ctx), quick.Wait(ctx), s.Now().Sub(began)), "<nil> <nil> <nil> 3s")
		},
		"a wait can be given up, and a task cancelled": func(s *Service, ctx context.Context, _ *detq.Client) error {
			began := s.Now()
			working, stop := context.WithCancel(ctx)
			task := s.Go(func() { s.Sleep(working, 1<<63-1) })
			limited, cancel := s.WithTimeout(ctx, time.Second)
			defer cancel()
			gaveUp := task.Wait(limited)
			stop()
			return same(fmt.Sprint(gaveUp, task.Wait(ctx), s.Now().Sub(began)), "context deadline exceeded <nil> 1s")
		},
		"a deadline reaches all that is derived": func(s *Service, ctx context.Context, _ *detq.Client) error {
			began := s.Now()
			limited, cancel := s.WithTimeout(context.WithValue(ctx, key{}, "kept"), 2*time.Second)
			defer cancel()
			child, cancelChild := context.WithCancel(context.WithValue(limited, &began, ""))
			defer cancelChild()
			longer, cancelLonger := s.WithTimeout(child, 1<<63-1)
			defer cancelLonger()
			s.Sleep(longer, time.Hour)
			var errs []error
			for _, ended := range []context.Context{limited, child, longer} {
				<-ended.Done()
				deadline, _ := ended.Deadline()
				got := fmt.Sprintln(ended.Err(), context.Cause(ended), ended.Value(key{}), deadline.Sub(began), s.Now().Sub(began))
				errs = append(errs, same(got, "context deadline exceeded context deadline exceeded kept 2s 2s\n"))
			}
			return errors.Join(errs...)
		},
		"the first end counts": func(s *Service, ctx context.Context, _ *detq.Client) error {
			parent, cancelParent := context.WithCancelCause(ctx)
			orphan, cancelOrphan := s.WithTimeout(parent, time.Second)
			cancelled, cancel := s.WithTimeout(parent, time.Second)
			expired, cancelExpired := s.WithTimeout(parent, 0)
			cancel()
			cancelExpired()
			cancelParent(errors.New("enough"))
			atOnce := orphan.Err()
			s.Sleep(ctx, 2*time.Second)
			cancelOrphan()
			got := fmt.Sprint(atOnce, context.Cause(orphan), context.Cause(cancelled), expired.Err())
			return same(got, "context canceled enough context canceled context deadline exceeded")
		},
		"a deadline ends a fetch": func(s *Service, ctx context.Context, c *detq.Client) error {
			began := s.Now()
			limited, cancel := s.WithTimeout(ctx, 2*time.Second)
			defer cancel()
			_, err := c.Fetch(limited, "in", "g", detq.FetchOptions{Wait: time.Minute})
			return same(fmt.Sprint(errors.Is(err, context.DeadlineExceeded), s.Now().Sub(began).Round(time.Second)), "true 2s")
		},
	} {
		if failure := failureOf(t, calm, calledOnce(body)); failure != "" {
			t.Errorf("%s: %s", name, failure)
		}
	}
}

func TestTheEndWaitsForTasksButNotForEver(t *testing.T) {
	failure := failureOf(t, calm, func(s *Service) {
		finished := "no"
		calledOnce(func(s *Service, ctx context.Context, _ *detq.Client) error {
			s.Go(func() { s.Sleep(ctx, 24*time.Hour) })
			s.Go(func() {
				s.Sleep(ctx, 50*time.Second)
				finished = "yes"
			})
			return nil
		})(s)
		s.AtEnd(func() error { return same(finished, "yes") })
	})
	if failure != "" {
		t.Fatal(failure)
	}
}

func TestADeadlockOfTasksNamesTheirWaits(t *testing.T) {
	wantFailure(t, func(s *Service, ctx context.Context, _ *detq.Client) error {
		var task *Task
		task = s.Go(func() { _ = task.Wait(ctx) })
		return task.Wait(ctx)
	}, "p has called Task.Wait at concurrency_test.go:", "still waits")
}

func TestATaskEndsWithItsProcess(t *testing.T) {
	failure := failureOf(t, TestConfig{Seeds: 3, Nodes: 1, Faults: []Fault{Consumer}}, func(s *Service) {
		var outlived error
		starts := 0
		counting(func(*Service, context.Context, *detq.Delivery) error { return nil })(s)
		s.Consumer("brief", func(ctx context.Context, c *detq.Client) error {
			starts++
			mine := starts
			s.Go(func() {
				for mine == starts {
					s.Sleep(context.Background(), 100*time.Millisecond)
				}
				outlived = errors.New("a task has outlived its process")
			})
			limited, cancel := s.WithTimeout(ctx, 5*time.Second)
			defer cancel()
			return c.Consume(limited, "in", "g", func(context.Context, *detq.Delivery) error { return nil })
		})
		s.AtEnd(func() error { return errors.Join(outlived, same(fmt.Sprint(starts > 1), "true")) })
	})
	if failure != "" {
		t.Fatal(failure)
	}
}

// uses has a call of each kind that takes a context, by the name that a failure gives it.
var uses = map[string]func(s *Service, ctx context.Context, c *detq.Client){
	"Client.Publish": func(_ *Service, ctx context.Context, c *detq.Client) {
		_, _ = c.Publish(ctx, detq.Message{Topic: "in"})
	},
	"Client.Topics":  func(_ *Service, ctx context.Context, c *detq.Client) { _, _ = c.Topics(ctx) },
	"Client.Flush":   func(_ *Service, ctx context.Context, c *detq.Client) { _ = c.Flush(ctx) },
	"Client.Consume": func(_ *Service, ctx context.Context, c *detq.Client) { _ = c.Consume(ctx, "in", "g", nil) },
	"Service.Sleep":  func(s *Service, ctx context.Context, _ *detq.Client) { s.Sleep(ctx, time.Second) },
	"Service.WithTimeout": func(s *Service, ctx context.Context, _ *detq.Client) {
		_, cancel := s.WithTimeout(ctx, time.Second)
		cancel()
	},
}

func wantFailure(t *testing.T, body publisherBody, parts ...string) {
	t.Helper()
	failure := failureOf(t, calm, calledOnce(body))
	for _, part := range parts {
		if !strings.Contains(failure, part) {
			t.Errorf("want %q, got: %s", part, failure)
		}
	}
}

func TestARealDeadlineFailsItsTest(t *testing.T) {
	for name, use := range uses {
		wantFailure(t, func(s *Service, ctx context.Context, c *detq.Client) error {
			expired, cancel := context.WithTimeout(ctx, -time.Second)
			defer cancel()
			use(s, expired, c)
			return nil
		}, "p has called "+name+" at concurrency_test.go:", "real deadline", "Service.WithTimeout")
	}
	for _, derive := range []func(simulated context.Context) (context.Context, context.CancelFunc){
		func(ctx context.Context) (context.Context, context.CancelFunc) {
			return context.WithTimeout(ctx, time.Hour)
		},
		func(ctx context.Context) (context.Context, context.CancelFunc) {
			return context.WithTimeout(context.WithValue(ctx, t, ""), 1<<62)
		},
		func(ctx context.Context) (context.Context, context.CancelFunc) {
			deadline, _ := ctx.Deadline()
			return context.WithDeadline(context.WithoutCancel(ctx), deadline)
		},
	} {
		wantFailure(t, func(s *Service, ctx context.Context, _ *detq.Client) error {
			simulated, cancel := s.WithTimeout(ctx, time.Minute)
			defer cancel()
			derived, cancelDerived := derive(simulated)
			defer cancelDerived()
			return s.Go(func() {}).Wait(derived)
		}, "Task.Wait", "real deadline")
	}
}

func TestAStrayGoroutineFailsItsTest(t *testing.T) {
	fromAStray := func(name string, use func(*Service, context.Context, *detq.Client)) {
		wantFailure(t, func(s *Service, ctx context.Context, c *detq.Client) error {
			var stray sync.WaitGroup
			stray.Go(func() { use(s, ctx, c) })
			stray.Wait()
			return nil
		}, "a goroutine of the service's own has called "+name+" at concurrency_test.go:", "Service.Go")
	}
	for name, use := range uses {
		fromAStray(name, use)
	}
	fromAStray("Client.Close", func(_ *Service, _ context.Context, c *detq.Client) { _ = c.Close() })
	fromAStray("Service.Go", func(s *Service, ctx context.Context, _ *detq.Client) { _ = s.Go(func() {}).Wait(ctx) })
	fromAStray("Service.Now", func(s *Service, _ context.Context, _ *detq.Client) {
		for {
			s.Logf("%s %d", s.Now(), s.IntN(2))
		}
	})
}

func TestAStrayThatRunsBesideTheSimulatorFailsItsTest(t *testing.T) {
	wantFailure(t, func(s *Service, ctx context.Context, c *detq.Client) error {
		limited, cancel := s.WithTimeout(ctx, time.Second)
		defer cancel()
		var stray sync.WaitGroup
		defer stray.Wait()
		for _, use := range uses {
			stray.Go(func() { use(s, limited, c) })
		}
		_, err := c.Publish(limited, detq.Message{Topic: "in"})
		return err
	}, "a goroutine of the service's own")
}

func TestWaitingOutsideAProcessFailsItsTest(t *testing.T) {
	idle := calledOnce(func(*Service, context.Context, *detq.Client) error { return nil })
	for _, misuse := range []func(*Service){
		func(s *Service) { s.Go(func() {}) },
		func(s *Service) {
			s.AtEnd(func() error {
				s.Sleep(context.Background(), time.Second)
				return nil
			})
		},
	} {
		failure := failureOf(t, calm, func(s *Service) {
			idle(s)
			misuse(s)
		})
		if !strings.Contains(failure, "while none of its processes was running") {
			t.Errorf("got: %s", failure)
		}
	}
}
