package check

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/node/backup"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload"
)

// A restoration is the part of the "restored" checker that needs no node. It restores a backup as an unlucky
// operator would: first from damaged copies, then with a restore that fails half way, and under the wrong name.
type restoration struct {
	backup workload.Backup
	disk   *simdisk.Disk
	limits machine.Limits
	rng    plan.RNG
}

// run leaves the backup restored on the disk, for a node of a name, or says what is wrong.
func (r restoration) run(node string) error {
	summary, err := backup.Check(bytes.NewReader(r.backup.File), r.limits, func(int64) {})
	if err != nil || summary != r.backup.Summary || summary.Bytes != int64(len(r.backup.File)) {
		return cluster.Findingf("it has %d bytes and was taken as %+v, and a check finds %+v, %v",
			len(r.backup.File), r.backup.Summary, summary, err)
	}
	if err := errors.Join(r.refusesDamagedCopies(), r.failsHalfWay(node)); err != nil {
		return err
	}

	name := plan.Pick(r.rng, node, "node1")
	var read int64
	summary, err = r.restore(r.backup.File, r.disk, name, func(bytes int64) { read = bytes })
	if err != nil || summary != r.backup.Summary || read != summary.Bytes {
		return cluster.Findingf("it was taken as %+v, and its restore reads %d bytes and ends with %+v, %v",
			r.backup.Summary, read, summary, err)
	}
	r.disk.PowerCut(r.rng.Rand) // A restore that has returned must have synced everything.
	if _, err := r.restore(r.backup.File, r.disk, name, func(int64) {}); err == nil {
		return errors.New("a second restore overwrites the first")
	}
	if err := backup.Name(r.disk, r.limits, node); err != nil {
		return cluster.Findingf("its node cannot be given another name: %v", err)
	}
	r.disk.PowerCut(r.rng.Rand)
	return r.matchesSummary(node)
}

func (r restoration) restore(file []byte, disk machine.Disk, node string, progress func(int64)) (backup.Summary, error) {
	return backup.Restore(bytes.NewReader(file), backup.Target{Disk: disk, Node: node, Limits: r.limits, Rand: r.rng.Rand}, progress)
}

// refusesDamagedCopies requires that a check refuses each of some damaged copies, and that a restore of one leaves nothing behind.
func (r restoration) refusesDamagedCopies() error {
	const copies = 3
	for n := range copies {
		file, how, want := r.damagedCopy()
		_, err := backup.Check(bytes.NewReader(file), r.limits, func(int64) {})
		if err == nil || want != nil && !errors.Is(err, want) {
			return cluster.Findingf("a check of a copy %s ends with: %v", how, err)
		}
		if n > 0 {
			continue
		}
		_, err = r.restore(file, r.disk, "node1", func(int64) {})
		left, _ := r.disk.List(".")
		if err == nil || want != nil && !errors.Is(err, want) || len(left) > 0 {
			return cluster.Findingf("a restore of a copy %s leaves %q, and ends with: %v", how, left, err)
		}
	}
	return nil
}

// damagedCopy returns a damaged copy of the file, what was done to it, and the error that is due, or nil for any.
func (r restoration) damagedCopy() (file []byte, how string, want error) {
	const headerBytes = len(backup.Magic) + 4
	const blockOverheadBytes = 13
	file = slices.Clone(r.backup.File)
	starts := []int{headerBytes}
	for at := headerBytes; at < len(file); {
		at += blockOverheadBytes + int(binary.LittleEndian.Uint32(file[at+1:]))
		starts = append(starts, at)
	}
	block := r.rng.IntN(len(starts) - 1)
	from := starts[block]
	to := starts[block+1]
	at := plan.Pick(r.rng, from+r.rng.IntN(blockOverheadBytes), from+r.rng.IntN(to-from))
	switch r.rng.IntN(8) {
	case 0:
		at = plan.Pick(r.rng, from, at, r.rng.IntN(headerBytes))
		return file[:at], fmt.Sprint("that ends at byte ", at), backup.ErrDamaged
	case 1:
		return append(file, 0), "with a byte added", backup.ErrDamaged
	case 2:
		return slices.Delete(file, from, to), fmt.Sprint("without block ", block), backup.ErrDamaged
	case 3:
		return slices.Concat(file[:to], file[from:]), fmt.Sprint("with a repeat of block ", block), backup.ErrDamaged
	case 4:
		file[len(backup.Magic)] = byte(wire.LatestVersion + 1)
		return file, "of the next format", wire.ErrNewerVersion
	case 5:
		file[r.rng.IntN(len(backup.Magic))] ^= 1
		return file, "with a wrong first line", nil
	default:
		file[at] ^= 1 << r.rng.IntN(8)
		return file, fmt.Sprint("with a wrong bit in byte ", at), backup.ErrDamaged
	}
}

// failsHalfWay has a restore meet the end of its process, one failed call or a full disk.
// The restore must say so, and no node may start on a part of the backup.
func (r restoration) failsHalfWay(node string) error {
	setUpCalls := 2 * r.limits.WALBytes / r.limits.SectorBytes // These fill the WAL's files with zeros.
	calls := plan.Pick(r.rng, r.rng.IntN(30), setUpCalls+r.rng.IntN(150), setUpCalls+r.rng.IntN(150))
	failed := false
	once := r.rng.OneIn(2)
	disk := simdisk.NewFailing(r.disk, func(call simdisk.Call) error {
		if !call.Writes {
			return nil
		}
		calls--
		if calls == -1 || calls < 0 && !once {
			failed = true
			return machine.ErrIO
		}
		return nil
	})
	_, err := r.restore(r.backup.File, disk, node, func(int64) {})
	if failed != (err != nil) {
		return cluster.Findingf("a restore in which a write has failed (%t) ends with: %v", failed, err)
	}
	if r.rng.OneIn(2) {
		r.disk.PowerCut(r.rng.Rand)
	}
	_, err = store.Verify(r.disk, func(_, _ int64) {})
	if failed && errors.Is(err, store.ErrEmpty) {
		return nil
	}
	if failed && err != nil {
		if _, err := store.Open(&machine.Env{Rand: r.rng.Rand}, r.disk, r.limits, node); err == nil {
			return errors.New("a node can start on a restore that has failed")
		}
		return nil // The next restore must take its place.
	}
	// No write has failed, or only the very last. A node can start, so all must be there.
	err = r.matchesSummary(node)
	names, _ := r.disk.List(".")
	for _, name := range names {
		r.disk.LoseFile(name)
	}
	return err
}

// matchesSummary requires that the restored data directory is sound, has a name, and holds what the backup's summary says.
func (r restoration) matchesSummary(node string) error {
	report, err := store.Verify(r.disk, func(_, _ int64) {})
	err = errors.Join(append(report.Damaged, report.RaftStateLost, err)...)
	if err != nil {
		return cluster.Findingf("the restored data directory is not sound: %v", err)
	}
	var replay store.Replay
	if err := replay.Restart(r.disk); err != nil {
		return err
	}
	image := replay.Image(wire.CatalogShard)
	if image == nil {
		return errors.New("the restored data directory has no catalog")
	}
	cat, err := catalog.Restore(image.Base.Whole(), image.Data())
	if err != nil {
		return err
	}
	if report.Node != node || len(cat.Members) != 1 || cat.Members[0].Name != node {
		return cluster.Findingf("the restored node should be %s, and is %s, with the members %+v", node, report.Node, cat.Members)
	}

	found := backup.Summary{Messages: report.Messages, Bytes: r.backup.Summary.Bytes}
	found.Format, _ = store.FormatOf(r.disk) // Verify has read the identity.
	for _, t := range cat.Topics() {
		if !t.Deleted {
			found.Topics++
			found.Groups += len(t.Groups)
			found.Partitions += t.Settings.Partitions
		}
	}
	if cat.Keyring != nil {
		found.EncryptionKey = string(cat.Keyring.Master)
	}
	if found != r.backup.Summary {
		return cluster.Findingf("its summary is %+v, and the restored data directory has %+v", r.backup.Summary, found)
	}
	return nil
}
