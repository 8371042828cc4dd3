package oversight

import (
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/inspect"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/monitor"
	"github.com/detq/detq/sim/internal/plan"
)

// A loss is that of three nodes of five. Of the two survivors, one has missed the last messages.
type loss struct {
	*rehearsal
	behind, ahead *cluster.Host
	lost          []*cluster.Host
	singles       []catalog.Assignment // Of the topic whose partitions have one replica each.
}

// So many messages of the rehearsal's topic are on both survivors, and so many more on only one.
const earlyMessages, lateMessages = 2, 3

func (r *rehearsal) newLoss() *loss {
	return &loss{rehearsal: r, behind: plan.Pick(r.client.RNG, r.Hosts...)}
}

// recoverCluster rehearses an unclean recovery in which the node manager has lost its majority too. It must go on from the newest catalog.
func (r *rehearsal) recoverCluster() {
	l := r.newLoss()
	l.leaveOneBehind()
	r.create("last", 1, 4)
	l.loseNodes()
	r.expectRefusal("a recovery while a survivor is down", r.ask(l.ahead, l.request()), api.ChangeRefused, l.behind.Name)
	l.accept()
	l.expectRecovered(1)
	r.expectStored("last", 0)
}

// recoverPartitions rehearses an unclean recovery in which the node manager survives.
// The survivor with the longest log goes down as the recovery begins, and must be waited for.
func (r *rehearsal) recoverPartitions() {
	l := r.newLoss()
	for _, h := range r.Except(l.behind) {
		h.Roles = wire.FrontendRole | wire.BrokerRole
	}
	l.leaveOneBehind()
	l.loseNodes()
	l.accept()
	start := l.ahead.Crash()
	r.Sleep(2 * soon)
	start()
	l.expectRecovered(0)
}

func (l *loss) leaveOneBehind() {
	l.found()
	l.create(l.topic, 1, len(l.Hosts))
	l.create("singles", len(l.Hosts), 1) // Each node has one partition.
	l.singles = l.Catalog.Topic("singles").Placement
	for partition := range l.singles {
		l.publish("singles", partition, 1)
	}
	l.publish(l.topic, 0, earlyMessages)
	l.crash(l.behind)
	l.publish(l.topic, 0, lateMessages)
}

// loseNodes spares only one of the nodes that run. That is no leader, which would bring the other survivor up to date.
func (l *loss) loseNodes() {
	l.ahead = plan.Pick(l.client.RNG, l.Except(l.behind, l.Leaders[l.firstShard()], l.Leaders[wire.ManagerShard])...)
	l.lost = l.Except(l.behind, l.ahead)
	l.Sleep(atOnce) // By then every replica that runs has all entries.
	l.crash(l.lost...)
}

func (l *loss) request() *api.Admin {
	return &api.Admin{Action: api.ClusterRecover, Lost: slices.Sorted(slices.Values(cluster.Names(l.lost))), AcceptLoss: true}
}

// accept starts the survivor that is behind, and gives the lost nodes up. It requires that the stopped shards are reported.
func (l *loss) accept() {
	l.Faults.Heal([]*cluster.Host{l.behind})
	l.require(time.Second, l.behind.Name+" is back", func() bool { return monitor.Up(l.behind) && l.statusOf(l.behind).Live })
	l.require(4*time.Second, "the leaders without a majority have stepped down", func() bool { return !l.leadsWithoutMajority(l.ahead) })
	l.Sleep(soon)
	stopped, _ := l.outages()
	l.expect("the shards without a majority", l.status().Stopped, stopped)
	l.Excuses.LossAccepted = true
	l.Excuses.SingleVoter = true
	req := l.request()
	response := l.ask(l.anyHost(anyRole), req)
	l.expectOutcome("the recovery", response, done)
	l.expect("the recovery's report", response, &api.Recovery{Lost: req.Lost, Affected: len(stopped), Shards: stopped, Accepted: true})
}

// expectRecovered requires that the survivors soon are a sound cluster with all that either had, and that it refuses a lost node.
func (l *loss) expectRecovered(rescues int) {
	l.require(3*time.Second, "the survivors are a cluster of their own",
		func() bool {
			return len(l.Catalog.Members) == 2 && len(l.moves()) == 0 && monitor.Up(l.ahead) && l.allReady()
		})
	info := l.status()
	l.expect("the shards that are stopped or degraded after the recovery", len(info.Stopped)+info.Degraded, 0)
	logged := l.Monitor.Lines(l.ahead.Process, "manager_rescued") + l.Monitor.Lines(l.behind.Process, "manager_rescued")
	l.expect("how often the node manager has been started anew", logged, rescues)

	l.Reachable = []*cluster.Host{l.behind, l.ahead}
	l.expectStored(l.topic, earlyMessages+lateMessages)
	for partition, assignment := range l.singles {
		got := l.mustSend(&api.Read{Topic: "singles", Partition: partition}).(*api.Messages)
		survived := assignment.On(l.ahead.Member) != 0 || assignment.On(l.behind.Member) != 0
		l.expect("whether a partition with one replica has its message", len(got.Messages) == 1, survived)
	}
	l.publish(l.topic, 0, 1)

	returning := l.lost[0]
	returning.Removable = true
	l.Faults.Heal([]*cluster.Host{returning})
	l.require(3*time.Second, "a lost node that has been started again has stopped", func() bool { return returning.Retired })
	l.expectStored(l.topic, earlyMessages+lateMessages+1)
}

func (r *rehearsal) leadsWithoutMajority(h *cluster.Host) bool {
	return slices.ContainsFunc(h.Process.Node.Replicas(), func(replica inspect.Replica) bool {
		return replica.Role == "leader" && !r.Monitor.MajorityUp(replica.Configuration.Voters)
	})
}

// expectRefusal requires an error whose description has some words, such as the name of a node.
func (r *rehearsal) expectRefusal(what string, response api.Response, want api.Kind, words string) {
	r.expectOutcome(what, response, want)
	if err := response.(*api.Error); !strings.Contains(err.Description, words) {
		r.Abort(Rehearsed, "the error for %s lacks %q: %s", what, words, err.Description)
	}
}
