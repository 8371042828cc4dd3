package backup

import (
	"errors"
	"fmt"

	"github.com/detq/detq/core"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// assemble fetches the rest of a state or a catalog, which comes in parts, given its first part. If the original is
// replaced meanwhile, the parts would not fit together, so it begins again. It returns nil if partAt does.
func assemble(reply *api.BackupReply, partAt func(at int) (*api.BackupReply, error)) (*api.BackupReply, error) {
	var whole *api.BackupReply
	restarts := 0
	for reply != nil {
		switch {
		case whole == nil:
			whole = new(*reply)
			whole.Part = append([]byte(nil), reply.Part...)
		case reply.Index == whole.Index && reply.Bytes == whole.Bytes && len(reply.Part) > 0:
			whole.Part = append(whole.Part, reply.Part...)
		case restarts == maxRestarts:
			return nil, errors.New("the catalog or a partition's leader changes all the time; take the backup when that has paused")
		default:
			whole = nil
			restarts++
		}
		at := 0
		if whole != nil {
			at = len(whole.Part)
			if at >= whole.Bytes {
				return whole, nil
			}
		}
		var err error
		reply, err = partAt(at)
		if err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// fetchCatalog returns the cluster's catalog, and its encoding.
func (t *taker) fetchCatalog() (*catalog.Catalog, []byte, error) {
	partAt := func(at int) (*api.BackupReply, error) {
		request := &api.BackupRequest{BackupOp: wire.BackupOp{Step: wire.CopyCatalog, At: at}}
		responses := t.cluster.Do([]*api.BackupRequest{request})
		return asReply(responses[0])
	}
	first, err := partAt(0)
	if err != nil {
		return nil, nil, err
	}
	whole, err := assemble(first, partAt)
	if err != nil {
		return nil, nil, err
	}
	cat, err := catalog.Decode(whole.Part)
	return cat, whole.Part, err
}

// askOne returns one partition's reply, or nil if its topic has been deleted.
func (t *taker) askOne(p *partition, op wire.BackupOp) (reply *api.BackupReply, err error) {
	err = t.askEach([]*partition{p}, op, func(_ *partition, got *api.BackupReply) error {
		reply = got
		return nil
	})
	return reply, err
}

// copyStates writes a block with the state of each partition. All outboxes must be frozen.
func (t *taker) copyStates() error {
	return t.askEach(t.partitions, wire.BackupOp{Step: wire.CopyState}, func(p *partition, first *api.BackupReply) error {
		partAt := func(at int) (*api.BackupReply, error) {
			return t.askOne(p, wire.BackupOp{Step: wire.CopyState, At: at})
		}
		whole, err := assemble(first, partAt)
		if whole == nil {
			return err // It is nil if the topic has been deleted.
		}
		if whole.Since == 0 {
			return pinExpired(p)
		}
		p.first = whole.First
		p.next = whole.Next
		p.sending, err = core.StateIsSending(whole.Part)
		if err != nil {
			return fmt.Errorf("read the state of %s: %w", p.name, err)
		}
		return t.file.block(stateKind, wire.Encode(nil, &stateBlock{p.shard, p.first, p.next, whole.Part}))
	})
}

// copyMessages writes the messages that the states refer to. The backup pins keep them from being trimmed meanwhile.
func (t *taker) copyMessages(progress func(done, total uint64)) error {
	var done, total uint64
	for _, p := range t.partitions {
		total += uint64(p.next - p.first)
	}
	var buf []byte
	for _, p := range t.partitions {
		for from := p.first; from < p.next; {
			reply, err := t.askOne(p, wire.BackupOp{Step: wire.CopyMessages, From: from, Until: p.next})
			if err != nil {
				return err
			}
			if reply == nil {
				break // The topic has been deleted.
			}
			next, contiguous := endOfBatches(from, reply.Batches)
			if !contiguous || next == from {
				return fmt.Errorf("%w, and offset %d is gone", pinExpired(p), next)
			}
			buf = wire.Encode(buf[:0], &messagesBlock{p.shard, reply.Batches})
			if err := t.file.block(messagesKind, buf); err != nil {
				return err
			}
			p.messages += wire.CountMessages(reply.Batches)
			done += uint64(next - from)
			from = next
			progress(done, total)
		}
		p.copied = true
	}
	return nil
}

// endOfBatches returns the offset after batches that should begin at next. If one does not follow the last, it returns where that ends.
func endOfBatches(next wire.Offset, batches []wire.Batch) (_ wire.Offset, contiguous bool) {
	for _, b := range batches {
		if b.First != next {
			return next, false
		}
		next = b.Next()
	}
	return next, true
}
