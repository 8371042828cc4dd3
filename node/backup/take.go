package backup

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

const (
	// window is how many partitions are asked at once. Each may answer with a full reply.
	window = 64
	// maxRestarts bounds how often a step begins again because what it copies has changed meanwhile.
	maxRestarts = 32
	// renewInterval is the time between two renewals of the backup pins.
	renewInterval = wire.BackupLease / 4

	never = monotonic.Instant(math.MaxInt64)
)

// ErrPinExpired reports a backup that some partition has not heard of in time.
var ErrPinExpired = errors.New("the backup's pin on the cluster has expired")

// ErrVersionRose reports a backup whose first bytes name a format that no longer fits the cluster.
var ErrVersionRose = errors.New("the cluster's version has risen during the backup; take it again")

// A Cluster is what a backup is taken of.
type Cluster interface {
	// Do sends requests concurrently, retries each while that makes sense, and returns their responses.
	Do(requests []*api.BackupRequest) []api.Response
	Now() monotonic.Instant
}

// A Summary says what a backup contains.
type Summary struct {
	Topics     int    `json:"topics"`
	Groups     int    `json:"groups"`
	Partitions int    `json:"partitions"`
	Messages   uint64 `json:"messages"`
	Bytes      int64  `json:"bytes"`
	// Format is the version of the cluster. A release that cannot run that version cannot restore the backup.
	Format wire.ClusterVersion `json:"format"`
	// EncryptionKey is the id of the master key that a restored node needs.
	EncryptionKey string `json:"encryption_key,omitempty"`
}

// describe fills in what the catalog says.
func (s *Summary) describe(cat *catalog.Catalog) {
	for _, t := range cat.Topics() {
		if !t.Deleted {
			s.Topics++
			s.Groups += len(t.Groups)
			s.Partitions += len(t.Placement)
		}
	}
	s.Format = cat.ClusterVersion()
	if cat.Keyring != nil {
		s.EncryptionKey = string(cat.Keyring.Master)
	}
}

// A partition is the progress of the backup in one partition.
type partition struct {
	shard       wire.Shard
	name        api.ShardName
	pinnedAt    wire.Stamp  // When the partition logged the backup pin, or 0 if it has none.
	first, next wire.Offset // The messages that its state refers to.
	messages    uint64      // How many have been copied.
	copied      bool        // Those messages are in the file.
	sending     bool        // Its outbox has messages for other topics, so its topic must last until the catalog is copied.
	released    bool        // It has been unpinned, or its topic deleted.
}

// A taker is one run of [Take].
type taker struct {
	cluster    Cluster
	id         wire.BackupID
	format     wire.ClusterVersion // The cluster's version when all outboxes were frozen.
	file       *writer
	partitions []*partition
	renewAt    monotonic.Instant
}

// Take writes a backup that has every message which was confirmed before the call. It goes in six steps.
//
//  1. Every partition logs a backup pin. That freezes its outbox, which then neither sends nor clears, and stops all trimming.
//     This repeats for the topics that were created meanwhile.
//  2. The state of each partition is copied. With all outboxes frozen, states from different moments fit together: an outbox
//     entry is either still in its source's state, or was stored by its target before. If both, the target drops the repeat.
//  3. The outboxes are thawed. A pin expires unless it is renewed, and the thaw proves that none has.
//  4. The messages are copied. They never change, so this can take its time.
//  5. The catalog is copied. Coming last, it knows all that the states name: a topic that was
//     created meanwhile is restored empty, and one that was deleted meanwhile is not restored.
//  6. The pins are released, and trimming goes on. [taker.renew] releases some sooner.
func Take(cluster Cluster, id wire.BackupID, to io.Writer, progress func(done, total uint64)) (Summary, error) {
	t := &taker{cluster: cluster, id: id, renewAt: cluster.Now().Add(renewInterval)}
	defer t.unpinAll()
	var s Summary
	if err := t.freeze(); err != nil {
		return s, err
	}
	t.file = newWriter(to, t.format)
	if err := t.copyStates(); err != nil {
		return s, err
	}
	if err := t.logStep(t.partitions, wire.Thaw); err != nil {
		return s, err
	}
	if err := t.copyMessages(progress); err != nil {
		return s, err
	}
	cat, encoded, err := t.fetchCatalog()
	if err != nil {
		return s, err
	}
	// A partition's version rises only after the catalog's has, so this check covers the states too.
	if cat.ClusterVersion() > t.format {
		return s, ErrVersionRose
	}
	for _, p := range t.partitions {
		deleted := cat.Tombstones.Has(p.shard.Topic())
		if deleted && p.sending {
			return s, fmt.Errorf("%s was deleted during the backup, while it had messages on their way to others; take the backup again", p.name)
		}
		if !deleted {
			s.Messages += p.messages
		}
	}
	_ = t.file.block(catalogKind, encoded) // The writer keeps an error, and returns it for the end block.
	err = t.file.end()
	s.describe(cat)
	s.Bytes = t.file.bytes
	return s, err
}

// freeze pins every partition. It repeats until it finds no new topic, because one that was
// created meanwhile may have taken outbox entries from a partition that was not yet frozen.
func (t *taker) freeze() error {
	known := wire.TopicID(0)
	for range maxRestarts {
		cat, _, err := t.fetchCatalog()
		if err != nil {
			return err
		}
		t.format = cat.ClusterVersion()
		if cat.LastTopic == known {
			return nil
		}
		before := len(t.partitions)
		for shard := range cat.Assignments() {
			if shard.Topic() > known {
				t.partitions = append(t.partitions, &partition{shard: shard, name: cat.NameOf(shard)})
			}
		}
		if err := t.logStep(t.partitions[before:], wire.Freeze); err != nil {
			return err
		}
		known = cat.LastTopic
	}
	return errors.New("topics are being created all the time; take the backup when that has paused")
}

// logStep has partitions log a change to their backup pins.
func (t *taker) logStep(partitions []*partition, step wire.BackupStep) error {
	return t.askEach(partitions, wire.BackupOp{Step: step}, func(p *partition, reply *api.BackupReply) error {
		p.pinnedAt = reply.Since
		p.released = step == wire.Unpin
		if reply.Since == 0 && step == wire.Thaw {
			return pinExpired(p)
		}
		return nil
	})
}

func pinExpired(p *partition) error {
	return fmt.Errorf("%w: %s did not hear of it for %s; take it again, onto a disk that keeps up", ErrPinExpired, p.name, wire.BackupLease)
}

// askEach sends a request to those of the partitions that are not released, and passes on their replies.
func (t *taker) askEach(partitions []*partition, op wire.BackupOp, take func(*partition, *api.BackupReply) error) error {
	for chunk := range slices.Chunk(partitions, window) {
		if err := t.renew(); err != nil {
			return err
		}
		chunk = slices.DeleteFunc(slices.Clone(chunk), func(p *partition) bool { return p.released })
		requests := make([]*api.BackupRequest, len(chunk))
		for i, p := range chunk {
			op.Backup = t.id
			op.Since = p.pinnedAt
			requests[i] = &api.BackupRequest{Shard: p.shard, BackupOp: op}
		}
		for i, response := range t.cluster.Do(requests) {
			reply, err := asReply(response)
			if errors.Is(err, api.TopicNotFound) {
				chunk[i].released = true
				continue
			}
			if err != nil {
				return err
			}
			if err := take(chunk[i], reply); err != nil {
				return err
			}
		}
	}
	return nil
}

func asReply(response api.Response) (*api.BackupReply, error) {
	switch r := response.(type) {
	case *api.BackupReply:
		return r, nil
	case *api.Error:
		return nil, r
	default:
		return nil, fmt.Errorf("the reply is a %T; check that it is detq that answers", response)
	}
}

// renew renews the backup pins if that is due, and unpins the partitions that are no longer needed.
func (t *taker) renew() error {
	now := t.cluster.Now()
	if now < t.renewAt {
		return nil
	}
	t.renewAt = never // The requests below pass through renew too, and must not start another.
	defer func() { t.renewAt = now.Add(renewInterval) }()
	var copied, wanted []*partition
	for _, p := range t.partitions {
		if p.copied && !p.sending {
			copied = append(copied, p)
		} else if p.pinnedAt != 0 {
			wanted = append(wanted, p)
		}
	}
	_ = t.logStep(copied, wire.Unpin) // If this fails, the pins expire by themselves.
	return t.logStep(wanted, wire.Renew)
}

// unpinAll spares the partitions the wait for their pins to expire. It gives up when they have expired anyway.
func (t *taker) unpinAll() {
	t.renewAt = never
	expiry := t.cluster.Now().Add(wire.BackupLease)
	for chunk := range slices.Chunk(t.partitions, window) {
		if t.cluster.Now() < expiry {
			_ = t.logStep(chunk, wire.Unpin)
		}
	}
}
