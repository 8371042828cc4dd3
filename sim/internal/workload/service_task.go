package workload

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// A Task is a function of a service that runs beside the rest of its process.
type Task struct {
	service *Service
	process *instance // Nil if the task was refused.
	done    bool
}

// Go starts a task in the running process. The task gets its first turn when the caller waits.
func (s *Service) Go(f func()) *Task {
	t := &Task{service: s, process: s.enter(context.Background())}
	if t.process == nil {
		return t
	}
	t.process.tasks++
	t.process.spawn(func() {
		f()
		t.done = true
		t.process.tasks--
		s.checkAlways()
	})
	return t
}

// Wait returns nil once the task has returned, or an error if ctx or the task's process ends first.
func (t *Task) Wait(ctx context.Context) error {
	waiter := t.service.enter(ctx)
	if waiter == nil || t.process == nil {
		return refusedCall()
	}
	s := t.service
	wait := &taskWait{waiter, describeCall()}
	s.waits = append(s.waits, wait)
	waiter.await(func() bool { return t.done || t.process.dead || ctx.Err() != nil })
	s.waits = slices.DeleteFunc(s.waits, func(other *taskWait) bool { return other == wait })
	switch {
	case t.done:
		return nil
	case t.process.dead:
		return fmt.Errorf("the task will not return, because its process %s has ended", t.process.Name)
	default:
		return ctx.Err()
	}
}

// A taskWait is a call of [Task.Wait].
type taskWait struct {
	process *instance
	call    string
}

// DescribeWaits says where living processes wait for tasks, which may explain why they do not end. The service may be nil.
func (s *Service) DescribeWaits() string {
	if s == nil {
		return ""
	}
	var texts []string
	for _, wait := range s.waits {
		if !wait.process.dead {
			texts = append(texts, fmt.Sprintf("%s has %s, and still waits", wait.process.Name, wait.call))
		}
	}
	return strings.Join(slices.Compact(texts), "; ")
}

// hasTasks reports whether a task of any living process has yet to return.
func (s *Service) hasTasks() bool {
	return slices.ContainsFunc(s.programs, func(prog *program) bool { return prog.instance.tasks > 0 && !prog.instance.dead })
}

// wake lets all of the service's code go on that no longer has to wait. That code can end a context
// without the simulator's hearing of it, so wake is called whenever it gives up its turn. The service may be nil.
func (s *Service) wake() {
	if s == nil {
		return
	}
	s.timeouts.followParents()
	for _, prog := range s.programs {
		if inst := prog.instance; !inst.dead && slices.ContainsFunc(inst.waiters, func(w waiter) bool { return w.ready() }) {
			inst.cluster.Clock.After(0, inst.poll)
		}
	}
}
