// Package redrive sends stored messages on to other topics, in two ways.
//
// A redrive returns a group's dead letters to it, while its client waits (redrive.go). A transfer, which is
// SQS's message move task, is recorded in the catalog (transfer.go), and one front end works it off in the
// background (worker.go). Both go through the outbox of the partition that has the message, so each message arrives once.
//
// A redrive walks through the dead-letter topic (walk.go). A dry run and a list take the same walk, and only look (list.go).
//
// Start at [Redriver.Redrive] or [Redriver.StartTransfer].
package redrive

import (
	"fmt"
	"math"

	"github.com/tidwall/btree"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/encryption"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/heartbeat"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// A Consumer is what a transfer's worker takes messages with.
type Consumer interface {
	Fetch(admission.Request, *api.Fetch)
	Settle(admission.Request, *api.Settle)
	ForwardEntry(r admission.Request, topic *catalog.Topic, group string, receipt api.Receipt, entry wire.OutboxEntry)
}

// An Addresser chooses the partition of a message that is transferred, and encodes it for an outbox.
type Addresser interface {
	UncheckedOutboxEntry(*catalog.Topic, wire.Record) wire.OutboxEntry
}

// Config is what a [Redriver] works with.
type Config struct {
	Env        *machine.Env
	Heartbeats *heartbeat.Monitor
	Router     *router.Router
	Keys       *encryption.Keys
	Consumer   Consumer
	Addresser  Addresser
	// PayloadBytes is the largest reply that reaches a client, or 0 for any.
	PayloadBytes int
}

// A Redriver serves the redrives and transfers of one front end.
type Redriver struct {
	env        *machine.Env
	heartbeats *heartbeat.Monitor
	router     *router.Router
	keys       *encryption.Keys
	consumer   Consumer
	addresser  Addresser

	payloadBytes int

	workers  btree.Map[api.TransferID, *worker]
	draining bool
}

// New returns a Redriver that knows of no transfer yet.
func New(cfg Config) *Redriver {
	return &Redriver{
		env: cfg.Env, heartbeats: cfg.Heartbeats, router: cfg.Router, keys: cfg.Keys, consumer: cfg.Consumer, addresser: cfg.Addresser,
		payloadBytes: cfg.PayloadBytes,
	}
}

// A redrive sends back or discards the dead letters that its walk chooses. Each step is one command in a partition's log.
//
// Brokers choose by origin and key. They cannot read a reason that is encrypted, so a redrive that chooses by more
// first looks at the dead letters, and names those that the step is to take. The step is sent even if
// it names none: in a retry, the look misses what the first try has taken, and only the log can tell of that.
type redrive struct {
	*walk
	id    wire.RequestID
	left  int // How many more the client wants.
	taken uint64
	reply api.Redriven
}

// Redrive serves the action group.redrive.
func (rd *Redriver) Redrive(r admission.Request, req *api.Admin) {
	if req.DryRun {
		rd.dryRun(r, req)
		return
	}
	id := rd.router.RequestID(router.AdminIDSource(r.Grants.User, req))
	rd.startWalk(r, req, func(w *walk) {
		d := &redrive{walk: w, id: id, left: wanted(req), reply: api.Redriven{DLQ: w.dlqName}}
		if w.dlq == nil {
			d.finish()
			return
		}
		d.ensureGroup(w.dlq)
	})
}

// wanted returns the most dead letters that a redrive may take.
func wanted(req *api.Admin) int {
	if req.Count == nil {
		return math.MaxInt
	}
	return *req.Count
}

// ensureGroup makes sure that the dead-letter topic has the group that remembers what has been redriven, and then takes the first step.
func (d *redrive) ensureGroup(dlq *catalog.Topic) {
	if dlq.Group(api.RedriveGroup) == nil {
		settings, _ := api.GroupSchema.Parse(api.Settings{"order": api.SettingValue(api.Unordered)}) // This constant is valid.
		cmd := catalog.Command{Action: api.GroupCreate, Topic: dlq.Name, Group: api.RedriveGroup, GroupSettings: settings, Passive: true}
		d.router.CommitToTopic(d.Request, router.Proposal{ID: d.router.NewRequestID(), Command: cmd}, d.ensureGroup)
		return
	}
	err := d.enter(dlq)
	if err != nil {
		d.Finish(err)
		return
	}
	d.step()
}

func (d *redrive) step() {
	if d.atEnd() {
		d.finish()
		return
	}
	op := d.op
	op.Max = min(d.left, maxPerStep)
	if d.req.Discard {
		op.Mode = wire.Discard
	}
	if !Looks(d.req) {
		d.send(&op)
		return
	}
	d.look(wire.LookAtHeads, func(seen stretch, err *api.Error) {
		if err != nil {
			d.stepped(nil, err)
			return
		}
		op.Until = seen.end
		op.ChosenUntil = seen.next
		for _, letter := range seen.letters {
			op.Chosen = append(op.Chosen, letter.offset)
		}
		d.send(&op)
	})
}

func (d *redrive) send(op *wire.Redrive) {
	// A retry under the same request id takes the same steps under the same ids, and so counts the same messages.
	op.Once = d.router.NewTry(wire.RequestNamed(fmt.Appendf(nil, "%v %s", d.id, d.cursor())))
	d.router.Start(&router.Call{
		Topic: d.dlq, Partition: d.partition, Group: api.RedriveGroup, Op: op, Changes: true, Deadline: d.Deadline, Done: d.stepped,
	})
}

func (d *redrive) stepped(result wire.Result, err *api.Error) {
	answer, err := router.Expect[*wire.RedriveProgress](result, err)
	if err == nil {
		d.taken += answer.Count
		d.reply.Earlier += answer.Earlier
		d.left -= int(answer.Count)
		d.advance(answer.Next, answer.Until)
	}
	// After some progress a refusal would be untrue. The client gets the count so far
	// and a cursor instead, and meets the refusal when it goes on.
	mustPause := err != nil || d.left <= 0 || d.router.HalfSpent(d.Deadline)
	switch {
	case err != nil && (d.taken == 0 || err.Name == api.OutcomeUnknown):
		d.Finish(err)
	case mustPause:
		d.finish()
	default:
		d.step()
	}
}

func (d *redrive) finish() {
	d.reply.SetTaken(d.req, d.taken)
	d.reply.Cursor = d.cursorIfMore()
	d.Finish(&d.reply)
}
