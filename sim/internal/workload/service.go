package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	detq "github.com/detq/detq/client"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// A Service is a user's own code in one run. Package sim has its public face, which documents the methods for users.
type Service struct {
	ClientOptions []detq.Option // For the client of each of its processes.

	Outline plan.Service
	Strays  *Strays // To share one between runs, replace it before anything else is called.

	rng       plan.RNG
	scheduled sync.Map // Its keys are the ids of the goroutines that run the service's code for the simulator.
	timeouts  timeouts
	workloads *Workloads // Nil while the run is only being planned.
	programs  []*program
	always    []func() error
	atEnd     []func() error
	consumed  []topicGroup // The groups that the service must empty.
	waits     []*taskWait  // The calls of Task.Wait that have yet to return.
	errs      []error      // What is wrong with the description.
}

type topicGroup struct{ topic, name string }

// DescribeService calls describe with a service that never runs, in order to plan a run or to check the description.
func DescribeService(seed plan.Seed, describe func(*Service)) *Service {
	return newService(seed, nil, describe)
}

func newService(seed plan.Seed, w *Workloads, describe func(*Service)) *Service {
	s := &Service{workloads: w, Strays: NewStrays(), rng: seed.RNG("service")}
	s.adopt()
	describe(s)
	return s
}

// Declare adds a topic or a group, as a line with that verb would.
func (s *Service) Declare(verb string, words []string, settings detq.Settings) {
	if !s.admits() {
		return
	}
	if err := s.Outline.Declare(verb, words, settings); err != nil {
		s.errs = append(s.errs, err)
	}
}

// AddPublisher adds a process that the schedule calls a number of times.
func (s *Service) AddPublisher(name string, calls int, publish func(context.Context, *detq.Client, int) error) {
	const maxCalls = 10_000
	if !s.admits() {
		return
	}
	s.add(&program{name: name, call: publish}, calls)
	if calls < 1 || calls > maxCalls {
		s.errs = append(s.errs, fmt.Errorf("publisher %s has %d calls; give 1 to %d", name, calls, maxCalls))
	}
}

// AddConsumer adds a process that runs by itself, and is started again whenever it has ended.
func (s *Service) AddConsumer(name string, run func(context.Context, *detq.Client) error) {
	if s.admits() {
		s.add(&program{name: name, main: run}, 0)
	}
}

func (s *Service) add(prog *program, calls int) {
	if err := api.CheckName("process", prog.name); err != nil {
		s.errs = append(s.errs, err)
	} else if s.program(prog.name) != nil {
		s.errs = append(s.errs, fmt.Errorf("two processes are named %s; give each its own name", prog.name))
	}
	s.programs = append(s.programs, prog)
	s.Outline.Programs = append(s.Outline.Programs, plan.Program{Name: prog.name, Calls: calls, Consumer: prog.main != nil})
}

func (s *Service) program(name string) *program {
	if i := slices.IndexFunc(s.programs, func(prog *program) bool { return prog.name == name }); i >= 0 {
		return s.programs[i]
	}
	return nil
}

// Always adds an invariant that must hold after each call of a publisher or a handler, and at the end.
func (s *Service) Always(invariant func() error) {
	if s.admits() {
		s.always = append(s.always, invariant)
	}
}

// AtEnd adds an invariant that must hold at the end.
func (s *Service) AtEnd(invariant func() error) {
	if s.admits() {
		s.atEnd = append(s.atEnd, invariant)
	}
}

// Check says what is wrong with the description.
func (s *Service) Check() error {
	if len(s.errs) > 0 {
		return errors.Join(s.errs...)
	}
	if err := s.Outline.Check(); err != nil {
		return err
	}
	if len(s.always)+len(s.atEnd) == 0 {
		return errors.New("it has no invariant, so no run could fail; add one with Always or AtEnd")
	}
	return nil
}

// Sleep lets simulated time pass for the running publisher or handler, or less if ctx ends.
func (s *Service) Sleep(ctx context.Context, d time.Duration) {
	if inst := s.enter(ctx); inst != nil {
		inst.Sleep(ctx, d)
	}
}

// IntN returns a number from 0 to n-1 that the seed decides.
func (s *Service) IntN(n int) int {
	if !s.admits() {
		return 0
	}
	return s.rng.IntN(n)
}

// Now returns the true simulated time.
func (s *Service) Now() time.Time {
	if !s.admits() || s.workloads == nil {
		return cluster.WallStart.Time()
	}
	return s.workloads.Clients.cluster.TrueTime().Time()
}

// Logf puts a line in the journal, under the name of the running process.
func (s *Service) Logf(format string, args ...any) {
	if !s.admits() || s.workloads == nil || s.workloads.Clients.cluster.Over() {
		return
	}
	c := s.workloads.Clients.cluster
	name := "service"
	if running := s.workloads.running(); running != nil {
		name = running.Name
	}
	c.Journal.Notef(name, format, args...)
}

// callPublisher carries out a call step.
func (w *Workloads) callPublisher(p *cluster.Proc, s *plan.Step) {
	var prog *program
	if w.Service != nil {
		prog = w.Service.program(s.Word(0))
	}
	if prog == nil || prog.call == nil {
		p.FailStep(s, "there is no such publisher; this step needs the Go test that has it")
		return
	}
	n, _ := strconv.Atoi(s.Word(1))
	prog.client.CountOperations(p, 1)
	p.Journal.Notef(prog.name, "is called with %d", n)
	prog.instance.runIn(p, func() {
		err := prog.call(prog.instance.ctx, prog.instance.api, n)
		if detq.Retryable(err) {
			p.Journal.Notef(prog.name, "fails: %v", err)
		} else if err != nil {
			p.Fail(cluster.Service, "call %d of %s has failed with an error that will not pass: %v", n, prog.name, err)
		}
		w.Service.checkAlways()
	})
}

// consumes notes a group that the service must empty. The service may be nil, as it is for a scenario's worker.
func (s *Service) consumes(topic, group string) {
	if s != nil && !slices.Contains(s.consumed, topicGroup{topic, group}) {
		s.consumed = append(s.consumed, topicGroup{topic, group})
	}
}

// checkAlways checks the invariants that must always hold. The service may be nil.
func (s *Service) checkAlways() {
	if s != nil {
		s.require(s.always)
	}
}

func (s *Service) require(invariants []func() error) {
	for _, invariant := range invariants {
		if err := invariant(); err != nil {
			s.workloads.Clients.cluster.Fail(cluster.Invariant, "%v", err)
		}
	}
}
