package store

import (
	"encoding/json"
	"errors"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/testutil/fuzztest"
	"github.com/detq/detq/internal/wire"
)

// Each target puts its input into a sound data directory under valid checksums, so that only the decoders stand in its way.

// A fixture is a data directory with sealed and unsealed segments, a state file, and frames after its checkpoint.
type fixture struct {
	*Replay
	t    tester
	disk *simdisk.Disk
}

func newFixture(t tester) fixture {
	h := openEmpty(t)
	h.rebase(1, "state")
	h.publish(1, 9)
	h.checkpoint(1)
	h.write(1, 0, "entry")
	h.settle()
	fx := fixture{t: t, disk: h.disk}
	var err error
	fx.Replay, err = newReplay(h.disk)
	fx.must(err)
	return fx
}

func (fx fixture) must(err error) {
	if err != nil {
		fx.t.Fatalf("prepare the directory: %v", err)
	}
}

func asBlock(content []byte) []byte {
	return fillBlockHeader(append(make([]byte, blockHeaderBytes), content...))
}

func (fx fixture) putManifest(content []byte) {
	fx.must(writeFile(fx.disk, manifestFile, asBlock(content)))
}

func (fx fixture) putState(content []byte) {
	data := asBlock(content)
	file := stateFile{Serial: fx.manifest.Serial + 1, Size: int64(len(data)), Checksum: crc32.ChecksumIEEE(data)}
	fx.must(writeFile(fx.disk, file.name(), data))
	fx.manifest.Files = append(fx.manifest.Files, file)
	fx.putManifest(wire.Encode(nil, &fx.manifest))
}

// checkVerdictsAgree checks that Verify and Open agree: the data directory is damaged,
// undecodable or of a newer format, or else it opens, answers reads, and opens again.
func (fx fixture) checkVerdictsAgree(t *testing.T, inputBytes int) {
	t.Helper()
	fuzztest.Bounded(t, inputBytes, func() {
		report, err := Verify(fx.disk, func(int64, int64) {})
		_, refusal := tryOpen(fx.disk)
		switch {
		case errors.Is(err, wire.ErrNewerVersion) && errors.Is(refusal, wire.ErrNewerVersion):
		case errors.Is(err, ErrUndecodable) && (refusal == nil || errors.Is(refusal, ErrUndecodable)): // Opening reads no segment.
		case err == nil && report.RaftStateLost != nil && errors.Is(refusal, ErrDamaged):
		case err != nil || report.RaftStateLost != nil || refusal != nil:
			t.Fatalf("verifying gives %v and %v, and opening %v", err, report.RaftStateLost, refusal)
		default:
			readEnds(t, open(t, fx.disk))
		}
	})
}

func readEnds(t *testing.T, h *harness) {
	t.Helper()
	for _, id := range h.Shards() {
		for _, from := range []wire.Offset{h.First(id), h.Next(id) - 1} {
			if _, err := h.read(id, Query{From: from, Count: 100, Bytes: 1000}); err != nil && !errors.Is(err, ErrDamaged) {
				t.Fatalf("read %s from %d: %v", id, from, err)
			}
		}
	}
}

func FuzzIdentity(f *testing.F) {
	f.Add(newFixture(f).identityText)
	f.Fuzz(func(t *testing.T, data []byte) {
		fx := newFixture(t)
		if id := new(Identity); json.Unmarshal(data, id) == nil {
			fx.must(writeIdentity(fx.disk, *id))
		} else {
			fx.must(writeFile(fx.disk, identityFile, data))
		}
		fx.checkVerdictsAgree(t, len(data))
	})
}

func FuzzManifest(f *testing.F) {
	seed := wire.Encode(nil, &newFixture(f).manifest)
	f.Add(seed, false)
	f.Add(seed, true)
	f.Fuzz(func(t *testing.T, data []byte, withoutIdentity bool) {
		fuzztest.Decode[manifest](t, data)
		fx := newFixture(t)
		fx.putManifest(data)
		if withoutIdentity { // Then the manifest's copy counts.
			fx.must(fx.disk.Remove(identityFile))
		}
		fx.checkVerdictsAgree(t, len(data))
	})
}

func FuzzStateFile(f *testing.F) {
	f.Add(wire.Encode(nil, &newFixture(f).states[0]))
	f.Add(wire.Encode(nil, &shardState{shard: 1, dropped: true}))
	f.Fuzz(func(t *testing.T, data []byte) {
		fuzztest.Decode[shardState](t, data)
		fx := newFixture(t)
		fx.putState(data)
		fx.checkVerdictsAgree(t, len(data))
	})
}

func FuzzFrame(f *testing.F) {
	sh := newFixture(f).shards[1]
	var all []byte
	for _, rec := range []record{
		{kind: entriesRecord, shard: 1, hard: sh.image.Hard, entries: sh.image.Entries},
		{kind: backfillRecord, shard: 1, batch: batchAt(1, sh.log.next)},
		{kind: skipRecord, shard: 1, first: 5},
		{kind: baseRecord, shard: 2, base: sh.image.Base},
		{kind: dropRecord, shard: 1},
	} {
		f.Add(wire.Encode(nil, &rec))
		all = wire.Encode(all, &rec)
	}
	f.Add(all)
	f.Fuzz(func(t *testing.T, records []byte) {
		fuzztest.Decode[record](t, records)
		fx := newFixture(t)
		frame := append(make([]byte, frameHeaderBytes), records...)
		fx.must((&frameJob{identity: fx.identity, file: walPair{}.file(fx.head), at: fx.head, size: len(frame), frame: pad(frame, tiny.SectorBytes)}).Run(fx.disk))
		fx.checkVerdictsAgree(t, len(records))
	})
}

// FuzzWALFile is the one target without valid checksums. It is for the sync markers and the frames' headers.
func FuzzWALFile(f *testing.F) {
	fx := newFixture(f)
	seed, err := readFile(fx.disk, fx.manifest.WALs.file(fx.head))
	fx.must(err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		fx := newFixture(t)
		fx.must(writeFile(fx.disk, fx.manifest.WALs.file(fx.head), data))
		fx.checkVerdictsAgree(t, len(data))
	})
}

// FuzzSegment replaces the first block and the index of a full segment.
func FuzzSegment(f *testing.F) {
	first := batchAt(1, 1)
	f.Add(wire.Encode(nil, &batchBlock{shard: 1, Batch: first}), wire.Encode(nil, &segmentIndex{{1, first.Stamp, 0}}))
	fx := newFixture(f)
	job := readJob{segment: fx.states[0].segments[0]}
	index, err := job.index(fx.disk, job.segment.file(1))
	fx.must(err)
	f.Add(wire.Encode(nil, &batchBlock{shard: 1, Batch: first}), wire.Encode(nil, &index))
	f.Fuzz(func(t *testing.T, batch, index []byte) {
		fuzztest.Decode[batchBlock](t, batch)
		fuzztest.Decode[segmentIndex](t, index)
		fx := newFixture(t)
		seg := &fx.states[0].segments[0]
		old, err := fx.disk.ReadAt(seg.file(1), 0, int(seg.Size))
		fx.must(err)
		_, others, _ := cutBlock(old)
		blocks := slices.Concat(asBlock(batch), others)
		footer := asBlock(index)
		seg.Size = int64(len(blocks))
		seg.FooterBytes = len(footer)
		fx.must(writeFile(fx.disk, seg.file(1), slices.Concat(blocks, footer)))
		fx.putState(wire.Encode(nil, &fx.states[0]))
		fx.checkVerdictsAgree(t, len(batch)+len(index))
	})
}
