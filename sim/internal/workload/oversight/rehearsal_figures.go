package oversight

import (
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// watchFigures rehearses an operator's look at a topic in trouble: with old messages, a blocked key, dead letters that cannot leave, and a lagging replica.
func (r *rehearsal) watchFigures() {
	r.found()
	r.createFullTopic()
	r.create(r.topic, 1, 3)
	settings := api.Settings{"order": api.SettingValue(api.ByKey), "lease": "10m", "dlq": fullTopic}
	r.mustSend(&api.Admin{Action: api.GroupCreate, Topic: r.topic, Group: busyGroup, Settings: settings})
	r.watchAges()
	r.watchBlockedKey()
	r.watchLag()
}

func (r *rehearsal) busyFigures() api.GroupStats {
	return groupFiguresOf(figuresOf(r.inspectOverview(), r.topic), busyGroup)
}

func (r *rehearsal) showBusyGroup() *api.GroupInfo {
	return r.mustSend(&api.Admin{Action: api.GroupShow, Topic: r.topic, Group: busyGroup}).(*api.GroupInfo)
}

// watchAges requires that the age of a group's oldest message follows its acks, though the messages are only on the disk by then.
func (r *rehearsal) watchAges() {
	const spaced, filler = 3, 40 // The filler takes the others out of the WAL.
	var storedAt []time.Duration
	for range spaced {
		r.publish(r.topic, 0, 1)
		storedAt = append(storedAt, r.Now())
		r.Sleep(soon)
	}
	for range filler {
		r.publish(r.topic, 0, 1)
		r.Sleep(soon)
	}
	for acked, stored := range storedAt {
		r.busyFigures() // The overview waits for no disk, so only the next has the exact age.
		r.Sleep(atOnce)
		for range 2 {
			figures := r.busyFigures()
			r.expectAge("the overview", figures.OldestAgeSeconds, stored)
			r.expect("the acks in the overview", figures.Acked, uint64(acked))
		}
		r.expectAge("group.show", r.showBusyGroup().OldestAgeSeconds, stored)
		r.mustSend(&api.Settle{Topic: r.topic, Group: busyGroup, Verb: wire.Ack, Receipts: []api.Receipt{r.leaseOne().Receipt}})
	}
	shown := r.mustSend(&api.Admin{Action: api.TopicShow, Topic: r.topic}).(*api.TopicInfo)
	r.expect("the group that pins a topic", shown.PinnedBy, idleGroup)
	r.expectAge("topic.show", shown.PinnedAgeSeconds, storedAt[0])
	r.mustSend(&api.Admin{Action: api.TopicPurge, Topic: r.topic})
	r.expect("the age in a group that has no message", r.busyFigures().OldestAgeSeconds+r.showBusyGroup().OldestAgeSeconds, 0.0)
}

func (r *rehearsal) expectAge(source string, seconds float64, storedAt time.Duration) {
	if age, want := time.Duration(seconds*float64(time.Second)), r.Now()-storedAt; (age - want).Abs() > atOnce {
		r.Abort(Rehearsed, "%s gives %s as the age of a message that was stored %s ago", source, age, want)
	}
}

// watchBlockedKey has a key wait out a backoff, and another key's message die while its dead-letter topic is full.
func (r *rehearsal) watchBlockedKey() {
	for _, key := range []string{"slow", "dying", "stuck", "stuck", "stuck", "free"} {
		r.mustSend(&api.Publish{Topic: r.topic, Record: wire.Record{Key: key}})
	}
	r.leaseOne()
	r.mustSend(&api.Settle{Topic: r.topic, Group: busyGroup, Verb: wire.Reject, Receipts: []api.Receipt{r.leaseOne().Receipt}})
	nack := &api.Settle{Topic: r.topic, Group: busyGroup, Verb: wire.Nack, Delay: new(api.Duration(time.Hour)), Reason: "no stock"}
	nack.Receipts = []api.Receipt{r.leaseOne().Receipt}
	r.mustSend(nack)
	r.expect("the key that a fetch gets past a blocked one", r.leaseOne().Key, "free")

	info := r.showBusyGroup()
	r.expect("the number of blocked keys", len(info.Blocked), 1)
	want := info.Blocked[0]
	want.Key = "stuck"
	want.Reason = nack.Reason
	want.Attempts = 1
	want.Behind = 2
	r.expect("the blocked key", info.Blocked[0], want)
	figures := r.busyFigures()
	wantDepth := depth{Leased: 2, Waiting: 3, DeadPending: 1}
	r.expect("the depth in group.show", depthOf(info), wantDepth)
	r.expect("the depth in the overview", depth{figures.Ready, figures.Leased, figures.Waiting, figures.DeadPending}, wantDepth)
}

// watchLag stalls a follower's disk, and then takes the partition's majority away.
func (r *rehearsal) watchLag() {
	const entries = 3
	leader := r.Leaders[r.firstShard()]
	r.mustSend(&api.Admin{Action: api.TopicUpdate, Topic: fullTopic, Settings: api.Settings{"max-bytes": "1MiB"}})
	r.require(time.Second+soon, "the dead letter has left", func() bool { return r.busyFigures().DeadPending == 0 })
	r.Sleep(soon)
	r.expect("the lag of replicas at rest", figuresOf(r.inspectOverview(), r.topic).ReplicaLag, wire.Index(0))
	r.inject(string(plan.DiskStall), plan.Pick(r.client.RNG, cluster.Without(r.Hosts, leader)...))
	r.publish(r.topic, 0, entries)
	r.expect("the lag of a replica whose disk hangs", figuresOf(r.inspectOverview(), r.topic).ReplicaLag, wire.Index(entries))
	r.Faults.HealAll()

	r.crash(r.Except(plan.Pick(r.client.RNG, r.Except(leader)...))...)
	r.expect("the partitions without a leader", figuresOf(r.inspectOverview(), r.topic).Leaderless, 1)
	r.askWithoutManager(r.anyHost(wire.FrontendRole))
}
