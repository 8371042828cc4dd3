package oversight

import (
	"fmt"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// fillAndStallDisk rehearses a disk that gets low and then full, and is freed again. Then a leader's disk hangs.
func (r *rehearsal) fillAndStallDisk() {
	r.Plan.Limits.StallAfter = 500 * time.Millisecond
	r.found()
	r.create(r.topic, 1, 2)
	holders := r.Replicas(r.firstShard())
	spare := r.Except(holders...)[0]

	// The spare node has no replica, so it would be the first choice for any.
	r.leaveRoom(spare, 5, "low")
	r.create("later", 1, 2)
	r.expect("whether a new topic is put on a low disk", r.Catalog.Topic("later").Placement[0].On(spare.Member) != 0, false)
	r.mustSend(&api.Admin{Action: api.TopicUpdate, Topic: r.topic, Settings: api.Settings{"replicas": "3"}})
	r.Sleep(soon)
	r.expect("the replicas of a node whose disk is low", r.statusOf(spare).Replicas, 1) // It is a voter of the node manager.
	r.publish(r.topic, 0, 1)

	r.leaveRoom(spare, 9, "")
	r.require(2*time.Second, spare.Name+" has got its replica, now that it has room",
		func() bool { return len(r.Replicas(r.firstShard())) == 3 && len(r.moves()) == 0 && r.allReady() })

	r.leaveRoom(spare, 2, "full")
	frontend := plan.Pick(r.client.RNG, r.Hosts...)
	r.expectOutcome("a publish to a partition with a full replica", r.ask(frontend, &api.Publish{Topic: r.topic}), api.DiskFull)
	r.publish("later", 0, 1)
	r.leaveRoom(spare, 9, "")
	r.publish(r.topic, 0, 1)
	r.expectStored(r.topic, 2)
	r.stallDisk()
}

// leaveRoom leaves a host as much free space as some WAL files take, and requires that all nodes soon say what that means.
// By docs/disks.md, a disk is full below three such files, and low below seven.
func (r *rehearsal) leaveRoom(h *cluster.Host, walFiles int, want string) {
	const measureTime = 600 * time.Millisecond
	room := int64(walFiles * r.Plan.Limits.WALBytes)
	r.Faults.AnnounceOn(plan.DiskFull, []*cluster.Host{h}, fmt.Sprintf("its disk has %d bytes left", room))
	h.WasFull = true
	h.Disk.Capacity = h.Disk.Used() + room
	r.require(measureTime, h.Name+" has measured its disk", func() bool {
		free := h.Process.Node.Status().FreeBytes
		return free <= room && free > room-int64(r.Plan.Limits.WALBytes)
	})
	r.Sleep(5 * time.Millisecond) // A heartbeat tells the others at once.
	r.expect("the state of the disk of "+h.Name, r.statusOf(h).Disk, want)
	r.expect("whether the disk of "+h.Name+" is full", h.Process.Node.Status().DiskFull, want == "full")
}
