package store

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// withNewField encodes v as a release would that had added a field to it.
func withNewField(v wire.Coder) []byte { return append(wire.Encode(nil, v), 7) }

func wantUndecodable(t *testing.T, who string, err error, name string) {
	t.Helper()
	if !errors.Is(err, ErrUndecodable) || errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), name) {
		t.Errorf("%s: got %v; want that %s cannot be decoded", who, err, name)
	}
}

func (fx fixture) putIdentityWithNewField() {
	text := bytes.Replace(api.MustMarshal(fx.identity), []byte(`"node"`), []byte(`"colour":"red","node"`), 1)
	text = bytes.Replace(text, []byte(`"checksum":0`), fmt.Appendf(nil, `"checksum":%d`, crc32.Checksum(text, castagnoli)), 1)
	fx.must(writeFile(fx.disk, identityFile, text))
}

func (fx fixture) putManifestWithNewField() { fx.putManifest(withNewField(&fx.manifest)) }

// makeUndecodable makes the content of a file's block end in the middle of a number, under a new checksum.
func (fx fixture) makeUndecodable(name string, at int64) {
	fx.disk.Corrupt(name, func(content []byte) []byte {
		block, _, _ := cutBlock(content[at:])
		copy(content[at:], asBlock(bytes.Repeat([]byte{0xff}, len(block))))
		return content
	})
}

func TestWhatCannotBeDecodedIsRefusedUnchanged(t *testing.T) {
	for what, c := range map[string]struct {
		change func(fixture)
		name   string
	}{
		"the identity":   {fixture.putIdentityWithNewField, identityFile},
		"the checkpoint": {fixture.putManifestWithNewField, manifestFile},
		"the checkpoint, without an identity": {func(fx fixture) {
			fx.putManifestWithNewField()
			fx.disk.LoseFile(identityFile)
		}, manifestFile},
		"a state":        {func(fx fixture) { fx.putState(withNewField(&fx.states[0])) }, ".state"},
		"a state's head": {func(fx fixture) { fx.putState([]byte{0xff}) }, ".state"},
		"a record of the WAL": {func(fx fixture) {
			frame := append(make([]byte, frameHeaderBytes), 99, 1)
			fx.must((&frameJob{identity: fx.identity, file: walPair{}.file(fx.head), at: fx.head, size: len(frame), frame: pad(frame, tiny.SectorBytes)}).Run(fx.disk))
		}, ".wal"},
	} {
		t.Run(what, func(t *testing.T) {
			fx := newFixture(t)
			c.change(fx)
			before := contentOf(t, fx.disk)
			_, err := tryOpen(fx.disk)
			wantUndecodable(t, "Open", err, c.name)
			_, err = Verify(fx.disk, func(int64, int64) {})
			wantUndecodable(t, "Verify", err, c.name)
			_, err = Salvage(fx.disk, func(*Image) error { return nil })
			wantUndecodable(t, "Salvage", err, c.name)
			if !maps.Equal(contentOf(t, fx.disk), before) {
				t.Error("the directory has changed")
			}
		})
	}
}

func TestTheScrubStopsTheNodeAtWhatCannotBeDecoded(t *testing.T) {
	for what, c := range map[string]struct {
		change func(fixture)
		name   string
	}{
		"the identity":      {fixture.putIdentityWithNewField, identityFile},
		"the checkpoint":    {fixture.putManifestWithNewField, manifestFile},
		"a batch":           {func(fx fixture) { fx.makeUndecodable(fx.states[0].segments[0].file(1), 0) }, ".seg"},
		"a segment's index": {func(fx fixture) { fx.makeUndecodable(fx.states[0].segments[0].file(1), fx.states[0].segments[0].Size) }, ".seg"},
	} {
		t.Run(what, func(t *testing.T) {
			fx := newFixture(t)
			h := open(t, fx.disk)
			c.change(fx)
			_, err := Verify(fx.disk, func(int64, int64) {})
			wantUndecodable(t, "Verify", err, c.name)
			h.scrubOnce(h.disk)
			wantUndecodable(t, "the scrub", h.env.Out.Fatal, c.name)
			if h.env.Counters.FilesDamaged > 0 {
				t.Errorf("it counts as damage: %+v", h.env.Out.LogLines)
			}
		})
	}
}

func TestAWholeBlockOfAnotherKindIsDamage(t *testing.T) {
	h, frames := populated(t)
	f := contentOf(t, h.disk)
	full := h.shards[1].log.segments[0]
	segment := full.file(1)
	for kind, stray := range map[string]string{
		"sync marker": f[walFiles[0]], "frame": f[walPair{}.file(frames[0])][frames[0].At:], "state": f[f.named(t, ".state")[0]],
		"manifest": f[manifestFile], "batch": f[segment], "index": f[segment][full.Size:],
	} {
		if kind != "manifest" {
			f.with(manifestFile, stray).refused(t, "a stray "+kind, ErrDamaged, manifestFile)
		}
		overwritten := stray + f[segment][min(len(stray), len(f[segment])):]
		err := open(t, f.with(segment, overwritten).disk(t)).scan(1)
		if kind != "batch" && !errors.Is(err, ErrDamaged) {
			t.Errorf("a stray %s in a segment: got %v", kind, err)
		}
	}
}

func TestRaisingTheFormatSurvivesAPowerCutAtAnyPoint(t *testing.T) {
	seen := map[string]bool{}
	for steps, finished := 0, false; !finished; steps++ {
		for seed := range uint64(8) {
			h, _ := populated(t)
			h.RaiseFormat(wire.Version2)
			h.Flush()
			done, _ := h.run(machine.CheckpointQueue, h.disk.DyingAfter(steps))
			if h.Format() != wire.Version1 {
				t.Fatal("the format has risen before the store has heard from its job")
			}
			finished = done.Err == nil
			h.disk.PowerCut(rand.New(rand.NewPCG(seed, uint64(steps))))

			id, err := readIdentity(h.disk)
			must(t, err)
			again := open(t, h.disk)
			state := fmt.Sprintf("identity %d, copy %d", id.Format, again.Format())
			seen[state] = true
			if finished && again.Format() != wire.Version2 {
				t.Fatalf("after the whole job: %s", state)
			}
			again.settle()
			if int(again.Format()) != id.Format {
				t.Fatalf("after %d steps, with %s, the store comes to rest at format %d", steps, state, again.Format())
			}
			h.wantSame(t, h.disk, state)
		}
	}
	// The old release looks at the identity, so the copy must never be ahead of that.
	want := []string{"identity 1, copy 1", "identity 2, copy 1", "identity 2, copy 2"}
	if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, want) {
		t.Fatalf("power cuts have left %q", got)
	}
}

func TestARaisedFormatOutlivesACheckpointAndTheLossOfTheIdentity(t *testing.T) {
	h, _ := populated(t)
	h.checkpointWanted = true
	h.needsFullCheckpoint = true
	h.Flush() // This checkpoint writes the identity as it was.
	h.RaiseFormat(wire.Version2)
	h.settle()
	h.checkpoint(1)
	h.RaiseFormat(wire.Version1)
	h.settle()
	h.disk.LoseFile(identityFile)
	open(t, h.disk).settle()
	if id, err := readIdentity(h.disk); err != nil || id.Format != int(wire.Version2) {
		t.Fatalf("got %+v, %v", id, err)
	}
}
