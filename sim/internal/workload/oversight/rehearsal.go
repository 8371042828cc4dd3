package oversight

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/check"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/monitor"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload"
)

// Rehearsed is the name of the rehearsals' checker.
const Rehearsed cluster.Checker = "rehearsed"

// Rehearsals is the workload of the step "rehearse".
//
// A rehearsal follows a procedure of docs/cluster.md or docs/disks.md on a small cluster of its own. That cluster has the shape
// which the procedure needs, fast disks and no other work. So there is one right outcome, and a tight bound on its time.
type Rehearsals struct {
	NewStage func(*plan.Plan) Stage
}

// A Stage is the cluster of one rehearsal, whose hosts have yet to boot.
type Stage struct {
	check.SideRun
	Drills *Drills
	// WatchTime starts the checks of how long things take.
	WatchTime func()
}

// A rehearsal is a drill that has a cluster to itself.
type rehearsal struct {
	*drill
	watchTime func()
}

// procedures has each procedure with the number of its nodes, by the word of its step.
var procedures = map[string]struct {
	nodes  int
	follow func(*rehearsal)
}{
	"stop":               {4, (*rehearsal).stopNodes},
	"roles":              {3, (*rehearsal).changeRoles},
	"move":               {4, (*rehearsal).watchMove},
	"disk":               {3, (*rehearsal).fillAndStallDisk},
	"delete":             {3, (*rehearsal).deleteStoppedTopic},
	"grow":               {3, (*rehearsal).growAndShrink},
	"rejoin":             {3, (*rehearsal).rejoinEmpty},
	"failover":           {3, (*rehearsal).failOver},
	"recover-partitions": {5, (*rehearsal).recoverPartitions},
	"recover":            {5, (*rehearsal).recoverCluster},
	"recover-receipts":   {5, (*rehearsal).recoverBehindReceipts},
	"recover-transfer":   {3, (*rehearsal).recoverAmidTransfer},
	"stale":              {3, (*rehearsal).fallBehind},
	"abandon":            {3, (*rehearsal).abandonTopic},
	"fetch":              {3, (*rehearsal).waitForMessages},
	"pages":              {3, (*rehearsal).pageThroughLists},
	"figures":            {3, (*rehearsal).watchFigures},
	"admit":              {3, (*rehearsal).admitNodes},
	"upgrade":            {3, (*rehearsal).holdVersion},
	"elect":              {3, (*rehearsal).electAmidLosses},
	"snapshot":           {3, (*rehearsal).catchUpBySnapshot},
	"repair":             {3, (*rehearsal).repairSegments},
	"reclaim":            {3, (*rehearsal).reclaimSpace},
	"clocks":             {3, (*rehearsal).setClocks},
	"costs":              {3, (*rehearsal).countCosts},
	"limits":             {3, (*rehearsal).reachLimits},
	"redrive":            {3, (*rehearsal).redriveDeadLetters},
	"rekey":              {3, (*rehearsal).changeKeys},
	"sift":               {3, (*rehearsal).passStragglers},
	"memory":             {3, (*rehearsal).fillMemory},
	"flood":              {3, (*rehearsal).floodTopic},
	"retry":              {3, (*rehearsal).retryAmidElection},
	"deposed":            {3, (*rehearsal).fetchAtDeposedLeader},
	"unblock":            {3, (*rehearsal).unblockKeys},
	"triage":             {3, (*rehearsal).triageDeadLetters},
	"depths":             {3, (*rehearsal).showDepthsAndConsumers},
	"upkeep":             {3, (*rehearsal).keepUpGroups},
	"flow":               {3, (*rehearsal).shapeFlow},
}

// preparations has what some procedures must set before their stage is made, because its hosts and its reference model begin with that.
var preparations = map[string]func(*plan.Plan){
	"fetch":   func(p *plan.Plan) { p.Limits.Leased = mostLeased },
	"figures": func(p *plan.Plan) { p.Limits.Spans = 12 }, // A leader can then tell no exact age without reading the message.
	"flood":   prepareFlood,
	"triage":  encryptSome,
	"unblock": encryptSome,
	"upgrade": func(p *plan.Plan) { p.OldRelease = true },
}

const (
	// atOnce is enough for a dozen round trips and syncs on a stage, and is less than a tick.
	atOnce = 40 * time.Millisecond
	// soon is enough for what takes a few ticks.
	soon = 300 * time.Millisecond

	// outsider is a user who has no grant on the rehearsal's topics.
	outsider access.User = "outsider"
)

// Perform plays the rehearsal that a step names. That takes none of the run's own time.
func (w Rehearsals) Perform(p *cluster.Proc, c *workload.Client, s *plan.Step) {
	procedure := procedures[s.Word(0)]
	small := plan.Default(plan.Seed(c.Uint64()), procedure.nodes)
	small.Users = true
	small.SyncTime = 200 * time.Microsecond
	small.Limits.WALBytes = 8 << 10
	small.Limits.IndexBytes = 1 << 10
	small.Limits.ChunkBytes = 1 << 10
	small.Limits.MoveRate = moveRate
	small.Limits.RequestTimeout = time.Second
	if prepare := preparations[s.Word(0)]; prepare != nil {
		prepare(small)
	}
	stage := w.NewStage(small)
	stage.Cluster.SetGrants(access.Table{outsider: {User: outsider, Publish: access.Patterns{"elsewhere"}}})
	v := stage.Play(func(p *cluster.Proc) {
		o := &operator{Proc: p, client: stage.Clients.New("operator"), monitor: stage.Drills.Monitor}
		d := &drill{operator: o, Drills: stage.Drills, step: s, topic: "orders"}
		procedure.follow(&rehearsal{drill: d, watchTime: stage.WatchTime})
		stage.Drills.Monitor.CheckNow()
	})
	if v != nil {
		p.Fail(Rehearsed, "in the rehearsal %s, the %s checker objects %s", s.Word(0), v.Checker, v.Description)
	}
}

// Finish has nothing left to check.
func (Rehearsals) Finish(*cluster.Proc, *workload.Client) {}

// found starts the cluster. The hosts must have their roles and zones by then.
func (r *rehearsal) found() *api.ClusterInfo {
	r.Sleep(150 * time.Millisecond) // Every host boots within 100 ms.
	r.client.Pinned = r.Hosts[0]
	info := r.client.MustSend(r.Proc, &api.Admin{Action: api.ClusterInit}).(*api.ClusterInfo)
	r.require(2*time.Second, "all nodes are ready",
		func() bool {
			return r.allReady() && (r.Plan.OldRelease || r.Catalog.ClusterVersion() == wire.LatestVersion)
		})
	r.watchTime()
	return info
}

// allReady reports whether all hosts that run are ready, and have the newest catalog.
func (r *rehearsal) allReady() bool {
	return !slices.ContainsFunc(r.Hosts, func(h *cluster.Host) bool {
		if !monitor.Up(h) {
			return false
		}
		s := h.Process.Node.Status()
		return s.NotReady != "" || s.Revision != r.Catalog.Revision
	})
}

// require fails the run unless something comes to be so in time.
func (r *rehearsal) require(within time.Duration, what string, holds func() bool) {
	if !r.Within(within, min(within/8, machine.TickInterval), holds) {
		r.Abort(Rehearsed, "after %s it is still not so that %s; %s", within, what, r.describeCluster())
	}
}

// describeCluster tells of the members and the moves, since a stage leaves no events in the run's trace.
func (r *rehearsal) describeCluster() string {
	var members []string
	for _, member := range r.Catalog.Members {
		state := "is down"
		if r.Monitor.MemberUp(member.ID) {
			state = cmp.Or(r.Host(member.Name).Process.Node.Status().NotReady, "is ready")
		}
		members = append(members, member.Name+": "+state)
	}
	return fmt.Sprintf("the members are %q, and the moves %v", members, r.moves())
}

// create creates a topic with the idle group, and waits until all nodes know of it.
func (r *rehearsal) create(topic string, partitions, replicas int) {
	settings := api.Settings{"partitions": api.SettingValue(fmt.Sprint(partitions)), "replicas": api.SettingValue(fmt.Sprint(replicas))}
	r.mustSend(&api.Admin{Action: api.TopicCreate, Topic: topic, Group: idleGroup, Settings: settings})
	r.require(soon, "all nodes know topic "+topic, func() bool {
		_, known := r.Monitor.CatalogKnownSince()
		return known
	})
}

// bodyBytes is the size of each message.
const bodyBytes = 400

// publish stores some messages in a topic's partition.
func (r *rehearsal) publish(topic string, partition, count int) {
	frontend := r.anyHost(wire.FrontendRole)
	for range count {
		req := &api.Publish{Topic: topic, Partition: &partition, Record: wire.Record{Body: bytes.Repeat([]byte{'m'}, bodyBytes)}}
		r.expectOutcome("a publish to "+topic, r.ask(frontend, req), done)
	}
}

// expectStored requires that a read of a topic's first partition gets so many messages.
func (r *rehearsal) expectStored(topic string, count int) {
	got := r.mustSend(&api.Read{Topic: topic}).(*api.Messages)
	r.expect("the number of messages in "+topic, len(got.Messages), count)
}

// status asks any node for the cluster's status, and requires that the outsider is told nothing of any topic.
func (r *rehearsal) status() *api.ClusterInfo {
	h := r.anyHost(anyRole)
	conn := r.Connect(r.client.Name, h)
	defer conn.Close()
	conn.User = outsider
	r.client.Pinned = h
	if info, ok := conn.Call(r.Proc, &api.Admin{Action: api.ClusterStatus}).(*api.ClusterInfo); ok {
		r.expect("the topics in the status of a user without grants", topicsIn(info), []string{})
	} else {
		r.Abort(Rehearsed, "%s does not give its status to a user without grants", h.Name)
	}
	response := r.ask(h, &api.Admin{Action: api.ClusterStatus})
	r.expectOutcome("cluster.status", response, done)
	info := response.(*api.ClusterInfo)
	r.checkStatus(info, certainty{})
	return info
}

func topicsIn(info *api.ClusterInfo) []string {
	topics := slices.Clone(info.Closing)
	for _, move := range info.Moves {
		topics = append(topics, move.Topic)
	}
	for _, outage := range info.Stopped {
		topics = append(topics, outage.Topic)
	}
	return slices.DeleteFunc(topics, func(topic string) bool { return topic == "" }) // The node manager's shard has no topic.
}

// statusOf returns what the cluster's status says of a host.
func (r *rehearsal) statusOf(h *cluster.Host) api.NodeInfo {
	nodes := r.status().Nodes
	i := slices.IndexFunc(nodes, func(node api.NodeInfo) bool { return node.Name == h.Name })
	r.expect("whether "+h.Name+" is a member", i >= 0, true)
	return nodes[i]
}

// crash kills some hosts, and waits until the others know of that and have elected new leaders where they can.
func (r *rehearsal) crash(hosts ...*cluster.Host) {
	for _, h := range hosts {
		r.inject("crash", h)
	}
	r.Sleep(200 * time.Millisecond) // The next heartbeat finds the connection closed.
	r.awaitFailover()
	r.Sleep(atOnce)
}

// sum adds a counter up over the processes that run.
func (r *rehearsal) sum(counter func(machine.Counters) uint64) (total uint64) {
	for _, h := range r.Hosts {
		if h.Process != nil {
			total += counter(h.Process.Node.Status().Counters)
		}
	}
	return total
}
