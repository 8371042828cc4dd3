// Package redrive sends stored messages on to other topics, in two ways.
//
// A redrive returns a group's dead letters to it, while its client waits (redrive.go). A transfer, which is
// SQS's message move task, is recorded in the catalog (transfer.go), and one front end works it off in the
// background (worker.go). Both go through the outbox of the partition that has the message, so each message arrives once.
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
}

// A Redriver serves the redrives and transfers of one front end.
type Redriver struct {
	env        *machine.Env
	heartbeats *heartbeat.Monitor
	router     *router.Router
	keys       *encryption.Keys
	consumer   Consumer
	addresser  Addresser

	workers  btree.Map[api.TransferID, *worker]
	draining bool
}

// New returns a Redriver that knows of no transfer yet.
func New(cfg Config) *Redriver {
	return &Redriver{
		env: cfg.Env, heartbeats: cfg.Heartbeats, router: cfg.Router, keys: cfg.Keys, consumer: cfg.Consumer, addresser: cfg.Addresser,
	}
}

const (
	// maxPerStep is how many dead letters one call returns.
	maxPerStep = 1000
	// cursorFormat has a partition of the dead-letter topic, the offset at which to go on in it, and the offset at which to end.
	cursorFormat = "%d:%d:%d"
)

// A redrive goes through a dead-letter topic, one partition after another and a step at a time. When its time
// is half spent it returns a cursor, with which its client sends it again. Each partition is
// taken only up to where it ended at the first step, so a message that fails again does not go round for ever.
type redrive struct {
	admission.Request
	router *router.Router
	id     wire.RequestID
	origin *catalog.Topic // Whose dead letters are returned.
	dlq    *catalog.Topic

	partition wire.Partition // Of dlq.
	op        wire.Redrive   // For the next step.
	left      int            // How many more the client wants.
	reply     api.Redriven
}

// Redrive serves the action group.redrive.
func (rd *Redriver) Redrive(r admission.Request, req *api.Admin) {
	d := &redrive{Request: r, router: rd.router, left: math.MaxInt}
	d.id = rd.router.RequestID(router.AdminIDSource(r.Grants.User, req))
	if req.Cursor != "" {
		_, err := fmt.Sscanf(req.Cursor, cursorFormat, &d.partition, &d.op.From, &d.op.Until)
		if err != nil {
			r.Finish(api.BadRequest.Errorf("%s is not a cursor; send the one from the last reply, or none", api.Quote(req.Cursor)))
			return
		}
	}
	if req.Count != nil {
		d.left = *req.Count
	}
	d.op.OwnOnly = !req.IncludeEarlier
	if req.Key != nil {
		d.op.Key = rd.keys.Vault().KeyTag(*req.Key)
		d.op.ByKey = true
	}
	rd.router.SyncCatalog(r.Deadline, func(fresh bool) { d.start(req, fresh) })
}

// start needs a fresh catalog: each message is addressed to the group's id, and would reach nobody if the group had been replaced.
func (d *redrive) start(req *api.Admin, fresh bool) {
	topic, err := d.router.Find(req.Topic, req.Group, fresh)
	if err != nil {
		d.Finish(err)
		return
	}
	if !fresh {
		d.Finish(d.router.ManagerUnavailable())
		return
	}
	group := topic.Group(req.Group)
	if err := d.Grants.PermitRedrive(group.Settings.DLQ, topic.Name); err != nil {
		d.Finish(err)
		return
	}
	d.origin = topic
	d.op.Origin = api.OriginOf(topic.Name, group.Name)
	d.op.Topic = topic.ID
	d.op.Partitions = len(topic.Placement)
	d.op.Only = group.ID
	d.reply.DLQ = group.Settings.DLQ
	dlq := d.router.Catalog().Topic(group.Settings.DLQ)
	if dlq == nil { // Without a dead-letter topic there are no dead letters.
		d.Finish(&d.reply)
		return
	}
	d.ensureGroup(dlq)
}

// ensureGroup makes sure that the dead-letter topic has the group that remembers what has been redriven, and then takes the first step.
func (d *redrive) ensureGroup(dlq *catalog.Topic) {
	group := dlq.Group(api.RedriveGroup)
	switch {
	case group == nil:
		settings, _ := api.GroupSchema.Parse(api.Settings{"order": api.SettingValue(api.Unordered)}) // This constant is valid.
		cmd := catalog.Command{Action: api.GroupCreate, Topic: dlq.Name, Group: api.RedriveGroup, GroupSettings: settings, Passive: true}
		d.router.CommitToTopic(d.Request, router.Proposal{ID: d.router.NewRequestID(), Command: cmd}, d.ensureGroup)
	case group.Settings.Order != api.Unordered:
		d.Finish(api.GroupExists.Errorf("a redrive keeps its place in %s, which must have order none; delete that group, and it is made anew",
			router.NameOf(dlq.Name, group.Name)))
	default:
		d.dlq = dlq
		d.op.Group = group.ID
		// Only a dead-letter topic that is older than the origin can hold the dead letters of an earlier
		// topic of that name. The ids say which is older, whatever the clocks said.
		if dlq.ID < d.origin.ID {
			d.op.Since = d.origin.Created
		}
		d.step()
	}
}

func (d *redrive) cursor() string {
	return fmt.Sprintf(cursorFormat, d.partition, d.op.From, d.op.Until)
}

func (d *redrive) atEnd() bool { return int(d.partition) >= len(d.dlq.Placement) }

func (d *redrive) step() {
	if d.atEnd() {
		d.Finish(&d.reply)
		return
	}
	op := d.op
	// A retry under the same request id takes the same steps under the same ids, and so counts the same messages.
	op.Once = d.router.NewTry(wire.RequestNamed(fmt.Appendf(nil, "%v %s", d.id, d.cursor())))
	op.Max = min(d.left, maxPerStep)
	d.router.Start(&router.Call{
		Topic: d.dlq, Partition: d.partition, Group: api.RedriveGroup, Op: &op, Changes: true, Deadline: d.Deadline, Done: d.stepped,
	})
}

func (d *redrive) stepped(result wire.Result, err *api.Error) {
	answer, err := router.Expect[*wire.RedriveProgress](result, err)
	if err == nil {
		d.noteProgress(answer)
	}
	// After some progress a refusal would be untrue. The client gets the count so far
	// and a cursor instead, and meets the refusal when it goes on.
	mustPause := err != nil || d.left <= 0 || d.router.HalfSpent(d.Deadline)
	switch {
	case err != nil && (d.reply.Count == 0 || err.Name == api.OutcomeUnknown):
		d.Finish(err)
	case mustPause && !d.atEnd():
		d.reply.Cursor = d.cursor()
		d.Finish(&d.reply)
	default:
		d.step()
	}
}

func (d *redrive) noteProgress(answer *wire.RedriveProgress) {
	d.reply.Count += answer.Count
	d.reply.Earlier += answer.Earlier
	d.left -= int(answer.Count)
	d.op.From = answer.Next
	d.op.Until = answer.Until
	if answer.Next >= answer.Until {
		d.partition++
		d.op.From = 0
		d.op.Until = 0
	}
}
