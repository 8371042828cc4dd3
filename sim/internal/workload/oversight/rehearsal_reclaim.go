package oversight

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

const (
	// evictInterval is the time that a checkpoint gets to free evicted messages, before more are evicted.
	evictInterval = 500 * time.Millisecond
	// settledMessages is how many messages the group has settled when a disk fills.
	settledMessages = 32
)

// reclaimSpace rehearses a disk that fills while a topic retains settled messages. They must go oldest first, and no faster than needed.
func (r *rehearsal) reclaimSpace() {
	const unsettled = 2
	r.Plan.Limits.SegmentBytes = 4 * bodyBytes
	r.found()
	r.create(r.topic, 1, 2)
	r.mustSend(&api.Admin{Action: api.TopicUpdate, Topic: r.topic, Settings: api.Settings{"retain": "1h"}})
	r.publish(r.topic, 0, settledMessages+unsettled)
	firstUnsettled := &api.Position{Offset: settledMessages + 1}
	r.mustSend(&api.Admin{Action: api.GroupSeek, Topic: r.topic, Group: idleGroup, Partition: new(0), To: firstUnsettled})
	holders := r.Replicas(r.firstShard())
	h := plan.Pick(r.client.RNG, holders...)
	spare := r.Except(holders...)[0]

	r.leaveRoom(spare, 2, "full")
	r.leaveRoom(h, 5, "low")
	r.Sleep(evictInterval + nextTick)
	r.expect("the settled messages that are kept while no replica's disk is full", r.settledKept(), settledMessages)
	r.leaveRoom(spare, 9, "")
	r.Sleep(evictInterval) // Any full disk begins an interval.

	r.evictByHalves(h)
	r.evictAtOnce(h)
	r.Sleep(oneHop) // A heartbeat tells the others that there is room.
	r.expectStored(r.topic, unsettled)
	r.publish(r.topic, 0, 1)
}

// settledKept returns how many of the settled messages the topic's leader still has.
func (r *rehearsal) settledKept() int {
	first := r.Leaders[r.firstShard()].Process.Node.Stats(r.firstShard(), 0).First
	return int(settledMessages + 1 - first)
}

// evictByHalves keeps a disk full.
// Half of the settled messages must go at once, with their segments, and half of the rest after each interval.
func (r *rehearsal) evictByHalves(h *cluster.Host) {
	oldest := h.Files("part/")[0]
	r.Faults.AnnounceOn(plan.DiskFull, []*cluster.Host{h}, "its disk is full")
	h.Disk.Capacity = h.Disk.Used() + int64(r.Plan.Limits.WALBytes)*3/2
	fullAt := r.momentOf(time.Second, h.Name+" knows that its disk is full", func() bool { return h.Process.Node.Status().DiskFull })
	evictedAt := r.momentOf(time.Second, "messages are evicted", func() bool { return r.settledKept() < settledMessages })
	r.expectTook("the first eviction", evictedAt-fullAt, 0, nextTick+oneHop)
	r.expect("the settled messages after one eviction", r.settledKept(), settledMessages/2)

	againAt := r.momentOf(time.Second, "more messages are evicted", func() bool { return r.settledKept() < settledMessages/2 })
	r.expectTook("the wait between two evictions", againAt-evictedAt, evictInterval-oneHop, evictInterval+nextTick+oneHop)
	r.expect("the settled messages after two evictions", r.settledKept(), settledMessages/4)
	r.expect("whether "+h.Name+" keeps an evicted segment for a whole interval", slices.Contains(h.Files("part/"), oldest), false)
}

// evictAtOnce has another program take a disk's reserve and all its space. The evictions must then follow each other at every tick.
func (r *rehearsal) evictAtOnce(h *cluster.Host) {
	const evictionsLeft = 4
	r.Sleep(atOnce)
	h.Disk.LoseFile("reserve")
	h.Disk.Capacity = 1
	r.require(evictInterval+2*nextTick, h.Name+" has found no space", func() bool { return h.Process.Node.Status().FreeBytes == 0 })
	r.require(evictionsLeft*nextTick+atOnce, "all settled messages are evicted", func() bool { return r.settledKept() == 0 })
	h.Disk.Capacity = 0
	r.require(2*time.Second, h.Name+" has room again", func() bool { return !h.Process.Node.Status().DiskFull })
}
