package store

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

const walSuffix = ".wal"

// A walNumber names a WAL file. A data directory begins with 0 and 1, and gets another for each file that it keeps.
type walNumber uint64

func (n walNumber) file() string { return walDir + "/" + strconv.FormatUint(uint64(n), 10) + walSuffix }

// A walPair is the two WAL files that are in use, by the parity of their generations. Its zero value means 0 and 1.
type walPair [2]walNumber

func (p *walPair) Code(c *wire.Codec) {
	wire.Uint(c, &p[0])
	wire.Uint(c, &p[1])
}

func (p walPair) number(generation uint64) walNumber {
	return cmp.Or(p[generation%2], walNumber(generation%2))
}

// file returns the name of the file in which a position is.
func (p walPair) file(at walPosition) string { return p.number(at.Generation).file() }

func (p walPair) files() []string { return []string{p.number(0).file(), p.number(1).file()} }

// WALFiles returns the names of the two WAL files that a data directory has in use. Any others only hold messages.
func WALFiles(disk machine.Disk) ([]string, error) {
	m, err := readManifest(disk)
	return m.WALs.files(), err
}

func isWALFile(name string) bool { return strings.HasSuffix(name, walSuffix) }

// createWAL writes and syncs an empty WAL file, whose sync marker has the given LSN.
func createWAL(disk machine.Disk, id Identity, name string, synced LSN) error {
	// The zeros are written and not merely allocated. Only then does a frame's sync change none of the file system's metadata.
	zeros := make([]byte, id.SectorBytes)
	for written := int64(0); written < id.WALBytes; written += int64(len(zeros)) {
		if err := disk.WriteAt(name, written, zeros); err != nil {
			return err
		}
	}
	if err := writeMarkerSlot(disk, id, name, int64(synced%2), synced); err != nil {
		return err
	}
	return disk.Sync(name)
}

// createBlankWAL durably makes an empty WAL file whose space is only allocated. To fill it with zeros would
// cost as much as the copy that keeping its predecessor has spared. See [blanks].
func createBlankWAL(disk machine.Disk, id Identity, name string) error {
	if err := disk.Allocate(name, id.WALBytes); err != nil {
		return err
	}
	for slot := range int64(2) {
		if err := writeMarkerSlot(disk, id, name, slot, 0); err != nil {
			return err
		}
	}
	if err := disk.Sync(name); err != nil {
		return err
	}
	return disk.SyncDir(walDir)
}

const (
	lightLoadFrames   = 8  // After this many small frames in a row, the load counts as light.
	zeroedAheadFrames = 64 // So many frames of one sector then share one change of metadata.
)

// blanks tracks the parts of the WAL's files that may never have been written. The first write to such a part changes
// the file system's metadata, which makes its sync slower. A large frame hardly notices that. When frames are small, zeros are written ahead of them.
type blanks struct {
	writtenTo   [2]int64 // For each file of the [walPair].
	smallFrames int      // How many of the last frames were small, in a row.
}

func newBlanks(id Identity, wals walPair) (b blanks) {
	for i, number := range wals {
		if number == 0 { // The first two files are filled when they are made.
			b.writtenTo[i] = id.WALBytes
		}
	}
	return b
}

// zerosAfter notes a frame that has been submitted, and returns how many zeros are to be written after its end.
func (b *blanks) zerosAfter(id Identity, end walPosition, isSmall bool) (zeros int64) {
	b.smallFrames++
	if !isSmall {
		b.smallFrames = 0
	}
	writtenTo := &b.writtenTo[end.Generation%2]
	if end.At > *writtenTo && b.smallFrames >= lightLoadFrames {
		zeros = max(min(int64(zeroedAheadFrames*id.SectorBytes), id.WALBytes-end.At), 0)
	}
	*writtenTo = max(*writtenTo, end.At+zeros)
	return zeros
}
