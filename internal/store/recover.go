package store

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// Open recovers a data directory, or lays out an empty one for the named node. When it returns, all that it has found is durable.
//
// If the directory has lost Raft state ([ErrDamaged]), or is of a newer format, Open refuses it and changes
// nothing. A damaged segment does not stop it, and is only listed among the [Store.DamagedSegments].
func Open(env *machine.Env, disk machine.Disk, limits machine.Limits, node string) (*Store, error) {
	if err := checkQuarantineRequested(disk); err != nil {
		return nil, err
	}
	if err := checkRestoreFinished(disk); err != nil {
		return nil, err
	}
	return openDataDir(env, disk, limits, node)
}

func openDataDir(env *machine.Env, disk machine.Disk, limits machine.Limits, node string) (*Store, error) {
	_, _, err := findIdentity(disk)
	if errors.Is(err, fs.ErrNotExist) {
		err = create(disk, Identity{
			Format: firstFormat, Node: node, DataDir: wire.DataDirID(env.Rand.Uint64()),
			SectorBytes: limits.SectorBytes, WALBytes: int64(limits.WALBytes),
		})
	}
	if err != nil {
		return nil, err
	}
	r, err := recoverDataDir(env, disk)
	if err != nil {
		return nil, err
	}
	quarantined, err := listQuarantined(disk)
	if err != nil {
		return nil, err
	}
	s := &Store{
		env: env, limits: limits, identity: r.identity, manifest: r.manifest,
		head: r.head, written: r.head.LSN - 1, durable: r.head.LSN - 1,
		shards: map[wire.Shard]*shard{}, dirty: map[wire.Shard]*shard{}, removedBy: map[wire.Shard]uint64{},
		parts: map[wire.Shard]shardParts{}, quarantined: len(quarantined), blanks: newBlanks(r.identity, r.manifest.WALs),
	}
	s.kept, _, err = keptFiles(nil).updated(disk, r.states)
	if err != nil {
		return nil, err
	}
	if err := s.takeOverShards(r); err != nil {
		return nil, err
	}
	if r.identityDamage != nil {
		s.rewriteFromMemory(r.identityDamage)
	}
	return s, nil
}

// recoverDataDir replays a data directory, checks that nothing durable is missing, and counts a new boot.
func recoverDataDir(env *machine.Env, disk machine.Disk) (*Replay, error) {
	r, err := newReplay(disk)
	if err != nil {
		return nil, err
	}
	if err := r.checkComplete(); err != nil {
		return nil, err
	}
	env.ReachIf(r.endsTorn(), mark.TornTail)
	r.manifest.Boot++
	err = r.makeDurable()
	if errors.Is(err, machine.ErrNoSpace) {
		removeErr := disk.Remove(reserveFile)
		if removeErr == nil {
			err = r.makeDurable()
		}
	}
	if err != nil {
		return nil, err
	}
	env.ReachIf(r.orphansRemoved > 0, mark.Swept)
	return r, nil
}

// takeOverShards fills a new store with the shards that a replay has found. Of each
// segment it checks only the size, because reading them all would make a start as slow as the backlog is long.
func (s *Store) takeOverShards(r *Replay) error {
	for _, id := range slices.Sorted(maps.Keys(r.shards)) {
		sh := r.shards[id]
		s.shards[id] = &shard{owner: &sh.image, replica: sh.image.Base.Replica, log: sh.log}
		for _, seg := range sh.log.segments {
			err := seg.checkSize(r.disk, id)
			if inconclusive(err) {
				return err
			}
			if err != nil {
				s.noteDamage(id, seg, err)
			}
		}
	}
	for i := range r.states {
		state := &r.states[i]
		s.noteParts(state)
		if len(state.staged) > 0 { // The next checkpoint drops them.
			r.changed[state.shard] = true
		}
	}
	for _, id := range slices.Sorted(maps.Keys(r.changed)) {
		s.SetDirty(id)
		if s.shards[id] == nil {
			s.scheduleRemoval(id)
		}
	}
	return nil
}

// A Replay rebuilds the shards from a disk: it reads the last checkpoint, and applies the frames after it.
// Its exported methods never write. Besides recovery, the simulator uses one to see what a power cut would leave.
type Replay struct {
	disk           machine.Disk
	identity       Identity
	identityText   []byte // The content of the identity's file.
	identityDamage error  // What is wrong with that file, if the identity had to come from the manifest.
	manifest       manifest
	states         []shardState // The shards as of the checkpoint.
	shards         map[wire.Shard]*replayedShard
	changed        map[wire.Shard]bool // The shards that have records after the checkpoint.

	head           walPosition // The position after the last frame.
	last           walPosition // The position of the last frame.
	lastFrame      []byte      // It is nil if there is no frame after the checkpoint.
	orphansRemoved int
}

// newReplay reads the checkpoint and the frames that follow it. After an error, the replay has what came before.
func newReplay(disk machine.Disk) (*Replay, error) {
	r := &Replay{}
	err := r.Restart(disk)
	return r, err
}

type replayedShard struct {
	image  Image
	log    messageLog
	staged [][]byte
}

// Restart forgets all that the replay has read, and reads a disk's checkpoint and the frames that follow it.
// The zero Replay is ready for it. For a caller that reads one directory again and again,
// it does not parse the identity again while its text is unchanged.
func (r *Replay) Restart(disk machine.Disk) error {
	before := *r
	*r = Replay{disk: disk, shards: map[wire.Shard]*replayedShard{}, changed: map[wire.Shard]bool{}, identity: before.identity}
	var err error
	r.identityText, _ = readFile(disk, identityFile) // findIdentity meets any error again, and reports it.
	identityIsKnown := before.identityDamage == nil && len(r.identityText) > 0 && bytes.Equal(r.identityText, before.identityText)
	if !identityIsKnown {
		r.identity, r.identityDamage, err = findIdentity(disk)
		if err != nil {
			r.identityText = nil
			return err
		}
	}
	r.manifest, err = readManifest(disk)
	if err != nil {
		return err
	}
	r.states, err = readStates(disk, r.manifest.Files)
	if err != nil {
		return err
	}
	for _, state := range r.states {
		r.shards[state.shard] = &replayedShard{image: state.image, log: newMessageLog(state.first, state.segments), staged: state.staged}
	}
	r.head = r.manifest.Start
	return r.Advance()
}

func (r *Replay) file(at walPosition) string { return r.manifest.WALs.file(at) }

// Image returns a shard's image, or nil.
func (r *Replay) Image(id wire.Shard) *Image {
	if sh := r.shards[id]; sh != nil {
		return &sh.image
	}
	return nil
}

// Advance applies the intact frames that follow the last one that the replay has seen.
func (r *Replay) Advance() error {
	for {
		// The next frame is right after the last one, or else at the start of the other file.
		at := r.head
		frame, err := readFrame(r.disk, r.identity, r.file(at), at)
		if err == nil && frame == nil {
			at = at.nextGeneration(r.identity)
			frame, err = readFrame(r.disk, r.identity, r.file(at), at)
		}
		if err != nil || frame == nil {
			return err
		}
		if err := r.applyFrame(at, frame); err != nil {
			return err
		}
		r.last = at
		r.lastFrame = frame
		r.head = at
		r.head.At += int64(padded(len(frame), r.identity.SectorBytes))
		r.head.LSN++
	}
}

func (r *Replay) applyFrame(at walPosition, frame []byte) error {
	c := wire.Reader(frame[frameHeaderBytes:])
	for c.More() {
		var rec record
		rec.Code(c)
		if err := c.Err(); err != nil { // This is not damage: the frame is intact, and its label shows that it belongs here.
			return undecodableAt(r.file(at), at.At, err)
		}
		if err := r.apply(&rec); err != nil { // The record does not fit, so something that came before it is missing.
			return damaged(r.file(at), at.At, fmt.Sprintf("shard %s: %v", rec.shard, err))
		}
	}
	return nil
}

func (r *Replay) apply(rec *record) error {
	r.changed[rec.shard] = true
	sh := r.shards[rec.shard]
	switch {
	case rec.kind == dropRecord:
		delete(r.shards, rec.shard)
	case rec.kind == baseRecord && sh == nil:
		r.shards[rec.shard] = &replayedShard{image: Image{Base: rec.base}, log: newMessageLog(1, nil)}
	case sh == nil:
		return errors.New("a record comes before the shard's start")
	case rec.kind == baseRecord:
		sh.image.Base = rec.base
		sh.image.Entries = nil
	case rec.kind == stagedBaseRecord && len(sh.staged) == 0:
		return errors.New("a snapshot lacks its staged pieces")
	case rec.kind == stagedBaseRecord:
		sh.image.Base = rec.base
		sh.image.Base.State = slices.Concat(rec.base.State, sh.staged)
		sh.image.Entries = nil
		sh.staged = nil
	case rec.kind == backfillRecord:
		return sh.log.backfill(rec.batch)
	case rec.kind == skipRecord:
		sh.log.skip(rec.first)
	default:
		sh.image.Hard = rec.hard
		return sh.image.Append(rec.entries)
	}
	return nil
}

// checkComplete returns [ErrDamaged] if the replay has ended before a frame that a sync marker says was synced.
// A broken frame past the markers is only a torn tail: nobody was told that it was durable, and the next frame overwrites it.
func (r *Replay) checkComplete() error {
	// The next frame would be at the head or at the start of the next generation, and its marker in the same file.
	for _, at := range []walPosition{r.head, r.head.nextGeneration(r.identity)} {
		synced, err := readSyncMarker(r.disk, r.identity, r.file(at))
		if err != nil {
			return err
		}
		if synced >= at.LSN {
			return damaged(r.file(at), at.At, fmt.Sprintf("frame %d was synced and is no longer intact", at.LSN))
		}
	}
	return checkDirs(r.disk)
}

// endsTorn reports whether a frame was begun at the head, and is not intact.
func (r *Replay) endsTorn() bool {
	header, _ := r.disk.ReadAt(r.file(r.head), r.head.At, frameHeaderBytes) // Advance has just read this without an error.
	return r.head.matchesHeader(r.identity, header)
}

// makeDurable syncs what the replay may have found only in the page cache, after a crash of the process:
// the last frame and the manifest's name. The node is about to act on both. The frame is written again
// and not only synced, because after a failed sync the kernel takes its pages for clean.
func (r *Replay) makeDurable() error {
	if err := repairSyncMarkers(r.disk, r.identity, r.manifest.WALs.files()...); err != nil {
		return err
	}
	if r.lastFrame != nil {
		frame := pad(slices.Clone(r.lastFrame), r.identity.SectorBytes)
		rewrite := frameJob{identity: r.identity, file: r.file(r.last), at: r.last, size: len(r.lastFrame), frame: frame}
		if err := rewrite.Run(r.disk); err != nil {
			return err
		}
	}
	if err := syncWALFiles(r.disk, r.manifest.WALs); err != nil {
		return err
	}
	if err := writeManifest(r.disk, &r.manifest); err != nil {
		return err
	}
	var err error
	r.orphansRemoved, err = removeOrphans(r.disk, r.manifest, r.states)
	return err
}
