package oversight

import (
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
)

// The traffic of the rehearsal "sift".
const (
	siftRounds     = 40
	siftPerRound   = 8
	siftBodyBytes  = 256
	siftRoundBytes = siftPerRound * siftBodyBytes
)

// passStragglers sends traffic past a delayed, a leased and a backed-off message, while a replica is down.
// No disk may keep that traffic, and all three must be delivered after the leader has crashed.
func (r *rehearsal) passStragglers() {
	r.Plan.Limits.WALBytes = 8 << 10
	r.Plan.Limits.SegmentBytes = 8 << 10
	r.Plan.Limits.SiftBytes = 4 * siftRoundBytes
	r.Plan.Limits.SiftEvery = time.Second
	r.found()
	p := r.newPatron()
	settings := api.Settings{"retain": "0s"}
	if p.client.OneIn(2) {
		settings = api.Settings{"max-bytes": api.SettingValue(fmt.Sprint(8 * siftRoundBytes))}
	}
	p.open("stragglers", settings, api.Settings{"lease": "1h", "backoff": "1h"})
	p.must(p.batch(p.copies(1, 0, wire.Record{Delay: time.Hour})))
	p.passTraffic(1)
	p.must(p.batch(p.plain(2)))
	p.must(p.verb(wire.Nack, p.take(p.fetch(2))[1]))
	stragglers := []wire.Offset{1, siftPerRound + 2, siftPerRound + 3}

	late := cluster.Without(p.Except(p.leader()), p.frontend)[0]
	restart := late.Crash()
	p.passTraffic(siftRounds)
	restart()
	p.require(10*time.Second, "the replica that was down has caught up", func() bool {
		return late.Process != nil && late.Process.Node.Status().NotReady == ""
	})
	p.require(10*time.Second, "the disks have freed the traffic", func() bool {
		return p.largestPartition() < siftRounds*siftRoundBytes/3
	})
	p.expect("the messages that a read gets", offsetsOf(p.must(&api.Read{Topic: p.topic, Max: new(3)}).(*api.Messages).Messages), stragglers)

	// Either of the others may come to lead.
	p.crash(p.leader())
	p.turnTo(late)
	p.Sleep(time.Second)
	p.skipTime(time.Hour + time.Minute)
	p.Sleep(time.Second + soon)
	p.expect("the messages that are left to deliver", offsetsOf(p.takeAll()), stragglers)
}

func offsetsOf(messages []api.Message) (offsets []wire.Offset) {
	for _, m := range messages {
		offsets = append(offsets, m.Offset)
	}
	slices.Sort(offsets)
	return offsets
}

// passTraffic publishes messages, and acks them at once.
func (p *patron) passTraffic(rounds int) {
	for range rounds {
		stored := p.must(p.batch(p.copies(siftPerRound, siftBodyBytes, wire.Record{}))).(*api.Batched)
		p.expect("the messages of a batch that are refused", len(stored.Exceptions), 0)
		p.must(p.verb(wire.Ack, p.take(p.fetch(siftPerRound))...))
		p.Sleep(4 * roundTime)
	}
}

// largestPartition returns the most bytes of segments that any host has of the patron's partition.
func (p *patron) largestPartition() (most int64) {
	for _, h := range p.Hosts {
		var bytes int64
		for _, name := range h.Files("part/" + p.firstShard().String() + "/") {
			size, _ := h.Disk.Size(name)
			bytes += size
		}
		most = max(most, bytes)
	}
	return most
}
