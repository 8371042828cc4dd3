package core

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/allowance"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

const (
	// shipResend is how long a call waits for its answer before it is sent again.
	shipResend = 500 * time.Millisecond
	// shipBackoff is how long a relay waits after a refusal, or when it has nothing that it can send.
	shipBackoff = time.Second
	// maxDeadLetters bounds one shipment of dead letters, whose bodies must be read from the store.
	maxDeadLetters = 256
)

// A relay empties one route of a partition's outbox. It ships entries to the target partition until
// that confirms them, and then proposes to clear them. The target keeps the highest serial that it has
// stored from each route, so a shipment that is repeated, by this leader or the next, is stored once.
//
// Invariants:
//   - A relay has one shipment on its way at a time, which begins right after confirmed.
//     So the target never sees a gap, and its one serial stands for all earlier ones.
//   - confirmed never falls.
//   - An entry is cleared only when the target has confirmed it, or when the target's topic has been deleted.
type relay struct {
	leader    *leader
	route     queue.Route
	confirmed wire.Serial // The entries up to here are done, though the Clear may not have been applied yet.
	busy      bool        // It is reading dead letters, or has a pending call.
	// readSingly is set when a read of dead letters has ended before it got to the first one of
	// the route. Reads go by offset and the route by serial, so that one is next read by itself.
	readSingly bool
}

// A pendingCall is a relay's call to another shard. It is sent again and again, until it succeeds or has lost its purpose.
type pendingCall struct {
	relay  *relay
	call   *peer.Call        // Nil if the relay is only backing off.
	target wire.Shard        // Where the route led when the call or the backoff began.
	dueAt  monotonic.Instant // When to send the call next, or when the backoff ends.
	// answered is set by an answer that is final, and no confirmation. The call is not sent again, and the relay backs off.
	answered bool
}

// relayOutbox gives each route of the outbox a relay, and starts a shipment on those that are idle.
func (l *leader) relayOutbox() {
	outbox := l.queue.Outbox()
	if len(outbox)+len(l.relays) == 0 || l.queue.OutboxFrozen() {
		return
	}
	relays := make(map[queue.Route]*relay, len(outbox)) // Made anew, which drops the relays of routes that are empty.
	for _, pending := range outbox {
		r := l.relays[pending.Route]
		if r == nil {
			r = &relay{leader: l, route: pending.Route}
		}
		relays[pending.Route] = r
		if entries := r.unconfirmed(pending.Letters); !r.busy && len(entries) > 0 {
			r.startShipment(entries)
		}
	}
	l.relays = relays
}

// unconfirmed returns those of the route's entries that come after confirmed.
func (r *relay) unconfirmed(entries []queue.OutboxEntry) []queue.OutboxEntry {
	bySerial := func(entry queue.OutboxEntry, serial wire.Serial) int { return cmp.Compare(entry.Serial, serial) }
	first, _ := slices.BinarySearchFunc(entries, r.confirmed+1, bySerial)
	return entries[first:]
}

func (r *relay) carriesDeadLetters() bool { return r.route.DLQ != "" }

// target returns the topic and the shard that the route leads to, or nil and zero if the catalog has no such topic.
func (r *relay) target() (*catalog.Topic, wire.Shard) {
	cat := r.leader.broker.catalog
	if !r.carriesDeadLetters() {
		topic := cat.TopicByID(r.route.To.Topic())
		if topic == nil || topic.Deleted {
			return nil, 0
		}
		return topic, r.route.To
	}
	if source := r.leader.topic; source.Deleted && source.Name == r.route.DLQ {
		return nil, 0 // The topic was its own dead-letter topic. Its dead letters must not go to a new topic of that name.
	}
	topic := cat.Topic(r.route.DLQ)
	if topic == nil {
		return nil, 0
	}
	return topic, wire.ShardOf(topic.ID, r.leader.shard.Partition()%wire.Partition(len(topic.Placement)))
}

// startShipment ships entries from the front, or deals with whatever keeps them from going.
func (r *relay) startShipment(entries []queue.OutboxEntry) {
	if r.carriesDeadLetters() {
		r.startDeadLetters(entries)
		return
	}
	switch topic, _ := r.target(); {
	case topic != nil:
		r.send(entries, func(entry queue.OutboxEntry) wire.RawRecord { return entry.Record })
	case r.leader.broker.catalog.IsDeleted(r.route.To.Topic()):
		r.abandon(entries)
	default:
		r.backOff() // This node has yet to hear of the topic.
	}
}

// startDeadLetters is startShipment for dead letters. The outbox has only their offsets, and their topic may not exist yet.
func (r *relay) startDeadLetters(entries []queue.OutboxEntry) {
	l := r.leader
	switch topic, _ := r.target(); {
	case entries[0].Offset < l.firstStored():
		// The body is gone. It was shipped and trimmed in a part of the log that an unclean recovery has lost.
		r.clear(entries[0].Serial, false)
	case topic != nil:
		r.readDeadLetters(entries)
	case r.route.DLQ != l.topic.Name:
		r.requestDeadLetterTopic()
	default:
		r.abandon(entries)
	}
}

// requestDeadLetterTopic asks the node manager to create the route's dead-letter topic.
func (r *relay) requestDeadLetterTopic() {
	env := r.leader.broker.env
	env.Reach(mark.DLQRequested)
	settings, _ := api.TopicSchema.Parse(nil) // The defaults always parse.
	settings.Replicas = r.leader.topic.Settings.Replicas
	r.startCall(&peer.Call{Shard: wire.ManagerShard, Op: &wire.Admin{
		Request: wire.RequestID{Origin: env.Rand.Uint64()},
		Command: api.MustMarshal(catalog.Command{Action: catalog.EnsureTopic, Topic: r.route.DLQ, TopicSettings: settings}),
	}})
}

// abandon drops entries whose target has been deleted.
func (r *relay) abandon(entries []queue.OutboxEntry) {
	l := r.leader
	l.broker.env.Logf(slog.LevelWarn, "outbox_abandoned",
		"dropping %d messages from topic %s, since the topic that they were sent on to has been deleted", len(entries), l.topic.Name)
	r.clear(entries[len(entries)-1].Serial, true)
}

// readDeadLetters reads the bodies of the first entries, and ships them.
func (r *relay) readDeadLetters(entries []queue.OutboxEntry) {
	l := r.leader
	count := min(len(entries), maxDeadLetters)
	if r.readSingly {
		count = 1
	}
	entries = slices.Clone(entries[:count]) // The queue's own slice is valid only until its next step.
	offsets := make([]wire.Offset, len(entries))
	for i, entry := range entries {
		offsets[i] = entry.Offset
	}
	r.busy = true
	l.awaitReadMemory(1, func(claim *allowance.Claim) {
		l.readWithMissing(runsOf(offsets), l.broker.cfg.Limits.ReplyBytes, func(messages []wire.StoredRecord, err error) {
			claim.Release()
			if err != nil {
				r.backOff() // The dead letters wait until the segment has been repaired.
				return
			}
			r.sendDeadLetters(entries, messages)
		})
	})
}

// sendDeadLetters ships entries from the front, for as long as their bodies are among some messages.
func (r *relay) sendDeadLetters(entries []queue.OutboxEntry, messages []wire.StoredRecord) {
	l := r.leader
	if i, found := findOffset(messages, entries[0].Offset); found && messages[i].Record == nil {
		r.clear(entries[0].Serial, false) // It was shipped and sifted in a part of the log that an unclean recovery has lost.
		r.becomeIdle()
		return
	}
	origin := api.OriginOf(l.topic.Name, r.route.GroupName)
	sent := r.send(entries, func(entry queue.OutboxEntry) wire.RawRecord {
		i, found := findOffset(messages, entry.Offset)
		if !found || messages[i].Record == nil {
			return nil
		}
		return l.deadLetter(messages[i].Record, origin, entry)
	})
	r.readSingly = !sent
}

// deadLetter returns a stored message as it goes to the dead-letter topic, with headers that say where it failed and why.
func (l *leader) deadLetter(stored wire.RawRecord, origin string, entry queue.OutboxEntry) wire.RawRecord {
	var record wire.Record
	if err := wire.Decode(stored, &record); err != nil {
		record = wire.Record{Body: stored} // The bytes are passed on as they are, so that nothing is lost.
	}
	dead := api.DeadLetter(record, origin, l.shard.Partition(), entry.Delivery, entry.Reason)
	if l.broker.env.Version >= wire.Version2 {
		dead.Source = l.topic.ID
	}
	return wire.Encode(nil, &dead)
}

// send ships entries from the front, up to a full batch or to the first for which recordOf returns nil.
// It reports whether it has shipped any.
func (r *relay) send(entries []queue.OutboxEntry, recordOf func(queue.OutboxEntry) wire.RawRecord) bool {
	b := r.leader.broker
	ship := &wire.Ship{Source: r.leader.shard, Stream: r.route.Group}
	for _, entry := range entries {
		record := recordOf(entry)
		if record == nil {
			break
		}
		ship.Serials = append(ship.Serials, entry.Serial)
		ship.Records = ship.Records.Append(record)
		if len(ship.Records) >= b.cfg.Limits.BatchBytes {
			break
		}
	}
	topic, shard := r.target() // The topic may have been deleted while dead letters were being read.
	if topic == nil || len(ship.Serials) == 0 {
		r.becomeIdle()
		return false
	}
	b.env.Reach(mark.Shipped)
	r.startCall(&peer.Call{Shard: shard, TopicRevision: topic.Revision, Op: ship})
	return true
}

// startCall sends a call, and keeps the relay busy until the call ends.
func (r *relay) startCall(call *peer.Call) {
	b := r.leader.broker
	pending := &pendingCall{relay: r, call: call, dueAt: b.env.Now}
	call.ID = r.waitFor(pending)
	b.driveCall(call.ID, pending)
}

// backOff keeps the relay busy for a while, after which it starts over.
func (r *relay) backOff() {
	r.waitFor(&pendingCall{relay: r, dueAt: r.leader.broker.env.Now.Add(shipBackoff)})
}

// waitFor makes the relay busy with a pending call, and returns the id that the broker keeps it under.
func (r *relay) waitFor(pending *pendingCall) wire.CallID {
	b := r.leader.broker
	r.busy = true
	_, pending.target = r.target()
	b.lastCall++
	b.pendingCalls.Set(b.lastCall, pending)
	return b.lastCall
}

// becomeIdle has the next flush start the relay's next shipment.
func (r *relay) becomeIdle() {
	r.busy = false
	r.leader.broker.busy.Add(r.leader)
}

// clear adds a command to the batch that removes the route's entries up to a serial.
func (r *relay) clear(through wire.Serial, abandoned bool) {
	if through < r.confirmed {
		r.leader.panicf("clearing route %+v through serial %d, after clearing it through %d", r.route, through, r.confirmed)
	}
	r.confirmed = through
	r.leader.commands = append(r.leader.commands, &queue.ClearOutbox{Route: r.route, Through: through, Abandoned: abandoned})
}

// driveCall sends a pending call if that is due, or ends it if it has lost its purpose.
func (b *Broker) driveCall(id wire.CallID, pending *pendingCall) {
	// While the route has no topic, its shard is zero. That is the node manager's, where the request for a dead-letter
	// topic goes. That call ends when the route's target changes, and so does a shipment, or a wait for the topic.
	_, shard := pending.relay.target()
	retargeted := pending.target != shard
	due := b.env.Now >= pending.dueAt
	backoffOver := (pending.call == nil || pending.answered) && due
	if !pending.relay.leader.current() || retargeted || backoffOver {
		b.pendingCalls.Delete(id)
		pending.relay.becomeIdle()
		return
	}
	if to, _ := b.cfg.Heartbeats.Leader(shard); due && to != 0 {
		pending.dueAt = b.env.Now.Add(shipResend)
		b.env.Send(to, pending.call)
	}
}

// Answered takes the answer to a call that the broker has made.
func (b *Broker) Answered(answer *peer.Answer) {
	pending, found := b.pendingCalls.Get(answer.ID)
	if !found || pending.call == nil {
		return
	}
	switch answer.Result.(type) {
	case *wire.Published:
		if ship, ok := pending.call.Op.(*wire.Ship); ok {
			b.env.Reach(mark.ShipmentConfirmed)
			b.pendingCalls.Delete(answer.ID)
			pending.relay.clear(ship.Serials[len(ship.Serials)-1], false)
			pending.relay.becomeIdle()
		}
	case *wire.Retry:
		pending.dueAt = min(pending.dueAt, b.env.Now.Add(machine.TickInterval))
	default:
		// The target is full, or the node manager has answered. The relay starts
		// over after a while, or as soon as its dead-letter topic is in the catalog.
		pending.answered = true
		pending.dueAt = b.env.Now.Add(shipBackoff)
	}
}
