package store

import (
	"errors"
	"io/fs"
	"math"
	"slices"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// Salvage makes a data directory with a damaged WAL usable again, by cutting the WAL off before the damage.
// That loses Raft state which the node has acknowledged, so approve is first shown what would be left of
// the catalog, and can refuse. Salvage returns how many synced frames are lost, or 0 if that is not known.
func Salvage(disk machine.Disk, approve func(catalog *Image) error) (lost uint64, err error) {
	r, err := newReplay(disk)
	if inconclusive(err) { // The frames after the place that could not be read may be intact.
		return 0, err
	}
	quarantineErr := checkQuarantineRequested(disk)
	refusal := approve(r.Image(wire.CatalogShard))
	if err := errors.Join(quarantineErr, refusal); err != nil {
		return 0, err
	}
	for _, dir := range []string{walDir, stateDir, partDir} {
		if err := disk.Mkdir(dir); err != nil {
			return 0, err
		}
	}
	last := r.head.LSN - 1
	for _, at := range []walPosition{r.head.nextGeneration(r.identity), r.head} {
		name := r.manifest.WALs.file(at)
		synced, _ := readSyncMarker(disk, r.identity, name) // The marker may be what is damaged.
		lost = max(lost, uint64(max(synced, last)-last))
		if at != r.head && r.manifest.Start.Generation < r.head.Generation {
			at.At = math.MaxInt64 // The other file has frames from before the head, which replay still needs.
		}
		if err := cutWAL(disk, r.identity, name, at.At, last); err != nil {
			return 0, err
		}
	}
	return lost, errors.Join(disk.SyncDir(walDir), disk.SyncDir("."))
}

// cutWAL zeroes a WAL file from a position on, so that no frame from after the damage can ever be replayed.
// It sets the sync markers to last only after that, so an interrupted salvage still shows as damage.
func cutWAL(disk machine.Disk, id Identity, name string, from int64, last LSN) error {
	size, err := disk.Size(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // A missing file is made afresh.
		return err
	}
	zeros := make([]byte, id.SectorBytes)
	for at := min(from, size); at < max(size, id.WALBytes); at += int64(len(zeros)) {
		if err := disk.WriteAt(name, at, zeros); err != nil {
			return err
		}
	}
	if err := disk.Sync(name); err != nil {
		return err
	}
	marker := pad(encodeSyncMarker(last), id.SectorBytes) // A drive replaces a bad sector only when all of it is written.
	if err := disk.WriteAt(name, 0, slices.Concat(marker, marker)); err != nil {
		return err
	}
	return disk.Sync(name)
}
