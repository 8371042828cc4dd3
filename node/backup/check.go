package backup

import (
	"fmt"
	"io"

	"github.com/detq/detq/core"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// checked describes a backup that has been read to its end, and found sound.
type checked struct {
	Summary
	catalog *catalog.Catalog
}

// A visitor takes the blocks of a file, each after it has been found to fit those before it.
type visitor struct {
	state    func(*stateBlock) error
	messages func(*messagesBlock) error
}

// A span is the range of offsets that a partition's state block announces.
type span struct {
	first, next wire.Offset
	at          wire.Offset // Where the next block of messages must begin.
	messages    uint64
}

// spans has the span of each partition whose state has been read.
type spans map[wire.Shard]*span

// addState decodes a state block. It reports false if that is malformed, or is the second one for its partition.
func (ss spans) addState(content []byte) (*stateBlock, bool) {
	block := new(stateBlock)
	err := wire.Decode(content, block)
	if err != nil || ss[block.shard] != nil || block.first == 0 || block.first > block.next {
		return nil, false
	}
	ss[block.shard] = &span{first: block.first, next: block.next, at: block.first}
	return block, true
}

// addMessages decodes a block of messages. It reports false if that is malformed, or does not begin where its partition's last one ends.
func (ss spans) addMessages(content []byte) (*messagesBlock, bool) {
	block := new(messagesBlock)
	err := wire.Decode(content, block)
	s := ss[block.shard]
	if err != nil || s == nil {
		return nil, false
	}
	s.messages += wire.CountMessages(block.batches)
	var contiguous bool
	s.at, contiguous = endOfBatches(s.at, block.batches)
	return block, contiguous
}

// walk reads the rest of a file, and calls progress with the number of bytes read so far.
func walk(r *reader, v visitor, progress func(int64)) (*checked, error) {
	const outOfPlace = "a block does not fit those before it"
	var encodedCatalog []byte
	seen := spans{}
	for {
		k, content, err := r.next()
		if err != nil {
			return nil, err
		}
		progress(r.at)
		switch k {
		case stateKind:
			block, fits := seen.addState(content)
			if !fits {
				return nil, r.damaged(outOfPlace)
			}
			err = v.state(block)
		case messagesKind:
			block, fits := seen.addMessages(content)
			if !fits {
				return nil, r.damaged(outOfPlace)
			}
			err = v.messages(block)
		case catalogKind:
			encodedCatalog = content
		case endKind:
			return summarize(r, encodedCatalog, seen)
		default:
			err = r.damaged(outOfPlace)
		}
		if err != nil {
			return nil, err
		}
	}
}

// summarize checks that the file has all the messages of each partition that its catalog lists.
func summarize(r *reader, encodedCatalog []byte, seen spans) (*checked, error) {
	cat, err := catalog.Decode(encodedCatalog)
	if err != nil {
		return nil, r.damaged(err.Error())
	}
	result := &checked{Summary{Bytes: r.at}, cat}
	result.describe(cat)
	for shard := range cat.Assignments() {
		s := seen[shard]
		if s == nil {
			continue
		}
		if s.at != s.next {
			return nil, r.damaged(fmt.Sprintf("the messages of %s end at offset %d, not %d", cat.NameOf(shard), s.at, s.next))
		}
		result.Messages += s.messages
	}
	return result, nil
}

// restoredState returns the state with which a restored partition goes on. See [core.StateFromBackup].
func (b *stateBlock) restoredState(limits machine.Limits, epoch wire.Revision) ([][]byte, error) {
	state, err := core.StateFromBackup(limits, b.state, epoch, b.first, b.next)
	if err != nil {
		return nil, fmt.Errorf("%w: the state of shard %s: %w", ErrDamaged, b.shard, err)
	}
	return state, nil
}

// Check reads a whole backup and verifies it, without restoring it. It calls progress with the number of bytes read so far.
func Check(from io.Reader, limits machine.Limits, progress func(int64)) (Summary, error) {
	r, err := newReader(from)
	if err != nil {
		return Summary{}, err
	}
	result, err := walk(r, visitor{
		state: func(b *stateBlock) error {
			_, err := b.restoredState(limits, 0)
			return err
		},
		messages: func(*messagesBlock) error { return nil },
	}, progress)
	if err != nil {
		return Summary{}, err
	}
	return result.Summary, nil
}
