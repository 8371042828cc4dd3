package check

import (
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/detq/detq/core"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/fields"
)

// agreed is the checker for replicas' being equal:
//
//   - Replicas apply the same entry at an index, and reach the same state.
//   - At the end of the run they have the same messages on disk.
//   - No process's catalog goes back to an earlier revision.
type agreed struct {
	cluster   *cluster.Cluster
	entries   map[shardIndex]fingerprint // As the first replica to apply each entry had it.
	revisions map[*cluster.Process]wire.Revision
	originals map[shardIndex]replicaBytes // What the fingerprints were taken of. It is filled only if the run is recorded.
}

// replicaBytes is an entry as one replica has applied it, and the state that it has led to.
type replicaBytes struct {
	host        string
	data, state []byte
}

type shardIndex struct {
	shard wire.Shard
	// forced tells the logs apart that a shard has had. An unclean recovery begins another, which uses indexes again.
	forced wire.Revision
	index  wire.Index
}

type fingerprint struct {
	term  wire.Term
	data  uint64
	state uint64 // Zero at the indexes at which states are not compared.
}

func newAgreed(c *cluster.Cluster) agreed {
	return agreed{
		cluster:   c,
		entries:   map[shardIndex]fingerprint{},
		revisions: map[*cluster.Process]wire.Revision{},
		originals: map[shardIndex]replicaBytes{},
	}
}

func (a *agreed) stepped(p *cluster.Process, cat *catalog.Catalog) {
	before := a.revisions[p]
	if cat.Revision < before {
		a.cluster.Fail(cluster.Agreed, "%s has gone back from revision %d of the catalog to %d", p.Host.Name, before, cat.Revision)
	}
	if cat.Revision != before {
		a.revisions[p] = cat.Revision
	}
}

// applied compares an entry with what other replicas have applied at its index, and reports whether it is the first there.
func (a *agreed) applied(h *cluster.Host, entry machine.Applied) (first bool) {
	got := fingerprint{term: entry.Term, data: xxhash.Sum64(entry.Data)}
	if entry.Index%a.cluster.Plan.CompareEvery == 0 {
		state := xxhash.New()
		for _, piece := range entry.State() {
			_, _ = state.Write(piece) // A hash takes all that it is given.
		}
		got.state = state.Sum64()
	}
	key := shardIndex{entry.Shard, entry.Configuration.Forced, entry.Index}
	want, seen := a.entries[key]
	switch {
	case !seen:
		a.entries[key] = got
		if a.cluster.Journal.Recording {
			original := replicaBytes{host: h.Name, data: slices.Clone(entry.Data)}
			if got.state != 0 {
				original.state = slices.Concat(entry.State()...)
			}
			a.originals[key] = original
		}
	case want.term != got.term || want.data != got.data:
		a.cluster.Fail(cluster.Agreed, "%s applied another entry at index %d of %s than %s",
			h.Name, entry.Index, a.cluster.ShardName(entry.Shard), a.contrastEntry(key, entry))
	case want.state != got.state:
		a.cluster.Fail(cluster.Agreed, "%s has another state at index %d of %s than %s",
			h.Name, entry.Index, a.cluster.ShardName(entry.Shard), a.contrastState(key, entry))
	}
	return !seen
}

// contrastEntry names the replica that has first applied an index, and says how an entry differs from its entry.
func (a *agreed) contrastEntry(key shardIndex, entry machine.Applied) string {
	original, kept := a.originals[key]
	if !kept {
		return "was applied before"
	}
	decode := func(data []byte) (any, error) { return core.InspectEntry(data) }
	if entry.Shard == wire.ManagerShard {
		decode = fields.DecodeJSON
	}
	return fmt.Sprintf("%s did before: one of term %d (%s), not one of term %d (%s); %s", original.host,
		entry.Term, cluster.DescribeEntry(entry.Shard, entry.Data), a.entries[key].term, cluster.DescribeEntry(entry.Shard, original.data),
		fields.Contrast(entry.Data, original.data, decode))
}

// contrastState is like contrastEntry, for the state that an entry has led to.
func (a *agreed) contrastState(key shardIndex, entry machine.Applied) string {
	original, kept := a.originals[key]
	if !kept {
		return "was reached before"
	}
	decode := func(state []byte) (any, error) { return core.InspectState(a.cluster.Plan.Limits, state) }
	if entry.Shard == wire.ManagerShard {
		decode = fields.DecodeJSON
	}
	return fmt.Sprintf("%s had before: %s", original.host, fields.Contrast(slices.Concat(entry.State()...), original.state, decode))
}

type shardOffset struct {
	shard  wire.Shard
	offset wire.Offset
}

type storedMessage struct {
	stamp  wire.Stamp
	record string
}

// contrast says how a message differs from another.
func (m storedMessage) contrast(other storedMessage) string {
	if m.record == other.record {
		return fmt.Sprintf("its stamp is %d, not %d", m.stamp, other.stamp)
	}
	decode := func(data []byte) (any, error) {
		var record wire.Record
		return &record, wire.Decode(data, &record)
	}
	return fields.Contrast([]byte(m.record), []byte(other.record), decode)
}

// compareDisks cuts the power to all hosts, and compares the messages in every replica's files.
// Clients read only from leaders, so this is the check on the followers.
func (a *agreed) compareDisks(mayBeGone func(wire.Shard, wire.Offset) bool) (powerOn func()) {
	seen := map[shardOffset]storedMessage{}
	var undos []func()
	for _, h := range a.cluster.Hosts {
		undos = append(undos, h.PowerCut())
		disk := offlineStore{env: &machine.Env{Rand: h.RNG.Rand}, host: h, mayBeGone: mayBeGone}
		var err error
		disk.Store, err = store.Open(disk.env, h.Disk, a.cluster.Plan.Limits, h.Name)
		if err != nil {
			a.cluster.Fail(cluster.Durable, "%s cannot start: %v", h.Name, err)
			break
		}
		for _, shard := range disk.Shards() {
			a.compareShard(disk, shard, seen)
		}
	}
	return cluster.All(undos...)
}

func (a *agreed) compareShard(disk offlineStore, shard wire.Shard, seen map[shardOffset]storedMessage) {
	name := disk.host.Name
	for next := disk.First(shard); next < disk.Next(shard) && a.cluster.Violation() == nil; {
		batches, err := disk.read(shard, next)
		if err != nil || len(batches) == 0 || batches[0].First != next {
			a.cluster.Fail(cluster.Agreed, "%s cannot read offset %d of %s: %v", name, next, a.cluster.ShardName(shard), err)
		}
		for _, b := range batches {
			next = b.Next()
			for offset := b.First; b.IsGap() && offset < next; offset++ {
				if !disk.mayBeGone(shard, offset) {
					a.cluster.Fail(cluster.Agreed, "%s has a gap at offset %d of %s, where a message must be kept", name, offset, a.cluster.ShardName(shard))
				}
			}
			for offset, record := range b.All() {
				m := storedMessage{b.Stamp, string(record)}
				if other, found := seen[shardOffset{shard, offset}]; found && other != m {
					a.cluster.Fail(cluster.Agreed, "%s stores another message at offset %d of %s than its peers: %s",
						name, offset, a.cluster.ShardName(shard), m.contrast(other))
				}
				seen[shardOffset{shard, offset}] = m
			}
		}
	}
}

// An offlineStore is the store of a host that is down. No node drives it, so it runs its own disk jobs.
type offlineStore struct {
	*store.Store
	env       *machine.Env
	host      *cluster.Host
	mayBeGone func(wire.Shard, wire.Offset) bool
}

func (s offlineStore) read(shard wire.Shard, from wire.Offset) (batches []wire.Batch, err error) {
	s.Read(shard, store.Query{From: from, Count: 1000, Bytes: 1 << 20}, func(b []wire.Batch, e error) {
		batches = b
		err = e
	})
	for _, job := range s.env.Out.Jobs {
		s.Step(machine.JobDone{Job: job, Err: job.Run(s.host.Disk)})
	}
	s.env.Out.Jobs = nil
	return batches, err
}
