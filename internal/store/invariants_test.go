package store

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// checkInvariants checks the invariants that stand on the store's types. Some of them
// can be broken by a disk with nonsense under valid checksums, so the store itself does not assert those.
func (s *Store) checkInvariants() error {
	errs := []error{s.checkWAL(), s.manifest.check(), s.checkKept()}
	for _, id := range s.Shards() {
		if err := s.shards[id].log.check(); err != nil {
			errs = append(errs, fmt.Errorf("shard %s: %w", id, err))
		}
	}
	return errors.Join(errs...)
}

func (s *Store) checkWAL() error {
	start := s.manifest.Start
	switch {
	case s.durable > s.written || s.written >= s.head.LSN || s.head.LSN > s.written+2:
		return fmt.Errorf("LSN %d is durable and %d written, with the head at %d", s.durable, s.written, s.head.LSN)
	case s.durable < s.written && s.walIsIntact():
		return fmt.Errorf("LSN %d is written to an intact WAL, yet only %d is durable", s.written, s.durable)
	case start.LSN > s.head.LSN || start.Generation > s.head.Generation || s.head.Generation > start.Generation+1:
		return fmt.Errorf("replay starts at %+v, and the head is at %+v", start, s.head)
	case s.head.At < s.identity.firstFrameAt() || s.head.At%int64(s.identity.SectorBytes) != 0:
		return fmt.Errorf("the head is at byte %d, where no frame can begin", s.head.At)
	default:
		return nil
	}
}

func (s *Store) checkKept() error {
	for _, id := range s.Shards() {
		for _, seg := range s.shards[id].log.segments {
			i, found := s.kept.find(seg.Shared.WAL)
			if seg.isShared() && (!found || !slices.Contains(s.kept[i].segments, keptSegment{id, seg.Next, seg.weight()})) {
				return fmt.Errorf("the segment %+v of %s is not among the kept files %+v", seg, id, s.kept)
			}
		}
	}
	for _, f := range s.kept {
		if slices.Contains(s.manifest.WALs.files(), f.number.file()) {
			return fmt.Errorf("%s is kept, and still in use", f.number.file())
		}
	}
	return nil
}

func (m *manifest) check() error {
	var last uint64
	for _, f := range m.Files {
		if f.Serial <= last {
			return fmt.Errorf("the state files %+v are out of order", m.Files)
		}
		last = f.Serial
	}
	if last != m.Serial || len(m.Files) > maxStateFiles {
		return fmt.Errorf("checkpoint %d has the state files %+v", m.Serial, m.Files)
	}
	return nil
}

func (l *messageLog) check() error {
	type offsets struct{ first, next wire.Offset }
	var parts []offsets
	for _, seg := range l.segments {
		indexHasFirst := len(seg.Index) > 0 && seg.Index[0].First == seg.First && seg.Index[0].At == 0
		if seg.sealed() && len(seg.Index) > 0 || !seg.sealed() && !indexHasFirst {
			return fmt.Errorf("the segment %+v has the wrong index", seg)
		}
		parts = append(parts, offsets{seg.First, seg.Next})
	}
	for _, batch := range l.tail {
		parts = append(parts, offsets{batch.First, batch.Next()})
	}
	var end wire.Offset
	for _, part := range parts {
		if part.first < end || part.first >= part.next || part.first > max(end, l.first) {
			return fmt.Errorf("the offsets %v overlap, or have a gap at or after %d", parts, l.first)
		}
		end = part.next
	}
	if max(end, l.first) != l.next || l.secured > l.next {
		return fmt.Errorf("the log has the offsets %v, yet first is %d, secured %d and next %d", parts, l.first, l.secured, l.next)
	}
	return nil
}

func TestJobsOutOfTurnStopTheStore(t *testing.T) {
	// twice tells the store twice of the next job in an I/O queue.
	twice := func(h *harness, ioQueue machine.IOQueue) {
		h.Flush()
		done, _ := h.run(ioQueue, h.disk)
		h.Step(done)
		h.Step(done)
	}
	for mention, misuse := range map[string]func(*harness){
		"has finished, but the last written frame": func(h *harness) { twice(h, machine.LogQueue) },
		"has finished, but the manifest":           func(h *harness) { twice(h, machine.CheckpointQueue) },
		"bytes of records pending":                 func(h *harness) { h.startCheckpoint() },
		"is submitted": func(h *harness) {
			h.Flush()
			h.write(1, 0, "entry")
			h.writeFrame()
		},
	} {
		t.Run(mention, func(t *testing.T) {
			h := openEmpty(t)
			h.rebase(1, "state")
			h.checkpointWanted = true
			defer func() {
				got := fmt.Sprint(recover())
				if !strings.Contains(got, mention) {
					t.Errorf("the store panicked with %s", got)
				}
			}()
			misuse(h)
		})
	}
}
