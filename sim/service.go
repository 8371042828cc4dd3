package sim

import (
	"context"
	"time"

	detq "github.com/detq/detq/client"
	"github.com/detq/detq/sim/internal/workload"
)

// A Service is a program's own code in one run. [Test] hands one to the function that describes it.
//
// That code runs on the simulator's clock, one publisher, handler or task at a time. So it must start goroutines only
// with [Service.Go], set deadlines only with [Service.WithTimeout], wait only through the client, [Service.Sleep] and
// [Task.Wait], hold no lock while it waits, and take time and chance only from here. What it keeps in variables
// outlives a crash of its process, as a database would.
type Service struct {
	workload *workload.Service
}

// describeTo adapts a function that describes a service to the type that runs it.
func describeTo(describe func(*Service)) func(*workload.Service) {
	return func(s *workload.Service) { describe(&Service{s}) }
}

// Topic makes a topic before the run starts.
func (s *Service) Topic(name string, settings detq.Settings) {
	s.workload.Declare("topic", []string{name}, settings)
}

// Group makes a group of such a topic.
func (s *Service) Group(topic, name string, settings detq.Settings) {
	s.workload.Declare("group", []string{topic, name}, settings)
}

// ClientOptions adds options, such as [detq.WithHooks], for the client of every publisher and consumer.
// Those that describe a connection or the size of the buffer have no effect here.
func (s *Service) ClientOptions(opts ...detq.Option) {
	s.workload.ClientOptions = append(s.workload.ClientOptions, opts...)
}

// Publisher adds a process in which publish is called a number of times while faults are injected,
// one call after another, with n from 1 on. A shrunk run leaves calls out. An error goes into
// the trace, and fails the test only if it is not one that may pass: see [detq.Retryable].
func (s *Service) Publisher(name string, calls int, publish func(ctx context.Context, c *detq.Client, n int) error) {
	s.workload.AddPublisher(name, calls, publish)
}

// Consumer adds a process whose main function is run, which usually calls [detq.Client.Consume]. The
// consumer fault kills it, or stops it by ending ctx. Whenever it has ended, it is started again.
func (s *Service) Consumer(name string, run func(ctx context.Context, c *detq.Client) error) {
	s.workload.AddConsumer(name, run)
}

// Always adds an invariant that must hold after each call of a publisher or a handler, after each task, and at the end.
func (s *Service) Always(check func() error) { s.workload.Always(check) }

// AtEnd adds an invariant that must hold once the faults have ended and the consumers have emptied their groups.
func (s *Service) AtEnd(check func() error) { s.workload.AtEnd(check) }

// Sleep lets simulated time pass, or less if ctx ends.
func (s *Service) Sleep(ctx context.Context, d time.Duration) { s.workload.Sleep(ctx, d) }

// Go takes the place of the go statement. It runs f beside its caller, which must be a publisher, a consumer, a handler
// or another task. They take turns: one goes on only while all others wait. The task ends with its process.
func (s *Service) Go(f func()) *Task { return &Task{s.workload.Go(f)} }

// A Task is a function that [Service.Go] has started.
type Task struct {
	task *workload.Task
}

// Wait returns nil once the task has returned. It returns an error if ctx ends first, or the task's process does.
func (t *Task) Wait(ctx context.Context) error { return t.task.Wait(ctx) }

// WithTimeout takes the place of [context.WithTimeout]. The context ends after so much simulated time, and
// its deadline goes by [Service.Now]. A context with any other deadline fails the test when it is
// handed to the client, to Sleep, to Wait or to this method.
func (s *Service) WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return s.workload.WithTimeout(parent, d)
}

// Now returns the simulated time.
func (s *Service) Now() time.Time { return s.workload.Now() }

// IntN returns a number from 0 to n-1 that the seed decides.
func (s *Service) IntN(n int) int { return s.workload.IntN(n) }

// Logf puts a line in the trace and in its story.
func (s *Service) Logf(format string, args ...any) { s.workload.Logf(format, args...) }
