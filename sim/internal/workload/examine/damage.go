package examine

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// blockHeaderBytes is the size of a block's checksum and length, as the comment of package store has them.
const blockHeaderBytes = 8

// harm damages a file at a position, and says how.
func (e *examination) harm(file string, at int64) (how string) {
	if e.rng.IntN(5) < 2 {
		return e.flipBit(file, at)
	}
	return e.destroy(file, at)
}

// destroy is harm that shows whatever the file's bytes mean.
func (e *examination) destroy(file string, at int64) (how string) {
	switch e.rng.IntN(3) {
	case 0:
		e.disk.LoseFile(file)
		return file + " deleted"
	case 1:
		e.disk.Corrupt(file, func(content []byte) []byte { return content[:at] })
		return fmt.Sprintf("%s cut off at byte %d", file, at)
	default:
		e.disk.BreakSector(file, at)
		return fmt.Sprintf("a bad sector at byte %d of %s", at, file)
	}
}

func (e *examination) flipBit(file string, at int64) (how string) {
	e.disk.Corrupt(file, func(content []byte) []byte {
		content[at] ^= 1 << e.rng.IntN(8)
		return content
	})
	return fmt.Sprintf("a wrong bit in byte %d of %s", at, file)
}

// damageSegment damages a part of a segment that a node relies on. Verify must name that file alone, and the node must start.
func (e *examination) damageSegment() error {
	reads := e.segmentReads()
	if len(reads) == 0 {
		return e.damageFrame()
	}
	r := plan.Pick(e.rng, reads...)
	other := plan.Pick(e.rng, reads...)
	var how string
	if other.file != r.file && strings.HasPrefix(r.file, "part/") && e.rng.OneIn(3) {
		content, _ := e.disk.ReadAt(other.file, 0, 1<<30)
		e.disk.Corrupt(r.file, func([]byte) []byte { return slices.Clone(content) })
		how = fmt.Sprintf("the content of %s in %s", other.file, r.file)
	} else {
		how = e.harm(r.file, r.at+int64(e.rng.IntN(r.size)))
	}
	report, err := e.verify()
	countsTooMany := report.Messages > e.sound.Messages || report.Messages == e.sound.Messages && !e.anyGaps
	if err != nil || report.RaftStateLost != nil || !namesOnly(report.Damaged, r.file) || countsTooMany {
		return cluster.Findingf("with %s, verify reports %+v, %v", how, report, err)
	}
	size, _ := e.disk.Size(r.file)
	s, err := e.open(e.disk)
	if err != nil {
		return cluster.Findingf("with %s, a node cannot start: %v", how, err)
	}
	isShort := size < r.at+int64(r.size) // A start looks only at the segments' sizes.
	if damaged := s.DamagedSegments(); len(damaged) > 1 && !isShared(r.file) || isShort && len(damaged) == 0 {
		return cluster.Findingf("with %s, a node starts with the damaged segments %+v", how, damaged)
	}
	return nil
}

func (e *examination) segmentReads() []read {
	return slices.DeleteFunc(slices.Clone(e.reads), func(r read) bool { return !e.hasOnlyMessages(r.file) })
}

func namesOnly(damage []error, file string) bool {
	namesOther := func(err error) bool { return !errors.Is(err, store.ErrDamaged) || !strings.Contains(err.Error(), file) }
	return (len(damage) == 1 || len(damage) > 1 && isShared(file)) && !slices.ContainsFunc(damage, namesOther)
}

// damageIdentity damages the one file that has a copy. Verify must name it, and the node must start as itself.
func (e *examination) damageIdentity() error {
	const file = "identity"
	before, _ := store.FormatOf(e.disk)
	content, _ := e.disk.ReadAt(file, 0, 1<<30)
	// JSON's keys match in any case, so a wrong bit in one may change nothing. One in a digit always does.
	var digits []int64
	for at, b := range content {
		if '0' <= b && b <= '9' {
			digits = append(digits, int64(at))
		}
	}
	how := e.harm(file, plan.Pick(e.rng, digits...))
	report, err := e.verify()
	if err != nil || report.RaftStateLost != nil || !namesOnly(report.Damaged, file) || report.Node != e.node {
		return cluster.Findingf("with %s, verify reports %+v, %v", how, report, err)
	}
	s, err := e.open(e.disk)
	if err != nil || s.Identity().Node != e.node || s.Format() > before || s.Boot() < 2 {
		return cluster.Findingf("with %s, a node does not start as itself: %v", how, err)
	}
	return nil
}

// damageRaftState damages a file without which a node cannot prove what it has acknowledged.
func (e *examination) damageRaftState() error {
	file := plan.Pick(e.rng, append(e.filesRead("state/"), "checkpoint", "checkpoint", e.wals[0], e.wals[1], "part")...)
	size, _ := e.disk.Size(file)
	var how string
	switch isWAL := strings.HasPrefix(file, "wal/"); {
	case isWAL && e.rng.OneIn(2):
		how = e.flipBit(file, 0) + ", and " + e.flipBit(file, int64(e.limits.SectorBytes)) // Those are both sync markers.
	case isWAL || size == 0:
		e.disk.LoseFile(file)
		how = file + " deleted"
	case strings.HasSuffix(file, ".parts"): // The first read of it is that of a part. Other bytes may be dead.
		part := e.reads[slices.IndexFunc(e.reads, func(r read) bool { return r.file == file })]
		how = e.harm(file, part.at+int64(e.rng.IntN(part.size)))
	default:
		how = e.harm(file, e.rng.Int64N(size))
	}
	// Without states, what is left could be a new directory.
	if file == "checkpoint" && len(e.filesRead("state/")) > 0 && e.rng.OneIn(3) {
		e.disk.LoseFile("identity")
		how += ", and no identity"
		file = "identity"
	}
	if err := e.refusesToStart(how, file); err != nil {
		return err
	}
	return e.quarantine(how)
}

// refusesToStart requires that verifying and starting both find Raft state lost in a file, and change nothing.
func (e *examination) refusesToStart(how, file string) error {
	before := e.fingerprint()
	report, err := e.verify()
	if err != nil || !namesOnly([]error{report.RaftStateLost}, file) {
		return cluster.Findingf("with %s, verify reports %+v, %v", how, report, err)
	}
	if _, err := e.open(e.disk); !errors.Is(err, store.ErrDamaged) {
		return cluster.Findingf("with %s, a start finds no damage, and ends with: %v", how, err)
	}
	if e.fingerprint() != before {
		return cluster.Findingf("with %s, verifying or starting has changed files", how)
	}
	return nil
}

// writeAsLaterRelease makes a file pass its checksum with content that this release cannot read.
// That is no damage: every tool must refuse the directory, and leave it alone.
func (e *examination) writeAsLaterRelease() error {
	file := "checkpoint"
	want := store.ErrUndecodable
	frames := e.frames()
	switch choice := e.rng.IntN(3); {
	case choice == 0:
		file = "identity"
		want = wire.ErrNewerVersion
		later := fmt.Appendf(nil, `{"format":%d,"node":{}}`, store.Format+1)
		e.disk.Corrupt(file, func([]byte) []byte { return later })
	case choice == 1 && len(frames) > 0:
		f := plan.Pick(e.rng, frames...)
		file = f.file
		e.disk.Corrupt(file, func(content []byte) []byte {
			content[f.at+frameHeaderBytes] = 99 // No record has this kind.
			seal(content[f.at : f.at+int64(f.size)])
			return content
		})
	default:
		e.disk.Corrupt(file, func([]byte) []byte { return seal(bytes.Repeat([]byte{0xff}, 64)) })
	}
	before := e.fingerprint()
	_, verifyErr := e.verify()
	_, openErr := e.open(e.disk)
	_, salvageErr := store.Salvage(e.disk, func(*store.Image) error { return nil })
	for _, err := range []error{verifyErr, openErr, salvageErr} {
		if !errors.Is(err, want) || errors.Is(err, store.ErrDamaged) || e.fingerprint() != before {
			return cluster.Findingf("with %s as a later release may write it, a tool changes files, or ends with: %v", file, err)
		}
	}
	return nil
}

// seal gives a block the length and the checksum that fit its content.
func seal(block []byte) []byte {
	binary.LittleEndian.PutUint32(block[4:], uint32(len(block)-blockHeaderBytes))
	binary.LittleEndian.PutUint32(block, crc32.Checksum(block[4:], crc32.MakeTable(crc32.Castagnoli)))
	return block
}
