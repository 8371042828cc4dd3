package founding

import (
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/sim/internal/cluster"
)

// helloExpiry is how long a hello counts as its sender's answer.
const helloExpiry = time.Second

// interruptInit has a node go down before an init, lose its disk amid the next, and at last join a cluster that cannot let it in.
func (s *story) interruptInit() {
	first, second, last := s.Hosts[0], s.Hosts[1], s.Hosts[2]
	s.Sleep(300 * time.Millisecond) // By then every node has heard the others.
	start := last.PowerCut()
	s.Sleep(helloExpiry + 100*time.Millisecond)
	s.requireRefusal(first, api.ClusterInit, api.Unavailable, fmt.Sprintf("%s did not answer (heard from: [%q])", last.Name, second.Name))
	s.floodWithInits(first)
	start()
	s.Sleep(300 * time.Millisecond)

	// The last node's hello still counts, so the first proposes a membership with a disk that is gone.
	start = last.PowerCut()
	s.requireRefusal(first, api.ClusterInit, api.OutcomeUnknown, "waits for "+last.Name+";")
	if s.Journal.Reached(mark.MembershipAccepted) != 1 {
		s.Abort(Checker, "%s has not accepted the membership that %s has proposed", second.Name, first.Name)
	}
	last.ReplaceDisk()
	start()
	s.Sleep(300 * time.Millisecond)
	s.requireRefusal(last, api.ClusterInit, api.InitRefused, "has accepted a cluster init with other members")

	for _, h := range []*cluster.Host{first, second} {
		start = h.PowerCut()
		h.ReplaceDisk()
		start()
	}
	s.Sleep(300 * time.Millisecond)
	s.requireCluster(last, false)
	s.joinWithoutMajority(first)
}

// floodWithInits requires that a node answers each of very many inits once, and lets only some wait.
func (s *story) floodWithInits(h *cluster.Host) {
	const mostWaiting, more = 64, 3
	outcomes := map[string]int{}
	for range mostWaiting + more {
		s.Connect(s.client.Name, h).Post(&api.Admin{Action: api.ClusterInit}, func(r api.Response) { outcomes[cluster.OutcomeName(r)]++ })
	}
	s.Sleep(s.Plan.Limits.RequestTimeout + 100*time.Millisecond)
	if outcomes[string(api.Unavailable)] != mostWaiting || outcomes[string(api.TooManyRequests)] != more {
		s.Abort(Checker, "%s must let %d inits wait, and refuse %d more at once; it has answered: %v", h.Name, mostWaiting, more, outcomes)
	}
}

// joinWithoutMajority starts a further node while only one member runs. An init there must describe what it has found, and found nothing.
func (s *story) joinWithoutMajority(member *cluster.Host) {
	var starts []func()
	for _, h := range s.Except(member) {
		starts = append(starts, h.Crash())
	}
	newcomer := s.AddHost(0)
	s.Sleep(300 * time.Millisecond)
	s.requireRefusal(newcomer, api.ClusterStatus, api.NoCluster, "waits to be let in")
	began := s.Now()
	response := s.ask(newcomer, api.ClusterInit)
	info, ok := response.(*api.ClusterInfo)
	isMember := func(node api.NodeInfo) bool { return node.Name == member.Name }
	found := ok && info.Existed && info.ID == fmt.Sprintf("%016x", uint64(s.Catalog.Cluster)) && slices.ContainsFunc(info.Nodes, isMember)
	if took, half := s.Now()-began, s.Plan.Limits.RequestTimeout/2; !found || took < half || took > half+100*time.Millisecond {
		s.Abort(Checker, "%s must answer an init after %s with the cluster of %s, and says after %s: %s",
			newcomer.Name, half, member.Name, took, api.MustMarshal(response))
	}
	cluster.All(starts...)()
	s.Within(5*time.Second, 50*time.Millisecond, func() bool { return newcomer.Process.Self != 0 })
	s.requireCluster(newcomer, true)
}
