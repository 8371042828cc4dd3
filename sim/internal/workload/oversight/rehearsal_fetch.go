package oversight

import (
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// The times that docs/architecture.md gives for a fetch.
const (
	pollInterval = time.Second            // A front end asks each partition this often, in case a wake-up is lost.
	chooseAfter  = 100 * time.Millisecond // A fetch that could have messages waits this long for the other partitions.
)

const (
	fetchPartitions = 3
	mostLeased      = 16
	longWait        = 20 * time.Second
)

// A longPoll is a rehearsal of fetches. Each node has one partition of its topic, and the front end's is not the first.
type longPoll struct {
	*rehearsal
	frontend *cluster.Host
	local    int // The partition that the front end has.
}

// waitForMessages rehearses each way in which a fetch may end. Every part leaves the group with no message.
func (r *rehearsal) waitForMessages() {
	r.found()
	r.create(r.topic, fetchPartitions, 1)
	r.createBusyGroup(r.topic, api.Unordered)
	l := &longPoll{rehearsal: r, local: 1 + r.client.IntN(fetchPartitions-1)}
	l.frontend = r.holderOf(r.topic, l.local)

	l.endWithoutMessages()
	l.loseWakeUp()
	l.shareBurst()
	l.chooseFairly()
	l.retry()
	l.meetLimit()
	l.passSilentPartition()
	l.deleteAmidFetches()
	l.stopAmidFetch()
}

func (l *longPoll) request(wait time.Duration) *api.Fetch {
	return &api.Fetch{Topic: l.topic, Group: busyGroup, Wait: api.Duration(wait)}
}

// wait sends a fetch, and returns when it has asked every partition.
func (l *longPoll) wait(req *api.Fetch) *openRequest {
	o := l.post(l.frontend, req)
	l.Sleep(atOnce)
	l.expect("the answer to a fetch that must wait", o.response, nil)
	return o
}

func (l *longPoll) ack(messages ...api.Message) {
	req := &api.Settle{Topic: l.topic, Group: busyGroup, Verb: wire.Ack}
	for _, m := range messages {
		req.Receipts = append(req.Receipts, m.Receipt)
	}
	l.mustSend(req)
}

// expectFirstDelivery requires that a fetch gets one message in time, which nobody has had before.
func (l *longPoll) expectFirstDelivery(o *openRequest, within time.Duration, what string) api.Message {
	m := l.messagesIn(what, l.await(o, within, what), 1)[0]
	l.expect("the attempt that "+what+" gets", m.Attempt, wire.Attempt(1))
	return m
}

// endWithoutMessages has fetches run out of time, be cancelled, and lose their client.
func (l *longPoll) endWithoutMessages() {
	const shortWait = 200 * time.Millisecond
	const brief = "a fetch with a short wait"
	l.messagesIn(brief, l.awaitAfter(l.post(l.frontend, l.request(shortWait)), shortWait, brief), 0)

	req := l.request(longWait)
	req.RequestID = "mine"
	req.Consumer = "me"
	cancelled := l.wait(req)
	l.ask(l.frontend, &api.Fetch{Topic: l.topic, Group: busyGroup, Cancel: true, RequestID: "mine", Consumer: "another"})
	l.ask(l.frontend, &api.Fetch{Topic: l.topic, Group: busyGroup, Cancel: true, RequestID: "another", Consumer: "me"})
	l.expect("the answer to a fetch, when others are cancelled", cancelled.response, nil)
	l.ask(l.frontend, &api.Fetch{Topic: l.topic, Group: busyGroup, Cancel: true, RequestID: "mine"})
	l.messagesIn("a cancelled fetch", l.await(cancelled, atOnce, "a cancelled fetch"), 0)

	l.wait(l.request(longWait)).conn.Close()
	next := l.wait(l.request(longWait))
	l.publish(l.topic, 0, 1)
	l.ack(l.expectFirstDelivery(next, atOnce, "the fetch behind one whose client has gone"))
	l.expect("the requests that a front end keeps for clients that have gone", l.frontend.Process.OpenRequests(), 0)
}

// loseWakeUp requires that a front end polls once for all its fetches, no more often than it should, and no longer than they wait.
func (l *longPoll) loseWakeUp() {
	const remotePartitions = fetchPartitions - 1
	fetches := []*openRequest{l.wait(l.request(longWait)), l.wait(l.request(longWait))}
	l.countCalls(machine.TickInterval) // The second is surveyed for by the next tick.
	l.expect("the calls for two waiting fetches, in the time of one poll", l.countCalls(pollInterval+soon), remotePartitions)

	undo := l.tamper(func(_ *cluster.Host, _ machine.Send, packet peer.Packet) bool {
		_, isWake := packet.(*peer.Wake)
		return isWake
	})
	l.publish(l.topic, 0, len(fetches))
	for _, o := range fetches {
		l.ack(l.expectFirstDelivery(o, pollInterval, "a fetch whose wake-up is lost"))
	}
	undo()
	l.expect("the calls after the last fetch has ended", l.countCalls(pollInterval+soon), 0)
}

// shareBurst requires that messages which come together reach all the fetches that wait, though a leader wakes a front end only once.
func (l *longPoll) shareBurst() {
	const burst = 6
	var fetches []*openRequest
	for range burst {
		fetches = append(fetches, l.wait(l.request(longWait)))
	}
	for range burst {
		l.post(l.frontend, &api.Publish{Topic: l.topic, Partition: new(0)})
	}
	var got []api.Message
	for _, o := range fetches {
		got = append(got, l.expectFirstDelivery(o, atOnce, "one of several fetches that wait for a burst"))
	}
	l.ack(got...)
}

// chooseFairly requires that the front end's own partition, which always answers first, does not starve the others.
func (l *longPoll) chooseFairly() {
	const each = mostLeased // By chance alone, so many fetches in a row take the same one of three partitions once in 43 million times.
	for partition := range fetchPartitions {
		l.publish(l.topic, partition, each)
	}
	var got []api.Message
	for range each {
		got = append(got, l.expectFirstDelivery(l.post(l.frontend, l.request(0)), atOnce, "a fetch from a backlog"))
	}
	isRemote := func(m api.Message) bool { return int(m.Partition) != l.local }
	l.expect("whether any fetch has got a message from another node", slices.ContainsFunc(got, isRemote), true)
	l.purge()
}

func (l *longPoll) purge() { l.mustSend(&api.Admin{Action: api.TopicPurge, Topic: l.topic}) }

// retry requires that a fetch which is sent again gets its first answer, or other messages once those are gone.
func (l *longPoll) retry() {
	req := l.request(0)
	req.RequestID = "again"
	retried := l.client.IntN(fetchPartitions)
	for range 2 {
		l.publish(l.topic, retried, 1)
		first := l.expectFirstDelivery(l.post(l.frontend, req), atOnce, "a fetch with an id")
		for partition := range fetchPartitions {
			l.publish(l.topic, partition, 1)
		}
		for _, h := range l.Hosts {
			l.expect("the receipt that a retry gets", l.expectFirstDelivery(l.post(h, req), atOnce, "a retry").Receipt, first.Receipt)
		}
		l.purge()
	}
}

// meetLimit requires that a fetch says so if one partition may lease no more, and the others are empty.
func (l *longPoll) meetLimit() {
	partition := l.client.IntN(fetchPartitions)
	l.publish(l.topic, partition, mostLeased+1)
	req := l.request(0)
	req.Max = new(mostLeased + 1)
	l.messagesIn("a fetch of more than may be leased", l.ask(l.frontend, req), mostLeased)
	l.expectRefusal("a fetch past the limit on leases", l.ask(l.frontend, req), api.TooManyRequests, fmt.Sprint("partition ", partition))
	l.purge()
}

// passSilentPartition requires that a fetch waits only briefly for a partition if another has messages, and never guesses that it is empty.
func (l *longPoll) passSilentPartition() {
	silent := l.holderOf(l.topic, 0)
	l.publish(l.topic, l.local, 2)
	l.inject(string(plan.Pause), silent)
	const beside = "a fetch beside a frozen partition"
	l.messagesIn(beside, l.awaitAfter(l.post(l.frontend, l.request(0)), chooseAfter, beside), 1)

	l.crash(silent)
	l.Sleep(time.Second) // A frozen process hangs up on nobody, so it takes this long to count as dead.
	l.expectFirstDelivery(l.post(l.frontend, l.request(0)), atOnce, "a fetch beside a partition that has no leader")
	const unsure = "a fetch that only a stopped partition could serve"
	response := l.awaitAfter(l.post(l.frontend, l.request(0)), l.Plan.Limits.RequestTimeout, unsure)
	l.expectRefusal(unsure, response, api.Unavailable, "partition 0")
	l.Faults.HealAll()
	l.require(2*time.Second, silent.Name+" is back", func() bool { return silent.Process != nil && l.allReady() })
	l.purge()
}

// deleteAmidFetches requires that all waiting fetches end as soon as their group is deleted, and as soon as their topic is.
func (l *longPoll) deleteAmidFetches() {
	for _, deletion := range []struct {
		req  *api.Admin
		want api.Kind
	}{
		{&api.Admin{Action: api.GroupDelete, Topic: l.topic, Group: busyGroup}, api.GroupNotFound},
		{&api.Admin{Action: api.TopicDelete, Topic: l.topic}, api.TopicNotFound},
	} {
		fetches := []*openRequest{l.wait(l.request(longWait)), l.wait(l.request(longWait)), l.wait(l.request(longWait))}
		l.mustSend(deletion.req)
		for _, o := range fetches {
			what := fmt.Sprintf("a waiting fetch, after %s,", deletion.req.Action)
			l.expectOutcome(what, l.await(o, atOnce, what), deletion.want)
		}
		if deletion.req.Action == api.TopicDelete {
			l.create(l.topic, 1, len(l.Hosts))
		}
		l.createBusyGroup(l.topic, api.Unordered)
	}
}

// stopAmidFetch requires that a node which stops answers a waiting fetch, and does not wait for its end.
func (l *longPoll) stopAmidFetch() {
	const lameDuckTime = 2 * time.Second
	o := l.wait(l.request(longWait))
	l.frontend.ShutDown()
	const what = "a waiting fetch at a node that stops"
	l.messagesIn(what, l.await(o, lameDuckTime+soon, what), 0)
}
