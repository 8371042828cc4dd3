package cluster

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/frontend/natsapi"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/node"
	"github.com/detq/detq/node/policy"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/transport"
)

// This file decides which NATS messages a process takes, with the policies that a server follows.
// Of the NATS server, only the delivery of a message to its subject is modelled. An external one would choose
// a node for each request. Here the client's connection does, and if that node does not subscribe, nobody seems to.

// lameDuckTime is how long docs/cluster.md says that a stopping node serves the clients that stay.
const lameDuckTime = 2 * time.Second

// An intakeState is how far a process has come with the actions of its stop.
type intakeState struct {
	policy.Intake
	stop policy.StopSequence

	due      []policy.StopAction // They wait for the lame duck to end.
	lameDuck bool
	hungUp   bool
}

func (c *Cluster) onExternalNATS() bool { return c.Plan.Limits.PayloadBytes != 0 }

// MaxPayloadBytes returns the most that the NATS server carries in a message.
func (c *Cluster) MaxPayloadBytes() int {
	return cmp.Or(c.Plan.Limits.PayloadBytes, transport.EmbeddedPayloadBytes)
}

// followStop takes the actions that the node's last step has made due.
func (p *Process) followStop() {
	stage := p.Node.StopStage()
	if stage == node.NotStopping {
		return
	}
	in := &p.intake
	in.due = append(in.due, in.stop.Advance(stage)...)
	p.takeStopActions()
	// A process that was paused may find that the node's patience with its clients has run out.
	if stage == node.Answered && !p.PausedSince(0) && (in.MaySubscribe() || in.hungUp != in.stop.Embedded) {
		p.Host.cluster.Fail(NATSAPI, "%s has answered its last request; it still subscribes: %t, and has hung up: %t",
			p.Host.Name, in.MaySubscribe(), in.hungUp)
	}
}

func (p *Process) takeStopActions() {
	in, c := &p.intake, p.Host.cluster
	for len(in.due) > 0 && !in.lameDuck {
		action := in.due[0]
		in.due = in.due[1:]
		switch stage := p.Node.StopStage(); {
		case action == policy.BeginLameDuck && in.stop.Embedded:
			p.beginLameDuck()
		case action == policy.CloseIntake && stage >= node.HandedOver:
			in.Close()
			p.Give(machine.IntakeClosed{})
		case action == policy.DisconnectClients && stage == node.Answered:
			in.hungUp = true
			for _, e := range p.edgeHost.nats {
				e.Close()
			}
		default:
			c.Fail(NATSAPI, "%s takes action %d of its stop out of turn, at stage %d", p.Host.Name, action, stage)
		}
	}
}

// beginLameDuck keeps the further actions waiting for as long as the policy says. The clients leave at some moment, or stay.
func (p *Process) beginLameDuck() {
	h := p.edgeHost
	duck := policy.LameDuck{Began: h.Now().Now, MembersAlive: p.Node.Status().MembersAlive}
	clientsStay := h.rng.Between(0, plan.Pick(h.rng, 0, 0, 20*time.Millisecond, 2*lameDuckTime))
	var look func()
	look = func() {
		passed := h.Now().Now.Sub(duck.Began)
		sleep := duck.NextSleep(h.Now().Now, passed < clientsStay)
		goesOn := duck.MembersAlive > 1 && passed < min(clientsStay, lameDuckTime)
		if goesOn != (sleep > 0) || sleep > max(lameDuckTime-passed, 0) {
			p.Host.cluster.Fail(NATSAPI, "%s into its stop, with %d members alive and clients that stay for %s, %s waits for another %s",
				passed, duck.MembersAlive, clientsStay, p.Host.Name, sleep)
		}
		p.intake.lameDuck = sleep > 0
		if p.intake.lameDuck {
			h.After(sleep, func() {
				look()
				p.takeStopActions()
			})
		}
	}
	look()
}

// subscription returns which requests the process takes.
func (p *Process) subscription() natsapi.Subscription {
	switch {
	case !p.intake.MaySubscribe():
		return natsapi.NoRequests
	case p.Host.cluster.onExternalNATS():
		return natsapi.SharedSubscription(natsapi.Standing{HasCatalog: p.Node.Catalog() != nil, Active: p.Node.Active(), Serves: p.Node.Serves()})
	default:
		return natsapi.AllRequests
	}
}

// Subscribes reports whether the process takes every request. On an external NATS, only a front end that can serve does.
func (p *Process) Subscribes() bool { return p.subscription() == natsapi.AllRequests }

// hears reports whether the process's subscriptions match a subject.
func (p *Process) hears(subject string) bool {
	if p.captures(subject) {
		return p.Subscribes()
	}
	pattern := p.subscription().Subject(SubjectPrefix)
	prefix, isWildcard := strings.CutSuffix(pattern, ">")
	return subject == pattern || isWildcard && strings.HasPrefix(subject, prefix)
}

// receiveNATS delivers a request whose reply is to go to its exchange.
func (p *Process) receiveNATS(x *exchange, m natsapi.Message) {
	m.Reply = x.inbox
	p.deliverNATS(x, m)
}

func (p *Process) deliverNATS(x *exchange, m natsapi.Message) {
	if !p.hears(m.Subject) {
		x.end(&reply{response: api.Unavailable.Errorf("no node takes requests on this connection")}) // NATS says so at once.
		return
	}
	e := p.natsEdge(x.connection.user())
	if p.subscription() != natsapi.OnlyInit {
		e.receive(m, func(m natsapi.Message) { e.backlog.Receive(m, func() bool { return x.followed }) })
		return
	}
	p.findCluster(func(found *api.ClusterInfo, err error) {
		before := p.OpenRequests()
		e.receive(m, func(m natsapi.Message) { e.edge.ReceiveInit(m, func() (*api.ClusterInfo, error) { return found, err }) })
		submitted := p.OpenRequests() > before
		if submitted != (found == nil && err == nil) || found != nil && !found.Existed {
			e.fail("has looked for a cluster, with the result %+v and the error %v; it has passed the init on to its node: %t",
				found, err, submitted)
		}
	})
}

// findCluster asks for the status of the cluster that already serves the prefix. It calls done with nil and no error if none does.
func (p *Process) findCluster(done func(*api.ClusterInfo, error)) {
	const patience = 500 * time.Millisecond
	c := p.Host.cluster
	subject := natsapi.AdminSubject(SubjectPrefix, api.ClusterStatus)
	i := slices.IndexFunc(c.Hosts, func(h *Host) bool { return h.Process != nil && h.Process.hears(subject) })
	if i < 0 {
		done(nil, nil)
		return
	}
	over := false
	finish := func(response api.Response) {
		if over || !p.Running() {
			return
		}
		over = true
		if info, ok := response.(*api.ClusterInfo); ok {
			done(info, nil)
		} else {
			done(nil, errors.New("somebody subscribes to the subjects, and does not answer"))
		}
	}
	c.Connect(p.Host.Name, c.Hosts[i]).Post(&api.Admin{Action: api.ClusterStatus}, finish)
	c.Clock.After(patience, func() { finish(nil) })
}
