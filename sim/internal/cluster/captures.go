package cluster

import (
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/frontend/natsapi"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/subjects"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/plan"
)

// A server subscribes to the subjects that topics capture in the background, while its node goes on.
// Here that takes a random time, so a node that confirms a change without waiting for it is caught.

// capturing is how far a process has followed its node's captures.
type capturing struct {
	requested *machine.Captures // The latest that the node has asked for.
	applied   *machine.Captures // Those that the process subscribes to.
	table     *natsapi.Captures // What its edges make of them.
}

// beginCapturing subscribes to the subjects that the node has recovered, as a server does before the first step.
func (p *Process) beginCapturing() {
	p.capturing.requested = p.Node.Captures()
	p.applyCaptures()
}

// followCaptures begins to change the subscriptions, if the node's last step calls for that.
func (p *Process) followCaptures() {
	wanted := p.Node.Captures()
	if wanted == p.capturing.requested {
		return
	}
	p.capturing.requested = wanted
	longest := plan.Pick(p.edgeHost.rng, time.Millisecond, 300*time.Millisecond)
	p.edgeHost.After(p.edgeHost.rng.Between(0, longest), p.applyCaptures)
}

func (p *Process) applyCaptures() {
	c := &p.capturing
	c.applied = c.requested
	c.table = natsapi.NewCaptures(SubjectPrefix, c.applied)
	for _, e := range p.edgeHost.nats {
		e.edge.SetCaptures(c.table)
	}
	if c.applied != nil {
		p.Give(machine.Subscribed{Revision: c.applied.Revision})
	}
}

// captures reports whether a subject matches any of the patterns that the process's edges want subscribed.
func (p *Process) captures(subject string) bool {
	return slices.ContainsFunc(p.capturing.table.Patterns(), func(pattern string) bool { return subjects.Matches(pattern, subject) })
}

// withoutReplyHeader requires that a reply has the header Detq-Reply exactly if docs/subjects.md says so. It returns the other headers.
func (e *natsEdge) withoutReplyHeader(subject string, header []wire.Header) []wire.Header {
	others := slices.DeleteFunc(slices.Clone(header), func(h wire.Header) bool { return h.Name == "Detq-Reply" })
	isMarked := len(others) < len(header)
	if mustBe := e.process.Host.cluster.onExternalNATS() && !strings.HasPrefix(subject, "_"); isMarked != mustBe {
		e.fail("has marked a reply to %.40q as one: %t", subject, isMarked)
	}
	return others
}
