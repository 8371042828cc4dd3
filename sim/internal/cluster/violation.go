package cluster

import (
	"fmt"

	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/trace"
)

// A Checker names the rule that a run has broken. docs/simulator.md states each rule.
type Checker string

// The checkers. The "live" checker is not among them: only package check raises it, and
// other packages report to it through [Cluster.Stalled] and [Proc.Await].
const (
	Conserved   Checker = "conserved"
	Unique      Checker = "unique"
	Ordered     Checker = "ordered"
	Timely      Checker = "timely"
	Refused     Checker = "refused"
	Modelled    Checker = "modelled"
	Answered    Checker = "answered"
	Prompt      Checker = "prompt"
	ExactlyOnce Checker = "exactly-once"
	AdminModel  Checker = "admin-model"
	SQSModel    Checker = "sqs-model"
	SDKModel    Checker = "sdk-model"
	Durable     Checker = "durable"
	Agreed      Checker = "agreed"
	Shaped      Checker = "shaped"
	Upgraded    Checker = "upgraded"
	Restored    Checker = "restored"
	Sealed      Checker = "sealed"
	Stopped     Checker = "stopped"
	Stored      Checker = "stored"
	Budgeted    Checker = "budgeted"

	Deterministic Checker = "deterministic"
	Panic         Checker = "panic"
	Hang          Checker = "hang"
	Scenario      Checker = "scenario" // A step has not gone as its writer expects.

	// These three are about a service's own code.
	Service   Checker = "service"
	Invariant Checker = "invariant"
	Drained   Checker = "drained"
)

// Violation returns why the run has failed, or nil.
func (c *Cluster) Violation() *trace.Violation { return c.violation }

// Fail ends the run after the present task. The first violation is the one that counts.
func (c *Cluster) Fail(checker Checker, format string, args ...any) {
	if c.violation != nil || c.Over() {
		return
	}
	description := fmt.Sprintf("at %s: ", trace.Seconds(c.Now())) + fmt.Sprintf(format, args...)
	c.violation = &trace.Violation{Checker: string(checker), Event: c.Journal.Count(), Description: description}
}

// Stalled tells the observer that something which must happen has not happened in time.
func (c *Cluster) Stalled(format string, args ...any) {
	c.observer.Stalled(fmt.Sprintf(format, args...))
}

// FailStep fails the run because a step has not gone as its writer expects.
func (c *Cluster) FailStep(s *plan.Step, format string, args ...any) {
	c.Fail(Scenario, "%s: %s", c.Plan.Cite(s), fmt.Sprintf(format, args...))
}

// SkipStep is for a step that finds nothing to act on. That is to be expected of a step with
// a fixed time. Of any other it is the writer's mistake, and fails the run.
func (c *Cluster) SkipStep(s *plan.Step, format string, args ...any) {
	if !s.Timed {
		c.FailStep(s, format, args...)
	}
}
