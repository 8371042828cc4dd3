package examine

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// This file damages the files of a store that runs. It must find that by itself, say so once, and repair what it has in memory.

// scrub runs the pass with which a store begins, and requires that it keeps to its rate.
func (r *rig) scrub() error {
	began := r.env.Now
	counters := &r.env.Counters
	reading := func(bytes uint64) time.Duration {
		return time.Duration(bytes) * time.Second / time.Duration(r.limits.ScrubRate)
	}
	if err := r.runUntil(time.Minute+reading(uint64(2*r.sound.Bytes)), func() bool { return counters.ScrubPasses > 0 }); err != nil {
		return err
	}
	took := r.env.Now.Sub(began)
	due := reading(counters.ScrubBytes)
	if counters.ScrubPasses != 1 || took < due-machine.TickInterval || took > due+due/2+5*machine.TickInterval {
		return cluster.Findingf("a node has scrubbed %d bytes in %s and finished %d passes, at a scrub-rate of %d",
			counters.ScrubBytes, took, counters.ScrubPasses, r.limits.ScrubRate)
	}
	return nil
}

// scrubSegment requires that a damaged segment is found: by a scrub, or by the check before a partition loses replicas.
func (e *examination) scrubSegment() error {
	r, err := e.start()
	if err != nil {
		return err
	}
	if err := e.verifyAgain(); err != nil {
		return err
	}
	reads := e.segmentReads()
	if len(reads) == 0 {
		return r.scrub()
	}
	damaged := plan.Pick(e.rng, reads...)
	messages := map[wire.Shard][]wire.Batch{} // Of the shards that the file may belong to.
	for _, shard := range r.store.Shards() {
		if isShared(damaged.file) || strings.HasPrefix(damaged.file, fmt.Sprint("part/", shard, "/")) {
			messages[shard], err = r.readAll(shard)
			if err != nil {
				return err
			}
		}
	}
	how := e.harm(damaged.file, damaged.at+int64(e.rng.IntN(damaged.size)))
	if err := plan.Pick(e.rng, r.scrub, r.verifyShards)(); err != nil {
		return cluster.Findingf("with %s, %v", how, err)
	}
	found := r.store.DamagedSegments()
	countFits := len(found) == 1 || len(found) > 1 && isShared(damaged.file)
	isElsewhere := func(d store.DamagedSegment) bool { return messages[d.Shard] == nil }
	isReported := r.logged("segment_damaged", damaged.file) == len(found) && r.env.Counters.FilesDamaged == uint64(len(found))
	if !countFits || slices.ContainsFunc(found, isElsewhere) || !isReported {
		return cluster.Findingf("with %s, a node that has read all its segments finds %+v, counts %d damaged files, and logs %+v",
			how, found, r.env.Counters.FilesDamaged, r.env.Out.LogLines)
	}
	for i, segment := range found {
		if err := r.repair(segment, messages[segment.Shard], len(found)-i-1); err != nil {
			return cluster.Findingf("with %s, %v", how, err)
		}
	}
	if err := r.survivesPowerCut(); err != nil {
		return cluster.Findingf("with %s, %v", how, err)
	}
	return nil
}

// readAll returns a shard's messages.
func (r *rig) readAll(shard wire.Shard) (all []wire.Batch, err error) {
	for from := r.store.First(shard); from < r.store.Next(shard); from = all[len(all)-1].Next() {
		var got []wire.Batch
		var readErr error
		r.store.Read(shard, store.Query{From: from, Count: 1 << 20, Bytes: 1 << 20}, func(batches []wire.Batch, err error) {
			got = batches
			readErr = err
		})
		if err := errors.Join(r.settle(), readErr); err != nil || len(got) == 0 || got[0].First != from {
			return nil, cluster.Findingf("a read of offset %d of shard %s gets %d batches: %v", from, shard, len(got), err)
		}
		all = append(all, got...)
	}
	return all, nil
}

// repair gives the store the messages of a damaged segment, as another replica would. It must then say so, and have only some others left.
func (r *rig) repair(damaged store.DamagedSegment, all []wire.Batch, others int) error {
	var batches []wire.Batch
	for _, batch := range all {
		if batch.First >= damaged.From && batch.First < damaged.Until {
			batches = append(batches, batch)
		}
	}
	before := r.env.Counters.FilesRepaired
	loggedBefore := r.logged("segment_mended", "")
	r.store.Repair(damaged, batches)
	began := r.store.Repairing()
	if err := r.settle(); err != nil {
		return err
	}
	repaired := r.env.Counters.FilesRepaired - before
	if !began || r.store.Repairing() || len(r.store.DamagedSegments()) != others || repaired != 1 || r.logged("segment_mended", "") != loggedBefore+1 {
		return cluster.Findingf("after a repair a node is still at it (%t), has the damage %+v, counts %d repairs, and has logged %+v",
			r.store.Repairing(), r.store.DamagedSegments(), repaired, r.env.Out.LogLines)
	}
	return nil
}

// survivesPowerCut requires that the copy is sound after a power cut, and has all the messages that it had.
func (r *rig) survivesPowerCut() error {
	r.disk.PowerCut(r.rng.Rand)
	report, err := r.verify()
	if err := errors.Join(err, damageIn(report)); err != nil || report.Messages < r.sound.Messages {
		return cluster.Findingf("verify finds %d of %d messages after the repair: %v", report.Messages, r.sound.Messages, err)
	}
	return nil
}

// verifyShards has the store read all segments of every shard, as a replica does before other copies are deleted.
func (r *rig) verifyShards() error {
	shards := r.store.Shards()
	for _, shard := range shards {
		r.store.Verified(shard)
	}
	if err := r.settle(); err != nil {
		return err
	}
	// The result must last for as long as the replica keeps asking, and not for ever.
	for range 10 {
		r.env.Now = r.env.Now.Add(time.Second)
		for _, shard := range shards {
			if !r.store.Verified(shard) {
				return cluster.Findingf("a node has read shard %s, and does not take it for verified", shard)
			}
		}
	}
	r.env.Now = r.env.Now.Add(time.Hour)
	for _, damaged := range r.store.DamagedSegments() {
		if r.store.Verified(damaged.Shard) {
			return cluster.Findingf("a node takes shard %s for verified, an hour after it has last read it", damaged.Shard)
		}
	}
	return r.settle()
}

// scrubOtherFile requires that any other file is written again, after which a power cut loses nothing.
func (e *examination) scrubOtherFile() error {
	r, err := e.start()
	if err != nil {
		return err
	}
	states := slices.DeleteFunc(e.disk.Files(), func(name string) bool {
		size, _ := e.disk.Size(name)
		return !strings.HasPrefix(name, "state/") || size == 0
	})
	file := plan.Pick(e.rng, "identity", "checkpoint", e.wals[0], e.wals[1])
	if len(states) > 0 && e.rng.OneIn(3) {
		file = plan.Pick(e.rng, states...)
	}
	size, _ := e.disk.Size(file)
	at := e.rng.Int64N(min(size, int64(e.limits.WALBytes)))
	var how string
	if file == "identity" || strings.HasPrefix(file, "wal/") { // A wrong bit in these may be in bytes that do not count.
		how = e.destroy(file, at/2)
	} else {
		how = e.harm(file, at)
	}
	if err := r.scrub(); err != nil {
		return cluster.Findingf("with %s, %v", how, err)
	}
	counters := r.env.Counters
	if r.logged("file_damaged", file) != 1 || len(r.env.Out.LogLines) != 1 || counters.FilesDamaged != 1 || counters.FilesRepaired != 1 {
		return cluster.Findingf("with %s, a scrub counts %d damaged files and %d repaired ones, and logs %+v",
			how, counters.FilesDamaged, counters.FilesRepaired, r.env.Out.LogLines)
	}
	if err := r.survivesPowerCut(); err != nil {
		return cluster.Findingf("with %s, %v", how, err)
	}
	return nil
}
