package node

import (
	"fmt"
	"time"

	"github.com/detq/detq/frontend"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// Step takes all that has happened since the last step, and returns what the driver must do.
// The more inputs a step has, the larger its batches. The effects are valid until the next step.
func (n *Node) Step(now machine.Time, inputs []machine.Input) *machine.Effects {
	env := n.env
	env.Time = now
	if n.stepped {
		n.resetEffects()
	}
	n.stepped = true
	if n.isMember() {
		n.frontend.BeginStep()
	}
	for _, in := range inputs {
		if env.Out.Fatal == nil {
			n.handleInput(in)
		}
	}
	n.bootstrapper.Flush()
	n.startRoles()
	if now.Now >= n.nextTick {
		n.nextTick = now.Now.Add(machine.TickInterval)
		n.tick()
	}
	n.flushRoles()
	n.holdSubjectChanges()
	n.store.Flush()
	if env.Out.Fatal != nil {
		// The step's frames and replies may rest on a write that has failed, so none of them may leave.
		return &machine.Effects{Fatal: env.Out.Fatal}
	}
	env.Out.WakeAt = n.nextTick
	if n.store.TakingImages() {
		env.Out.WakeAt = min(n.nextTick, now.Now.Add(time.Millisecond))
	}
	env.Out.Stopped = n.lifecycle.phase == stopped
	env.Out.PaceCheckpoint = !n.stopping() && n.store.ShouldPace()
	return &env.Out
}

// resetEffects forgets the effects of the last step, except for a fatal error.
func (n *Node) resetEffects() {
	last := &n.env.Out
	n.env.Out = machine.Effects{
		Sends:    reuse(last.Sends),
		Jobs:     reuse(last.Jobs),
		Replies:  reuse(last.Replies),
		LogLines: reuse(last.LogLines),
		Probes:   reuse(last.Probes),
		Fatal:    last.Fatal,
	}
}

// reuse empties a slice and keeps its capacity. What its items pointed to can then be freed.
func reuse[T any](s []T) []T {
	clear(s)
	return s[:0]
}

func (n *Node) handleInput(in machine.Input) {
	switch in := in.(type) {
	case machine.Frame:
		n.receive(in)
	case machine.JobDone:
		n.finishJob(in)
	case machine.Request:
		n.handleRequest(in)
	case machine.PeerLost:
		if n.isMember() {
			n.heartbeats.Lost(n.Catalog().MemberByName(in.Name).ID)
		}
	case machine.ProbeResult:
		n.frontend.ProbeResult(in)
	case machine.ReplyBacklog:
		if n.isMember() {
			n.frontend.SetReplyBacklog(in.Bytes)
		}
	case machine.Subscribed:
		n.capturing.subscribed = in
	case machine.Reload:
		n.reload(in)
	case machine.ResolvedJoin:
		n.self.Address = in.Self
		n.bootstrapper.SetResolvedJoin(in)
	case machine.Stop:
		n.beginStop()
	case machine.IntakeClosed:
		n.endLingering()
	default:
		panic(fmt.Sprintf("node: unknown input %T", in))
	}
}

func (n *Node) finishJob(done machine.JobDone) {
	computation, isComputation := done.Job.(*machine.Computation)
	if !isComputation {
		n.store.Step(done)
		return
	}
	computation.Finish()
	if n.isMember() {
		n.followCatalog() // It may have decoded a new one.
	}
}

// handleRequest checks a client's grants, and passes its request on.
func (n *Node) handleRequest(r machine.Request) {
	grants := n.users.Of(r.User)
	refusal := frontend.Permit(grants, r.Request)
	switch {
	case refusal != nil:
		n.env.Reply(r.Caller, refusal)
	case !n.isMember():
		n.bootstrapper.Request(r)
	case n.self.Roles.Has(wire.FrontendRole) || isAboutCluster(r.Request):
		n.serve(r, grants)
	default:
		n.env.Reply(r.Caller, api.Unavailable.Errorf(
			"node %s does not have the role frontend; connect to one that has, as listed by: detq cluster status", n.Name()))
	}
}

// isAboutCluster reports whether a request is one that every member serves, whatever its roles.
func isAboutCluster(request api.Request) bool {
	if admin, ok := request.(*api.Admin); ok {
		return admin != nil && admin.Action.OnCluster()
	}
	_, overview := request.(*api.GetOverview)
	return overview
}

func (n *Node) reload(in machine.Reload) {
	n.users = in.Users
	n.keys = in.Keys
	n.self.Key = in.Keys.Wanted()
	if n.isMember() {
		n.responder.SetKey(n.self.Key)
		n.frontend.SetKeys(in.Keys)
		n.frontend.Regrant(in.Users)
	}
}

// tick lets every part of the node look at its timers.
func (n *Node) tick() {
	n.store.Tick()
	if n.isMember() && n.env.Out.Fatal == nil {
		n.heartbeats.Tick()
		n.discardQuarantine()
		n.followDiskStall()
		n.raiseFormat()
		n.spreadHeartbeatNews()
		n.host.Tick()
		n.catalogs.Tick()
		n.responder.Tick()
		if n.manager != nil {
			n.manager.Tick()
		} else {
			n.followManager() // A new replica may be waiting for the store to delete the files of an earlier one.
		}
		n.broker.Tick()
		n.frontend.Tick()
	}
	n.tickLifecycle()
}

// flushRoles lets the roles act on each other until none has more to do, and then sends the step's frames.
// A request whose leader is on this node thus reaches the log within the step in which it came.
func (n *Node) flushRoles() {
	if !n.isMember() {
		return
	}
	busy := true
	for busy && n.env.Out.Fatal == nil {
		n.followVersion()
		hadNews := n.spreadHeartbeatNews()
		frontendBusy := n.frontend.Flush()
		hadPackets := n.routePackets()
		brokerBusy := n.broker.Flush()
		replicasBusy := n.host.Flush()
		busy = hadNews || frontendBusy || hadPackets || brokerBusy || replicasBusy || len(n.env.Mail) > 0
	}
	// Heartbeats come last, so that they say where the step has left the node.
	if n.capturing.isSubscribed() { // Peers conclude from the revision in a heartbeat that its subjects are captured here.
		n.catalogs.Flush()
	}
	n.heartbeats.SetDiskPressure(n.store.DiskPressure())
	n.heartbeats.Flush()
	n.routePackets()
	n.packer.flush(n.env)
}

// spreadHeartbeatNews tells the roles which nodes and leaders have changed. It reports whether any have.
func (n *Node) spreadHeartbeatNews() bool {
	news := n.heartbeats.TakeNews()
	if len(news.Nodes)+len(news.Shards) == 0 {
		return false
	}
	n.host.React(news)
	if n.manager != nil {
		n.manager.React(news)
	}
	n.frontend.React(news)
	return true
}
