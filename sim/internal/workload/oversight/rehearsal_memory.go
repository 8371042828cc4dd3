package oversight

import (
	"fmt"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/plan"
)

// stageStateBytes is the share of replicated state in the rehearsal "memory". An idle partition is less than a 64th of it, and so is small.
const stageStateBytes = 320 << 10

// fillMemory lets one partition's ids grow until the nodes are short of memory, and then lets the ids expire.
// The reference model judges every entry on the way.
func (r *rehearsal) fillMemory() {
	const dedupWindow = 5 * time.Minute
	r.Plan.Limits.WALBytes = 64 << 10
	r.Plan.Limits.StateBytes = stageStateBytes
	r.MemoryWasShort = true
	r.found()
	p := r.newPatron()
	p.open("small", nil, nil)
	p.open("large", nil, nil)
	first := p.publishes(p.withIDs(1))[0]
	p.must(first)
	p.publishIDsUntilRefused()
	p.expectPressure(peer.MemoryLow)

	// Only what takes memory is refused, and only in the large partition.
	p.mustFail(p.publishes(p.withIDs(1))[0], api.TooManyRequests, "short of memory")
	p.mustFail(p.publishes(p.copies(1, 0, wire.Record{Delay: time.Hour}))[0], api.TooManyRequests, "short of memory")
	p.expect("whether a known id is still found", p.must(first).(*api.Published).Duplicate, true)
	p.must(p.publishes(p.plain(1))[0])
	p.must(p.verb(wire.Ack, p.take(p.fetch(2))...))
	p.topic = "small"
	p.must(p.publishes(p.withIDs(1))[0])
	wide := &api.Admin{Action: api.TopicCreate, Topic: "wide", Settings: api.Settings{"partitions": "64"}}
	p.mustFail(wide, api.TooManyRequests, "no memory")

	// One replica that has no memory left stops the growth of all its partitions, and not their consumers.
	undo := plan.Pick(p.client.RNG, p.Hosts...).SqueezeMemory(stageStateBytes / 2)
	p.Sleep(machine.TickInterval + atOnce)
	p.mustFail(p.publishes(p.withIDs(1))[0], api.TooManyRequests, "short of memory")
	p.mustFail(&api.Admin{Action: api.GroupCreate, Topic: p.topic, Group: "more"}, api.TooManyRequests, "no memory")
	p.must(p.forward(p.take(p.fetch(1))[0]))
	undo()

	p.skipTime(dedupWindow + time.Second)
	p.Sleep(time.Second + soon)
	p.expectPressure(peer.MemoryOK)
	p.topic = "large"
	p.must(p.publishes(p.withIDs(1))[0])
	p.weighDelays()
}

// weighDelays requires that delayed messages are charged, and no more than docs/sizing.md says.
func (p *patron) weighDelays() {
	const count, leastBytes, mostBytes = 1000, 4, 37
	records := p.plain(count)
	for i := range records {
		records[i].Delay = p.client.Between(time.Hour, 24*time.Hour)
	}
	p.must(p.batch(p.plain(1))) // The partition then forgets what it had refused of the last batch, which would spoil the measure.
	node := p.leader().Process.Node
	before := node.Memory().State
	p.expect("the exceptions in a batch of delayed messages", len(p.must(p.batch(records)).(*api.Batched).Exceptions), 0)
	if charged := node.Memory().State - before; charged < count*leastBytes || charged > count*mostBytes {
		p.Abort(Rehearsed, "%d delayed messages are charged %d bytes, and not from %d to %d each", count, charged, leastBytes, mostBytes)
	}
}

// withIDs returns some small records, each with a new id.
func (p *patron) withIDs(count int) []wire.Record {
	records := p.plain(count)
	for i := range records {
		records[i].ID = fmt.Sprint(p.records - i)
	}
	return records
}

// publishIDsUntilRefused requires that ids are refused before they have cost the whole share, at 16 bytes each.
func (p *patron) publishIDsUntilRefused() {
	const perBatch, leastBytes = 250, 16
	for range stageStateBytes / leastBytes / perBatch {
		exceptions := p.must(p.batch(p.withIDs(perBatch))).(*api.Batched).Exceptions
		if len(exceptions) > 0 {
			p.expect("why an id is refused", exceptions[0].Cause, wire.MemoryFull)
			return
		}
	}
	p.Abort(Rehearsed, "no id is refused, though a node's state has %d of its %d bytes", p.frontend.Process.Node.Memory().State, stageStateBytes)
}

func (p *patron) expectPressure(want peer.MemoryPressure) {
	p.Sleep(atOnce)
	for _, h := range p.Hosts {
		p.expect("the memory pressure of "+h.Name, h.Process.Node.Status().MemoryPressure, want)
	}
}
