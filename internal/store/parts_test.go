package store

import (
	"bytes"
	"strings"
	"testing"

	"github.com/detq/detq/internal/wire"
)

func openWithParts(t *testing.T) *harness {
	t.Helper()
	h := openEmpty(t)
	h.RaiseFormat(wire.Version2)
	h.rebase(1, "head")
	h.settle()
	return h
}

// checkpointPieces gives shard 1 a state with some pieces after its first, and has a checkpoint write it.
func (h *harness) checkpointPieces(pieces ...[]byte) {
	h.images[1].Base.State = append([][]byte{[]byte("head")}, pieces...)
	h.SetDirty(1)
	h.checkpointWanted = true
	h.settle()
}

// partFiles returns the contents of the part files, oldest first.
func (h *harness) partFiles() (contents []string) {
	for _, name := range h.disk.Files() {
		if strings.HasSuffix(name, ".parts") {
			content, _ := readFile(h.disk, name)
			contents = append(contents, string(content))
		}
	}
	return contents
}

func (h *harness) expectPartFiles(when string, want ...[]byte) {
	h.t.Helper()
	if got, want := strings.Join(h.partFiles(), "|"), string(bytes.Join(want, []byte("|"))); got != want {
		h.t.Fatalf("%s, the part files have %q, want %q", when, got, want)
	}
}

func TestAPieceIsWrittenOnceAndFreedWhenMostOfItsFileIsDead(t *testing.T) {
	piece := func(letter string) []byte { return bytes.Repeat([]byte(letter), tiny.ChunkBytes/2) }
	a, b, c, d := piece("a"), piece("b"), piece("c"), piece("d")
	h := openWithParts(t)
	h.checkpointPieces(a, b, c)
	h.checkpointPieces(a, b, c, d)
	abc := bytes.Join([][]byte{a, b, c}, nil)
	h.expectPartFiles("after a piece is added", abc, d)

	h = open(t, h.disk)
	read := h.images[1].Base.State[1:]
	h.checkpointPieces(read...)
	h.expectPartFiles("after a restart", abc, d)

	h.checkpointPieces(read[2])
	h.expectPartFiles("after three pieces are dropped", abc)
	h.checkpointPieces(read[2])
	h.expectPartFiles("after one more checkpoint", c)
	h.Drop(1)
	h.settle()
	h.expectPartFiles("after the shard is dropped")
}

func TestAStagedSnapshotDoesNotPassThroughTheWAL(t *testing.T) {
	h := openWithParts(t)
	state := [][]byte{[]byte("head"), bytes.Repeat([]byte("a"), 4*tiny.WALBytes)}
	h.Stage(1, state)
	if !h.Staging(1) {
		t.Fatal("the pieces count as written before any checkpoint")
	}
	h.settle()
	before := h.env.Counters.LogBytes
	h.images[1].Base.State = state
	h.SaveBase(1, h.images[1].Base)
	h.settle()
	if logged := h.env.Counters.LogBytes - before; logged > uint64(tiny.SectorBytes) {
		t.Errorf("the snapshot has put %d bytes into the WAL", logged)
	}
	if got := open(t, h.disk).images[1].Base.Whole(); !bytes.Equal(got, bytes.Join(state, nil)) {
		t.Errorf("after a restart, the state has %d bytes", len(got))
	}
}
