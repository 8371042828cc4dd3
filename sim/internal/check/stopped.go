package check

import (
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/heartbeat"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
	lin "github.com/detq/detq/linearizability"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/fault"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/trace"
	"github.com/detq/detq/sim/internal/workload"
)

// A finalDamage is damage to one partition that no majority can repair, done when all else has been checked.
// It is the "stopped" checker: the cluster must then say what it cannot do, and never serve a
// gap, and "cluster recover" must keep what a surviving replica has.
type finalDamage struct {
	*cluster.Proc
	faults   *fault.Injector
	client   *workload.Client
	topic    string
	messages []lin.Message   // What the topic's first partition had.
	replicas []*cluster.Host // The hosts of that partition.
}

// awaitCopies waits until every replica of the partition has all its messages.
// The last were confirmed by a majority only, and any replica may be the one that survives.
func (d *finalDamage) awaitCopies() {
	shard := d.Shard(d.topic)
	lags := func(h *cluster.Host) bool {
		if h.Process == nil {
			return true
		}
		stats := h.Process.Node.Stats(shard, 0)
		return stats == nil || lin.Offset(stats.Next) <= d.messages[len(d.messages)-1].Offset
	}
	d.Await(func() bool { return !slices.ContainsFunc(d.Replicas(shard), lags) }, func() string {
		return fmt.Sprintf("with every fault ended, a replica of %s does not catch up", d.Catalog.NameOf(shard))
	})
}

// run damages a cluster that is down, and then starts it with powerOn.
func (d *finalDamage) run(clients *workload.Clients, powerOn func()) {
	d.Journal.EmitPhase(trace.FinalDamagePhase)
	d.client = clients.New("final-reader")
	d.replicas = d.Replicas(d.Shard(d.topic))
	d.Excuses.LossAccepted = true
	d.Excuses.SingleVoter = true
	d.Excuses.StaleClocks = true
	if d.Plan.FinalDamage == plan.BitFlip {
		d.corruptEveryCopy(powerOn)
	} else if len(d.Hosts) > 1 { // A lone node that is wiped is a new cluster.
		d.wipeMajority(powerOn)
	}
}

// corruptEveryCopy flips a bit in the same segment of every replica. A read must then get everything, or say why not.
func (d *finalDamage) corruptEveryCopy(powerOn func()) {
	prefix := "part/" + d.Shard(d.topic).String() + "/"
	choice := d.client.IntN(1 << 20)
	for _, h := range d.replicas {
		if files := h.Files(prefix); len(files) > 0 {
			d.faults.AnnounceOn(plan.BitFlip, []*cluster.Host{h}, "a bit flips in a segment of "+h.Name)
			// Each replica gets one of two positions, so that some share their damage and some can repair each other.
			d.faults.Damage(h, plan.BitFlip, files[0], d.Streams.RNG("ruin %d", choice+d.client.IntN(2)))
		}
	}
	powerOn()
	var read int
	var err *api.Error
	ended := d.Until(func() bool {
		read, err = d.readOn(read)
		if err != nil {
			return err.Name == api.Unreadable
		}
		return read == len(d.messages)
	})
	if !ended {
		d.Abort(cluster.Stopped,
			"with a segment damaged on every replica, reading stops at offset %d, after %d of %d messages, without saying so: %v",
			d.offsetAfter(read), read, len(d.messages), err)
	}
}

// offsetAfter returns the offset that follows some number of the partition's messages. Those need not begin at offset 1, and may have gaps.
func (d *finalDamage) offsetAfter(read int) wire.Offset {
	switch {
	case len(d.messages) == 0:
		return 1
	case read == 0:
		return wire.Offset(d.messages[0].Offset)
	default:
		return wire.Offset(d.messages[read-1].Offset) + 1
	}
}

// readOn goes on after some messages have been read, for as long as it gets more. It returns how many have then been read.
func (d *finalDamage) readOn(read int) (int, *api.Error) {
	for {
		req := &api.Read{Topic: d.topic, From: api.Position{Offset: d.offsetAfter(read)}, Max: new(api.MaxMessages)}
		response := d.client.Send(d.Proc, req)
		if err, failed := response.(*api.Error); failed {
			return read, err
		}
		got, ok := response.(*api.Messages)
		if !ok {
			return read, api.Unavailable.Errorf("no reply")
		}
		if len(got.Messages) == 0 {
			return read, nil
		}
		for _, m := range workload.HistoryMessages(got.Messages) {
			if read >= len(d.messages) || m != d.messages[read] {
				d.Abort(cluster.Stopped, "a read of damaged replicas gives %q at offset %d, where offset %d is due",
					m.Content, m.Offset, d.offsetAfter(read))
			}
			read++
		}
	}
}

// wipeMajority requires that the partition serves nothing without its majority, until an operator accepts the loss.
func (d *finalDamage) wipeMajority(powerOn func()) {
	d.client.Shuffle(len(d.replicas), func(i, j int) { d.replicas[i], d.replicas[j] = d.replicas[j], d.replicas[i] })
	lost := d.replicas[:catalog.Majority(len(d.replicas))]
	survivors := d.Except(lost...)
	if len(survivors) == 0 {
		return
	}
	d.faults.AnnounceOn(plan.Wipe, lost, "a majority of the replicas is wiped")
	for _, h := range lost {
		d.faults.Wipe(h)
	}
	powerOn()
	d.Within(3*time.Second, 500*time.Millisecond, func() bool {
		d.client.Conn = nil
		read, err := d.readOn(0)
		if err == nil {
			d.Abort(cluster.Stopped, "a partition that has lost its majority answers a read, with %d of %d messages", read, len(d.messages))
		}
		return false
	})

	// Delayed frames may still be on their way, and a heartbeat from before the wipe still says that its node lives.
	if wait := d.Net.LateUntil() + heartbeat.DeadAfter + 2*machine.TickInterval - d.Now(); wait > 0 {
		d.Sleep(wait)
	}
	operator := d.client.Sibling()
	operator.Name = "operator"
	operator.Pinned = survivors[0]
	status := operator.MustSend(d.Proc, &api.Admin{Action: api.ClusterStatus}).(*api.ClusterInfo)
	if !slices.ContainsFunc(status.Stopped, func(o api.Outage) bool { return o.ShardName == api.ShardName{Topic: d.topic} }) {
		d.Abort(cluster.Stopped, "the status does not say that %s/0 has lost its majority: %+v", d.topic, status.Stopped)
	}
	d.askToRecover(operator, lost, false)
	d.askToRecover(operator, lost, true)
	if len(lost) == len(d.replicas) {
		d.messages = nil
	}
	d.awaitRecovered()
}

// askToRecover requires that "cluster recover" names the partition, and gives members up only if the loss is accepted.
func (d *finalDamage) askToRecover(operator *workload.Client, lost []*cluster.Host, acceptLoss bool) {
	req := &api.Admin{Action: api.ClusterRecover, Lost: cluster.Names(lost), AcceptLoss: acceptLoss}
	report := operator.MustSend(d.Proc, req).(*api.Recovery)
	named := slices.ContainsFunc(report.Shards, func(o api.Outage) bool { return o.ShardName == api.ShardName{Topic: d.topic} })
	anyLost := slices.ContainsFunc(d.Catalog.Members, func(m catalog.Member) bool { return m.Lost })
	// A request that is accepted may be a repeat, which finds the partition recovered already.
	if report.Accepted != acceptLoss || !acceptLoss && (anyLost || !named || len(report.Lost) < len(lost)) {
		d.Abort(cluster.Stopped, "cluster recover, with accept_loss %t, reports %+v; some member is given up: %t", acceptLoss, *report, anyLost)
	}
}

// awaitRecovered requires that the partition serves again, with exactly its messages.
func (d *finalDamage) awaitRecovered() {
	var read int
	var err *api.Error
	serves := d.Until(func() bool {
		read, err = d.readOn(read)
		return err == nil
	})
	if !serves || read != len(d.messages) {
		d.Abort(cluster.Stopped, "after the recovery %s/0 has %d of %d messages: %v", d.topic, read, len(d.messages), err)
	}
}
