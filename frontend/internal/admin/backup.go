package admin

import (
	"time"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// catalogCopyLifetime is how long an encoded catalog is kept after a part of it was last asked for.
const catalogCopyLifetime = 10 * time.Second

// Backups passes the steps of backups on to the partitions, and serves their copies of the catalog.
// It decides nothing: the client takes the backup, with package backup.
type Backups struct {
	env       *machine.Env
	router    *router.Router
	partBytes int
	catalog   catalogCopy
}

// A catalogCopy is the catalog at one revision, encoded. It is kept so that the parts which a backup fetches fit together.
type catalogCopy struct {
	revision wire.Revision
	encoded  []byte
	expireAt monotonic.Instant
}

// NewBackups returns Backups that serve the catalog in parts of partBytes.
func NewBackups(env *machine.Env, rt *router.Router, partBytes int) *Backups {
	return &Backups{env: env, router: rt, partBytes: partBytes}
}

// Tick drops the copy of the catalog when no backup wants it any more.
func (b *Backups) Tick() {
	if b.env.Now >= b.catalog.expireAt {
		b.catalog = catalogCopy{}
	}
}

// Serve carries out one step of a backup.
func (b *Backups) Serve(r admission.Request, req *api.BackupRequest) {
	switch {
	case req.Step == wire.CopyCatalog && req.At > 0 && b.catalog.encoded != nil:
		b.serveCatalogPart(r, req.At)
	case req.Step == wire.CopyCatalog:
		b.withFreshCatalog(r, func() {
			cat := b.router.Catalog()
			b.catalog = catalogCopy{revision: cat.Revision, encoded: cat.Encode()}
			b.serveCatalogPart(r, req.At)
		})
	case req.Shard.Topic() > b.router.Catalog().LastTopic: // This node has not heard of the topic yet.
		b.withFreshCatalog(r, func() { b.askPartition(r, req) })
	default:
		b.askPartition(r, req)
	}
}

func (b *Backups) withFreshCatalog(r admission.Request, then func()) {
	b.router.SyncCatalog(r.Deadline, func(fresh bool) {
		if !fresh {
			r.Finish(b.router.ManagerUnavailable())
			return
		}
		then()
	})
}

func (b *Backups) serveCatalogPart(r admission.Request, at int) {
	b.catalog.expireAt = b.env.Now.Add(catalogCopyLifetime)
	part := wire.PartOf(wire.BackupResult{Index: wire.Index(b.catalog.revision)}, [][]byte{b.catalog.encoded}, at, b.partBytes)
	r.Finish(&api.BackupReply{BackupResult: *part})
}

func (b *Backups) askPartition(r admission.Request, req *api.BackupRequest) {
	topic := b.router.Catalog().TopicByID(req.Shard.Topic())
	if topic == nil || !topic.HasReplicas() || int(req.Shard.Partition()) >= len(topic.Placement) {
		r.Finish(api.TopicNotFound.Errorf("the topic of shard %s has been deleted; leave it out of the backup", req.Shard))
		return
	}
	op := req.BackupOp
	op.Request = b.router.NewRequestID()
	b.router.Start(&router.Call{
		Topic: topic, Partition: req.Shard.Partition(), Op: &op, Deadline: r.Deadline,
		Done: func(result wire.Result, err *api.Error) {
			if messages, ok := result.(*wire.Messages); ok {
				r.Finish(&api.BackupReply{Batches: batchesOf(op.From, messages)})
				return
			}
			answer, err := router.Expect[*wire.BackupResult](result, err)
			if err != nil {
				r.Finish(err)
				return
			}
			r.Finish(&api.BackupReply{BackupResult: *answer})
		},
	})
}

// batchesOf packs each run of messages that have consecutive offsets and the same stamp into a batch.
// If the answer has a next offset, it adds a gap for all that is lacking from an offset up to that.
func batchesOf(from wire.Offset, answer *wire.Messages) (batches []wire.Batch) {
	for _, m := range answer.Messages {
		if from < m.Offset && m.Offset < answer.Next {
			batches = wire.AppendGap(batches, from, m.Offset)
		}
		from = m.Offset + 1
		n := len(batches)
		continuesRun := n > 0 && !batches[n-1].IsGap() && batches[n-1].Stamp == m.Stamp && batches[n-1].Next() == m.Offset
		if !continuesRun {
			batches = append(batches, wire.Batch{First: m.Offset, Stamp: m.Stamp})
		}
		last := &batches[len(batches)-1]
		last.Count++
		last.Records = last.Records.Append(m.Record)
	}
	if from < answer.Next {
		batches = wire.AppendGap(batches, from, answer.Next)
	}
	return batches
}
