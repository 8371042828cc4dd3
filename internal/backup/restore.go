package backup

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"

	"github.com/detq/detq/core"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/founding"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/metasvc"
	"github.com/detq/detq/nodemgr"
)

// A Checked is a backup that has been found whole.
type Checked struct {
	Summary
	catalog []byte
	sum     []byte
}

// A visitor takes the blocks of a file, which have been found to follow each other.
type visitor struct {
	state    func(*stateBlock) error
	messages func(*messagesBlock) error
}

type span struct{ first, at, next wire.Offset }

// walk reads a whole file, and calls progress with its bytes so far.
func walk(from io.Reader, v visitor, progress func(int64)) (*Checked, error) {
	r, err := newReader(from)
	if err != nil {
		return nil, err
	}
	c, spans := &Checked{}, map[wire.Shard]*span{}
	for {
		k, content, err := r.next()
		if err != nil {
			return nil, err
		}
		var state stateBlock
		var messages messagesBlock
		switch progress(r.at); {
		case k == endKind:
			c.Bytes, c.sum = r.at, r.sum.Sum(nil)
			return c, c.count(r, spans)
		case k == catalogKind:
			c.catalog = content
		case k == stateKind && wire.Decode(content, &state) == nil && spans[state.shard] == nil && state.first > 0 && state.first <= state.next:
			spans[state.shard], err = &span{state.first, state.first, state.next}, v.state(&state)
		case k == messagesKind && wire.Decode(content, &messages) == nil && spans[messages.shard].extend(messages.batches):
			err = v.messages(&messages)
		default:
			err = r.damaged("a block does not fit those before it")
		}
		if err != nil {
			return nil, err
		}
	}
}

func (s *span) extend(batches []wire.Batch) (fits bool) {
	if s != nil {
		s.at, fits = follow(s.at, batches)
	}
	return fits
}

func (c *Checked) count(r *reader, spans map[wire.Shard]*span) error {
	cat, err := catalog.Decode(c.catalog)
	if err != nil {
		return r.damaged(err.Error())
	}
	c.describe(cat)
	for shard := range cat.Layouts() {
		if s := spans[shard]; s != nil && s.at != s.next {
			return r.damaged(fmt.Sprintf("the messages of %s end at offset %d, not %d", cat.NameOf(shard), s.at, s.next))
		} else if s != nil {
			c.Messages += uint64(s.next - s.first)
		}
	}
	return nil
}

// Check reads a whole backup, and writes nothing.
func Check(from io.Reader, limits machine.Limits, progress func(int64)) (*Checked, error) {
	return walk(from, visitor{
		state: func(b *stateBlock) error {
			if _, err := core.Revive(limits, b.state, 0, b.first, b.next); err != nil {
				return fmt.Errorf("%w: the state of shard %s: %w", ErrDamaged, b.shard, err)
			}
			return nil
		},
		messages: func(*messagesBlock) error { return nil },
	}, progress)
}

// A Target is the lone node that a backup becomes.
type Target struct {
	Disk   machine.Disk
	Node   string
	Limits machine.Limits
	Rand   *rand.Rand
}

// Restore reads the backup again, and fills an empty folder. The node is a new cluster, which takes no receipt or frame of the old.
// Until this has succeeded, no node starts on the folder.
func (c *Checked) Restore(from io.Reader, to Target, progress func(int64)) error {
	folder, err := store.NewFiller(&machine.Env{Rand: to.Rand}, to.Disk, to.Limits, to.Node)
	if err != nil {
		return err
	}
	cat, _ := catalog.Decode(c.catalog) // It has been checked.
	self := cat.Refound(catalog.Member{Name: to.Node, Folder: folder.ID()})
	first := func(state [][]byte) store.Base {
		return store.Base{Index: 1, Term: 1, Replica: self, Roster: wire.Roster{Voters: []wire.ReplicaID{self}}, State: state}
	}
	wanted := func(shard wire.Shard) bool {
		topic := cat.TopicByID(shard.Topic())
		return topic != nil && int(shard.Partition()) < len(topic.Placement)
	}
	putState := func(b *stateBlock) error {
		state, err := core.Revive(to.Limits, b.state, cat.Revision, b.first, b.next)
		if err == nil && wanted(b.shard) && !folder.Has(b.shard) {
			folder.Put(b.shard, first(state), b.first)
		}
		return err
	}
	again, err := walk(from, visitor{putState, func(b *messagesBlock) error {
		if !wanted(b.shard) {
			return nil
		}
		return folder.Append(b.shard, b.batches)
	}}, progress)
	if err != nil {
		return err
	} else if !bytes.Equal(again.sum, c.sum) {
		return fmt.Errorf("%w: it has changed since it was checked; restore it again", ErrDamaged)
	}
	pledge, manager := founding.Refounded(cat), nodemgr.Revive(cat)
	folder.Put(wire.CharterShard, pledge, 1)
	folder.Put(wire.ManagerShard, first(manager), 1)
	folder.Put(wire.MetadataShard, metasvc.Base(cat), 1)
	for shard := range cat.Layouts() {
		_ = putState(&stateBlock{shard: shard, first: 1, next: 1}) // Of a topic that is newer than the cut. An empty state is sound.
	}
	return folder.Finish()
}
