package check

import (
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	lin "github.com/detq/detq/linearizability"
	"github.com/detq/detq/node/backup"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/trace"
	"github.com/detq/detq/sim/internal/workload"
)

// This file is the "restored" checker. Each backup restores to a node that has all that was confirmed
// before the backup began, delivers nothing that was acked by then, and has each dead letter and forward once.

// A SideRun is a second cluster, with a clock and checkers of its own, whose hosts have yet to boot.
type SideRun struct {
	Cluster *cluster.Cluster
	Clients *workload.Clients
	// Play runs a script on the cluster to its end, and returns the violation, if any.
	Play func(script func(*cluster.Proc)) *trace.Violation
}

// checkBackups restores each backup into a cluster of its own. It holds what it finds there
// against what the original's clients saw, and against the original's partitions as they ended.
func (k *Checkers) checkBackups(final finalTopics, newRun func(*plan.Plan) SideRun) {
	original := k.cluster
	for i, b := range k.workloads.Backups {
		// With the original's seed, the restored node would repeat the original's request ids.
		p := plan.Default(plan.Seed(original.Streams.RNG("restore %d", i).Uint64()), 1)
		p.Limits = original.Plan.Limits
		p.Encrypted = original.Plan.Encrypted
		run := newRun(p)
		run.Cluster.KeyRotations = original.KeyRotations
		rng := p.Seed.RNG("restoration")
		run.Cluster.ContinueAt(b.At + plan.Pick(rng, 0, time.Hour, 30*24*time.Hour)) // The backup has been kept for so long.

		h := run.Cluster.Hosts[0]
		if err := (restoration{b, h.Disk, p.Limits, rng}).run(h.Name); err != nil {
			original.Fail(cluster.Restored, "backup %d is not restored as it should be: %v", i+1, err)
			return
		}
		v := run.Play(func(p *cluster.Proc) {
			r := restoreCheck{Proc: p, client: run.Clients.New("inspector"), backup: b, plan: original.Plan, workloads: k.workloads}
			r.run(final)
		})
		if v != nil {
			original.Fail(cluster.Restored, "in the cluster restored from backup %d, the %s checker objects %s", i+1, v.Checker, v.Description)
		}
	}
}

// A restoreCheck looks at one restored cluster.
type restoreCheck struct {
	*cluster.Proc
	client *workload.Client
	backup workload.Backup

	// These are of the original run.
	plan      *plan.Plan
	workloads *workload.Workloads
}

func (r restoreCheck) run(final finalTopics) {
	for _, t := range r.plan.CheckedTopics() {
		var log topicLog
		if r.plan.Trims(t) {
			log = r.checkTrimmedMessages(t)
		} else {
			log = r.checkMessages(t.Name, final[t.Name])
		}
		for _, g := range t.Groups {
			r.checkGroup(t.Name, g, log)
		}
	}
	if r.workloads.Pipeline != nil {
		r.checkPipeline(r.workloads.Pipeline.Partitions)
	}
	for _, d := range r.workloads.Deletions {
		d.CheckRestored(r.Proc, r.client, r.backup)
	}
	for _, check := range r.backup.Checks {
		check(r.Proc, r.client)
	}
	r.checkName()
}

// checkName requires that a restored node keeps its name once it has served.
func (r restoreCheck) checkName() {
	h := r.Hosts[0]
	r.Await(
		func() bool { return h.Process != nil && h.Process.Node.Status().ManagerLed },
		func() string { return "the restored node manager gets no leader" })
	h.Crash()
	if err := backup.Name(h.Disk, r.Plan.Limits, "other"); err != nil || store.NodeOf(h.Disk) != h.Name {
		r.Abort(cluster.Restored, "a node that has served takes the name %q: %v", store.NodeOf(h.Disk), err)
	}
}

// checkMessages requires that each partition is a prefix of the original, with all that was confirmed before the backup.
func (r restoreCheck) checkMessages(topic string, final [][]lin.Message) (log topicLog) {
	for partition, original := range final {
		log = append(log, r.client.ReadAll(r.Proc, topic, partition))
		if got := workload.HistoryMessages(log[partition]); len(got) > len(original) || !slices.Equal(got, original[:len(got)]) {
			r.Abort(cluster.Conserved, "partition %d of %s is not a beginning of the original", partition, topic)
		}
	}
	for _, op := range r.workloads.Clients.History.Ops {
		if op.Topic != topic || op.Kind != lin.Publish || op.Outcome != lin.Done || op.Return >= r.backup.Began {
			continue
		}
		if m := op.Messages[0]; int(m.Offset) > len(log[m.Partition]) {
			r.Abort(cluster.Conserved, "%s was confirmed before the backup began, and is not in %s", m.Content, topic)
		}
	}
	return log
}

type partitionOffset struct {
	partition lin.Partition
	offset    lin.Offset
}

func positionOf(partition wire.Partition, offset wire.Offset) partitionOffset {
	return partitionOffset{lin.Partition(partition), lin.Offset(offset)}
}

// checkGroup requires that nothing comes again which was acked before the backup, and that all else comes or is one dead letter.
func (r restoreCheck) checkGroup(topic string, g plan.Group, log topicLog) {
	came := r.drain(topic, g)
	sought := r.mayHaveRun(lin.Seek, topic, g.Name)
	mayDrop := sought || r.plan.Topic(topic).History().TTL > 0
	for _, m := range r.client.DeadLetters(r.Proc, topic, g.Name) {
		_, partition, offset, _ := api.FromDeadLetter(m.Record, api.OriginOf(topic, g.Name))
		if came[positionOf(partition, offset)] && !sought {
			r.Abort(cluster.ExactlyOnce, "offset %d in partition %d of %s is a dead letter, and is there once more", offset, partition, topic)
		}
		came[positionOf(partition, offset)] = true
	}
	mayBeAcked := map[partitionOffset]bool{}
	for _, op := range r.workloads.Clients.History.Ops {
		if op.Topic != topic || op.Group != g.Name || op.Kind != lin.Ack || op.Call >= r.backup.Ended {
			continue
		}
		for _, m := range op.Messages {
			at := partitionOffset{m.Partition, m.Offset}
			mayBeAcked[at] = true
			if came[at] && m.Verdict == lin.OK && op.Return < r.backup.Began && !sought {
				r.Abort(cluster.Unique, "%s was acked before the backup began, and comes again to %s", m.Content, g.Name)
			}
		}
	}
	for _, m := range slices.Concat(log...) {
		at := positionOf(m.Partition, m.Offset)
		mayBeGone := mayBeAcked[at] || m.TTL != 0 || g.AtMostOnce || mayDrop
		if !came[at] && !mayBeGone {
			r.Abort(cluster.Conserved, "%s of %s was never acked, and does not come to %s", cluster.MessageName(m.Body), topic, g.Name)
		}
	}
}

// drain consumes a group until it is empty, and returns which messages came.
func (r restoreCheck) drain(topic string, g plan.Group) map[partitionOffset]bool {
	came := map[partitionOffset]bool{}
	p, c := r.Proc, r.client
	c.MustSend(p, &api.Admin{Action: api.GroupResume, Topic: topic, Group: g.Name})
	drained := p.Within(cluster.LiveTimeout+g.LongestRedelivery()+r.plan.LongestWait(), time.Millisecond, func() bool {
		fetch := &api.Fetch{Topic: topic, Group: g.Name, Max: new(api.MaxMessages), Wait: api.Duration(time.Second)}
		got, _ := c.Send(p, fetch).(*api.Messages)
		if got == nil || len(got.Messages) == 0 {
			return unsettled(c.GroupInfo(p, topic, g.Name)) == 0
		}
		ack := &api.Settle{Topic: topic, Group: g.Name, Verb: wire.Ack}
		for _, m := range got.Messages {
			came[positionOf(m.Partition, m.Offset)] = true
			ack.Receipts = append(ack.Receipts, m.Receipt)
		}
		c.MustSend(p, ack)
		return false
	})
	if !drained {
		p.AbortStalled("group %s of %s does not drain", g.Name, topic)
	}
	return came
}

// checkPipeline lets the outboxes empty. Then what a stage has settled is in the next or is a dead letter, and nothing else is.
func (r restoreCheck) checkPipeline(partitions int) {
	p, c := r.Proc, r.client
	p.Sleep(2 * plan.GroupLease)
	topics := c.MustSend(p, &api.Admin{Action: api.TopicList}).(*api.Topics).Topics
	anyMayBeFull := slices.ContainsFunc(topics, func(t api.TopicInfo) bool { return t.Settings.MaxBytes > 0 })
	for _, t := range topics {
		ofPipeline := slices.ContainsFunc(plan.Stages, func(stage string) bool {
			return t.Name == stage || t.Name == api.DefaultDLQ(stage, plan.StageGroup)
		})
		if anyMayBeFull && !ofPipeline { // Its forwards may wait for room.
			continue
		}
		p.Await(func() bool {
			return workload.OutboxesEmpty(c.MustSend(p, &api.Admin{Action: api.TopicShow, Topic: t.Name}).(*api.TopicInfo))
		}, func() string {
			return fmt.Sprintf("the outbox of %s does not empty", t.Name)
		})
	}
	for i, topic := range plan.Stages[:len(plan.Stages)-1] {
		info := c.GroupInfo(p, topic, plan.StageGroup)
		forwarded := 0
		for _, m := range slices.Concat(readLog(p, c, plan.Stages[i+1], partitions)...) {
			if !isRedriven(&m) {
				forwarded++
			}
		}
		left := int(unsettled(info)) + len(c.DeadLetters(p, topic, plan.StageGroup))
		stored := len(slices.Concat(readLog(p, c, topic, partitions)...))
		if stored != left+forwarded {
			p.Abort(cluster.ExactlyOnce, "%s has %d jobs, of which %d are unsettled or dead, and the next stage has %d",
				topic, stored, left, forwarded)
		}
	}
}
