// Package founding starts clusters in ways that go wrong at first, and requires that the nodes say so and never form two clusters.
//
// Each story plays on a small cluster of its own, beside the run's, since a run's checkers know only one cluster.
// Start at [Workload.Perform].
package founding

import (
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/check"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/fault"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload"
)

// Checker is the name of this package's checker.
const Checker cluster.Checker = "founded"

// Workload is that of the step "found".
type Workload struct {
	// NewRun returns a cluster of its own for a plan.
	NewRun func(*plan.Plan) Run
}

// A Run is a cluster for a story, which must tell the checkers of the disks that it swaps.
type Run struct {
	check.SideRun
	Checkers *check.Checkers
	Faults   *fault.Injector
}

// A story is the founding of one cluster.
type story struct {
	*cluster.Proc
	Workload
	client   *workload.Client
	checkers *check.Checkers
	faults   *fault.Injector
}

// stories has each story with the number of its nodes, by the word of its step.
var stories = map[string]struct {
	nodes int
	play  func(*story)
}{
	"late-names": {3, (*story).resolveLate},
	"no-manager": {2, (*story).lackManager},
	"stranger":   {2, (*story).meetStranger},
	"lone-nodes": {2, (*story).joinLoneNodes},
	"half-init":  {3, (*story).interruptInit},
	"twins":      {2, (*story).meetTwins},
}

// Perform plays the story that a step names. That takes none of the run's own time.
func (w Workload) Perform(p *cluster.Proc, c *workload.Client, s *plan.Step) {
	told := stories[s.Word(0)]
	side := w.NewRun(smallPlan(c.RNG, told.nodes))
	side.Cluster.ContinueAt(time.Minute)
	v := side.Play(func(p *cluster.Proc) {
		told.play(&story{Proc: p, Workload: w, client: side.Clients.New("founder"), checkers: side.Checkers, faults: side.Faults})
	})
	if v != nil {
		p.Fail(Checker, "in the story %s, the %s checker objects %s", s.Word(0), v.Checker, v.Description)
	}
}

// Finish has nothing left to check.
func (Workload) Finish(*cluster.Proc, *workload.Client) {}

func smallPlan(rng plan.RNG, nodes int) *plan.Plan {
	p := plan.Default(plan.Seed(rng.Uint64()), nodes)
	p.Limits.WALBytes = 8 << 10
	p.Limits.RequestTimeout = time.Second // A refused init is answered only when this is up.
	return p
}

func (s *story) awaitBoot() {
	s.Sleep(150 * time.Millisecond) // Every host boots within 100 ms.
}

func (s *story) ask(h *cluster.Host, action api.Action) api.Response {
	s.client.Pinned = h
	s.client.Conn = nil
	return s.client.Send(s.Proc, &api.Admin{Action: action})
}

// requireRefusal requires that a host refuses an action with an error that names some things, is not ready, and is no member.
func (s *story) requireRefusal(h *cluster.Host, action api.Action, want api.Kind, names ...string) {
	response := s.ask(h, action)
	err, failed := response.(*api.Error)
	if !failed || err.Name != want {
		s.Abort(Checker, "%s must answer %s with %s, and says: %s", h.Name, action, want, cluster.DescribeResponse(response))
	}
	for _, name := range names {
		if !strings.Contains(err.Description, name) {
			s.Abort(Checker, "%s refuses %s without naming %s: %s", h.Name, action, name, err.Description)
		}
	}
	if n := h.Process.Node; n.Status().NotReady == "" || n.Serves() || n.Catalog() != nil {
		s.Abort(Checker, "%s refuses %s, and yet is ready or a member", h.Name, action)
	}
}

// requireCluster requires that an init succeeds, and that all hosts soon are ready members of one cluster.
func (s *story) requireCluster(via *cluster.Host, existed bool) {
	response := s.ask(via, api.ClusterInit)
	if info, ok := response.(*api.ClusterInfo); !ok || info.Existed != existed {
		s.Abort(Checker, "%s must answer an init with a cluster that existed: %t, and says: %s", via.Name, existed, api.MustMarshal(response))
	}
	united := func() bool {
		for _, h := range s.Hosts {
			if h.Process == nil || h.Process.Node.Cluster() != via.Process.Node.Cluster() || h.Process.Node.Status().Members != len(s.Hosts) {
				return false
			}
		}
		return s.checkers.Healthy()
	}
	if !s.Within(3*time.Second, 50*time.Millisecond, united) {
		s.Abort(Checker, "after an init the nodes are not one ready cluster: %s", s.checkers.WhyUnhealthy())
	}
	for _, member := range s.Catalog.Members {
		if member.Address != member.Name {
			s.Abort(Checker, "%s is a member with the address %q", member.Name, member.Address)
		}
	}
}

// resolveLate has --join name one service for all nodes, whose addresses resolve only one after another.
func (s *story) resolveLate() {
	const service = "peers"
	resolve := func(h *cluster.Host, self string, addresses ...string) {
		entry := machine.JoinEntry{Address: service, Shared: addresses}
		h.Process.Give(machine.ResolvedJoin{Self: self, Guessed: self == "", Join: []machine.JoinEntry{entry}})
	}
	first, last := s.Hosts[0], s.Hosts[2]
	start := last.PowerCut()
	s.awaitBoot()
	all := cluster.Names(s.Hosts)
	resolve(first, "")
	s.requireRefusal(first, api.ClusterStatus, api.NoCluster, "--advertise")
	s.requireRefusal(first, api.ClusterInit, api.Unavailable, "--advertise")
	for _, h := range s.Except(last) {
		resolve(h, h.Name, all...)
	}
	s.requireRefusal(first, api.ClusterStatus, api.NoCluster, "cluster init")
	s.requireRefusal(first, api.ClusterInit, api.Unavailable, last.Name+" did not answer")
	start()
	s.awaitBoot()
	resolve(last, last.Name, all...)
	s.requireCluster(plan.Pick(s.client.RNG, s.Hosts...), false)
	resolve(first, "") // A name that fails to resolve for a moment must not change a member's address.
	s.Sleep(700 * time.Millisecond)
	s.requireCluster(plan.Pick(s.client.RNG, s.Hosts...), true)
}

// lackManager starts nodes of which none may run the node manager, and then gives one that role.
func (s *story) lackManager() {
	for _, h := range s.Hosts {
		h.Roles = wire.FrontendRole | wire.BrokerRole
	}
	s.awaitBoot()
	first := s.Hosts[0]
	s.requireRefusal(first, api.ClusterInit, api.InitRefused, "manager")
	first.Roles |= wire.ManagerRole
	stopping := first.Process
	start := first.ShutDown()
	if !s.Within(time.Second, 50*time.Millisecond, func() bool { return !stopping.Running() }) {
		s.Abort(Checker, "%s is in no cluster, and does not stop when it is asked to", first.Name)
	}
	start()
	s.Sleep(300 * time.Millisecond)
	s.requireCluster(first, false)
}

// joinLoneNodes lists two nodes in one --join that have each been a cluster. Neither may serve until one is emptied.
func (s *story) joinLoneNodes() {
	kept, emptied := s.Hosts[0], s.Hosts[1]
	for _, h := range []*cluster.Host{emptied, kept} {
		s.runAlone(h)
		h.Member = 1
		s.checkers.ExpectMemberOn(1, h) // The checkers follow the cluster of the last such host.
	}
	s.Sleep(3500 * time.Millisecond) // By then a former lone node would serve, if it had heard from nobody.
	s.requireRefusal(kept, api.ClusterStatus, api.Unavailable, "cluster of one", emptied.Name)
	s.requireRefusal(emptied, api.ClusterInit, api.Unavailable, "cluster of one", kept.Name)
	s.requireLoggedOnce(kept, "held_back")
	id := kept.Process.Node.Cluster()
	if id == 0 || id == emptied.Process.Node.Cluster() {
		s.Abort(Checker, "two former lone nodes give their clusters as %d and %d", id, emptied.Process.Node.Cluster())
	}
	start := emptied.PowerCut()
	s.Sleep(2 * time.Second) // The silence must count from the last hello of the other cluster, and not from the start.
	s.requireRefusal(kept, api.ClusterStatus, api.Unavailable, "cluster of one", "to answer as empty: "+emptied.Name)
	emptied.ReplaceDisk()
	start()
	s.Within(5*time.Second, 50*time.Millisecond, func() bool { return kept.Process.Self != 0 })
	s.requireCluster(emptied, true)
	s.requireLoggedOnce(kept, "held_back")
	if s.Catalog.Cluster != id {
		s.Abort(Checker, "the cluster of %s was %d, and is %d now that another node has joined", kept.Name, id, s.Catalog.Cluster)
	}
}

// meetStranger starts a former lone node with the members of another cluster in its --join. They refuse it, and serve on.
func (s *story) meetStranger() {
	s.awaitBoot()
	members := s.Hosts
	s.requireCluster(members[0], false)
	stranger := s.AddHost(0)
	s.runAlone(stranger)
	s.Sleep(time.Second)
	s.requireRefusal(stranger, api.ClusterStatus, api.Unavailable, "not of its cluster", members[0].Name, members[1].Name)
	for _, h := range members {
		s.requireLoggedOnce(h, "foreign_node")
		if status := h.Process.Node.Status(); status.NotReady != "" || status.Members != len(members) {
			s.Abort(Checker, "with a stranger in sight, %s has %d members; %s", h.Name, status.Members, status.NotReady)
		}
	}
	s.sendStrayFrames(members[0])
	start := stranger.PowerCut()
	stranger.ReplaceDisk()
	start()
	s.awaitBoot()
	s.requireCluster(stranger, true)
	s.requireLoggedOnce(stranger, "joining")
}

// sendStrayFrames requires that a member counts the frames that are cut short or of another cluster, and logs only the first.
func (s *story) sendStrayFrames(h *cluster.Host) {
	foreign := peer.StartFrame(nil, wire.LatestVersion, s.Catalog.Cluster+2, h.Member+1, h.Member)
	foreign = peer.AppendPacket(foreign, &peer.CatalogPull{})
	h.Process.Frame(foreign)
	h.Process.Frame(foreign[:2])
	s.Sleep(time.Millisecond)
	s.requireLoggedOnce(h, "frame_rejected")
	if rejected := h.Process.Node.Status().Counters.FramesRejected; rejected != 2 {
		s.Abort(Checker, "%s has been sent 2 stray frames, and counts %d", h.Name, rejected)
	}
}

func (s *story) requireLoggedOnce(h *cluster.Host, event string) {
	if lines := s.checkers.Monitor.Lines(h.Process, event); lines != 1 {
		s.Abort(Checker, "%s has logged %s %d times, and not once", h.Name, event, lines)
	}
}

// runAlone gives a host the disk of a node that has run without --join.
func (s *story) runAlone(h *cluster.Host) {
	alone := s.NewRun(smallPlan(s.client.RNG, 1))
	lone := alone.Cluster.Hosts[0]
	lone.Name = h.Name
	v := alone.Play(func(p *cluster.Proc) { alone.Clients.New("owner").MustSend(p, &api.Admin{Action: api.ClusterInit}) })
	if v != nil {
		s.Abort(Checker, "a lone node does not start: %s", v.Description)
	}
	h.Disk = lone.Disk
}
