package store

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// The package comment shows the WAL's layout. These are its reasons:
//
//   - Each frame is padded to whole sectors, so that writing one can never tear the one before.
//   - The two files are zeroed once and then used in turn, because syncing a file that does not grow costs a third as much.
//     Only under heavy load is one kept and replaced. See keep.go.
//   - A file therefore still has frames from its earlier generations. Each frame's label has
//     its generation and LSN, so that those are not taken for new ones.
//   - The label also has the data directory's id. Clients never see that, so a message's body cannot pose as a frame.
const (
	frameLabelBytes  = 24
	frameHeaderBytes = blockHeaderBytes + frameLabelBytes
	syncMarkerBytes  = 8 // The size of a sync marker's content, without its block header.
)

// firstFrameAt returns where a WAL file's frames begin, after the two sectors for sync markers.
func (id Identity) firstFrameAt() int64 { return 2 * int64(id.SectorBytes) }

// A walPosition is where a frame is or will be, with the LSN that it must have.
type walPosition struct {
	Generation uint64 // Counts the changes from one WAL file to the other. Its parity says which file is meant.
	At         int64  // The position in that file, which is a multiple of the sector size.
	LSN        LSN
}

func (p *walPosition) Code(c *wire.Codec) {
	wire.Uint(c, &p.Generation)
	codeFilePosition(c, &p.At)
	wire.Uint(c, &p.LSN)
}

// nextGeneration returns the position that the same frame would have at the start of the other file.
func (p walPosition) nextGeneration(id Identity) walPosition {
	return walPosition{Generation: p.Generation + 1, At: id.firstFrameAt(), LSN: p.LSN}
}

// label returns the bytes with which the content of the frame at this position must begin.
func (p walPosition) label(id Identity) (label [frameLabelBytes]byte) {
	binary.LittleEndian.PutUint64(label[0:], uint64(id.DataDir))
	binary.LittleEndian.PutUint64(label[8:], p.Generation)
	binary.LittleEndian.PutUint64(label[16:], uint64(p.LSN))
	return label
}

// matchesHeader reports whether a frame's header is whole, and has the label of this position.
func (p walPosition) matchesHeader(id Identity, header []byte) bool {
	label := p.label(id)
	return len(header) == frameHeaderBytes && bytes.Equal(header[blockHeaderBytes:], label[:])
}

// pad appends zeros up to a whole number of sectors.
func pad(data []byte, sector int) []byte {
	return append(data, make([]byte, padded(len(data), sector)-len(data))...)
}

func padded(size, sector int) int { return (size + sector - 1) / sector * sector }

// A frameJob writes one frame, syncs it, and then writes its sync marker. The marker is not synced: the next
// frame's sync or a [syncMarkersJob] does that. So a marker may trail what is durable, but is never ahead of it.
type frameJob struct {
	identity Identity
	file     string
	at       walPosition
	size     int      // The frame's size without its padding.
	frame    []byte   // The padded frame. Run fills in its header.
	zeros    int64    // How many to write after the frame. See [blanks].
	retired  []string // The WAL files that have gone out of use since the frame before.
}

func (*frameJob) Queue() machine.IOQueue { return machine.LogQueue }

func (j *frameJob) Run(disk machine.Disk) error {
	for _, name := range j.retired {
		disk.Release(name)
	}
	name := j.file
	label := j.at.label(j.identity)
	copy(j.frame[blockHeaderBytes:], label[:])
	fillBlockHeader(j.frame[:j.size])
	if err := disk.WriteAt(name, j.at.At, j.frame); err != nil {
		return walWriteError(name, err)
	}
	if j.zeros > 0 {
		if err := disk.WriteAt(name, j.at.At+int64(len(j.frame)), make([]byte, j.zeros)); err != nil {
			return walWriteError(name, err)
		}
	}
	if err := disk.Sync(name); err != nil {
		return walSyncError(name, err)
	}
	return walWriteError(name, writeSyncMarker(disk, j.identity, name, j.at.LSN))
}

// A syncMarkersJob makes the last sync marker durable, when no further frame has done so.
type syncMarkersJob struct{ wals walPair }

func (*syncMarkersJob) Queue() machine.IOQueue        { return machine.LogQueue }
func (j *syncMarkersJob) Run(disk machine.Disk) error { return syncWALFiles(disk, j.wals) }

func syncWALFiles(disk machine.Disk, wals walPair) error {
	for _, name := range wals.files() {
		if err := disk.Sync(name); err != nil {
			return walSyncError(name, err)
		}
	}
	return nil
}

// writeSyncMarker records that a frame of a file is synced. Markers
// alternate between two slots, in two sectors, so a torn one leaves the one before.
func writeSyncMarker(disk machine.Disk, id Identity, name string, lsn LSN) error {
	return writeMarkerSlot(disk, id, name, int64(lsn%2), lsn)
}

func writeMarkerSlot(disk machine.Disk, id Identity, name string, slot int64, lsn LSN) error {
	return disk.WriteAt(name, slot*int64(id.SectorBytes), encodeSyncMarker(lsn))
}

func encodeSyncMarker(lsn LSN) []byte {
	return fillBlockHeader(binary.LittleEndian.AppendUint64(make([]byte, blockHeaderBytes, blockHeaderBytes+syncMarkerBytes), uint64(lsn)))
}

// readMarkerSlot returns the LSN in one of a file's two slots. A slot that is torn or was never written is not intact, and is no error.
func readMarkerSlot(disk machine.Disk, id Identity, name string, slot int64) (lsn LSN, intact bool, err error) {
	sector, err := disk.ReadAt(name, slot*int64(id.SectorBytes), blockHeaderBytes+syncMarkerBytes)
	if err != nil {
		return 0, false, readError(name, err)
	}
	marker, _, ok := cutBlock(sector)
	if !ok || len(marker) != syncMarkerBytes {
		return 0, false, nil
	}
	return LSN(binary.LittleEndian.Uint64(marker)), true, nil
}

// repairSyncMarkers writes a marker of zero into each slot that is not intact. The next marker may go to the
// other slot. If a crash tore that one too, the file would have no intact marker, and would look damaged.
func repairSyncMarkers(disk machine.Disk, id Identity, names ...string) error {
	for _, name := range names {
		for slot := range int64(2) {
			_, intact, err := readMarkerSlot(disk, id, name, slot)
			if err == nil && !intact {
				err = writeMarkerSlot(disk, id, name, slot, 0)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// readSyncMarker returns the highest LSN that a WAL file's sync markers have. It also checks the file's size.
func readSyncMarker(disk machine.Disk, id Identity, name string) (LSN, error) {
	size, err := disk.Size(name)
	if err != nil {
		return 0, readError(name, err)
	}
	if size < id.WALBytes {
		return 0, damaged(name, size, fmt.Sprintf("the file should have at least %d bytes", id.WALBytes))
	}
	var highest LSN
	found := false
	for slot := range int64(2) {
		marker, intact, err := readMarkerSlot(disk, id, name, slot)
		if err != nil {
			return 0, err
		}
		highest = max(highest, marker)
		found = found || intact
	}
	if !found {
		return 0, damaged(name, 0, "neither sync marker is intact")
	}
	return highest, nil
}

// readFrame returns the frame at a position, without its padding, or nil if no intact frame is there.
func readFrame(disk machine.Disk, id Identity, name string, at walPosition) ([]byte, error) {
	header, err := disk.ReadAt(name, at.At, frameHeaderBytes)
	if err != nil {
		return nil, readError(name, err)
	}
	if !at.matchesHeader(id, header) {
		return nil, nil
	}
	size := blockHeaderBytes + int(binary.LittleEndian.Uint32(header[4:]))
	frame, err := disk.ReadAt(name, at.At, size)
	if err != nil {
		return nil, readError(name, err)
	}
	if _, _, intact := cutBlock(frame); !intact || len(frame) < frameHeaderBytes {
		return nil, nil
	}
	return frame, nil
}
