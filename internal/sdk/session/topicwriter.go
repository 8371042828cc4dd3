package session

import (
	"cmp"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// A topicWriter routes a session's messages to the partitions of one topic.
//
// It first looks the topic up, to learn its id and its number of partitions. The topic may later be deleted and
// created again. When the writer suspects that, it becomes stale: it waits for its batches in flight to
// end, looks the topic up again, and routes anew all that is unsent, in the order of publishing.
type topicWriter struct {
	session *Session
	name    string

	unrouted  []*Outgoing // Waiting for a lookup. The driver bounds all that a session keeps.
	lookingUp bool
	// lookupAfter is the session's last message at the start of the latest lookup.
	// For the messages up to it, that lookup is recent enough to justify a refusal.
	lookupAfter messageSerial

	id         wire.TopicID
	hasTTL     bool // As of the topic's latest answer.
	stale      bool // The id may no longer be the name's.
	producer   wire.ProducerID
	partitions []*partitionWriter // Nil until a lookup has succeeded.
	previous   []*partitionWriter // The partitions from before a repeated lookup.
	keyless    roundRobin

	lastErr     *api.Error    // Of the batch that ended last, or nil if that succeeded.
	failedAfter messageSerial // The session's last message when that batch ended.
}

// A roundRobin chooses the partitions of messages that have no key.
type roundRobin struct {
	partition int // The one whose turn it is.
	runLength int // How many messages each partition gets in this round.
	remaining int // How many the present partition is still to get.
}

// Publish stores a message after all of the session's earlier ones for its partition, and calls done once.
func (s *Session) Publish(m *Outgoing, done func(api.Published, *api.Error)) {
	if s.closed {
		done(api.Published{}, closedError())
		return
	}
	writer, found := s.writers.Get(m.topic)
	if !found {
		writer = &topicWriter{session: s, name: m.topic}
		s.writers.Set(m.topic, writer)
	}
	s.lastMessage++
	m.serial = s.lastMessage
	m.deadline = s.now.Add(s.cfg.Timeout - s.slowLink.paused)
	m.done = done
	partition := writer.route(m)
	if partition == nil || partition.canSend() {
		s.unflushed.Add(writer)
	}
}

// route queues a message for a partition, and returns that. It returns nil if the message has failed, or waits for a lookup.
func (w *topicWriter) route(m *Outgoing) *partitionWriter {
	count := len(w.partitions)
	if count == 0 || w.stale {
		w.unrouted = append(w.unrouted, m)
		return nil
	}
	pastLastPartition := m.partition != nil && *m.partition >= count
	refusedForTTL := m.neverExpires && w.hasTTL
	if (pastLastPartition || refusedForTTL) && m.serial > w.lookupAfter {
		// Since the last lookup the topic may have been created again with more partitions, or have lost its TTL.
		w.stale = true
		w.unrouted = append(w.unrouted, m)
		return nil
	}

	var chosen int
	switch {
	case refusedForTTL:
		m.fail(api.TopicExpires(w.name))
		return nil
	case m.partition != nil:
		chosen = *m.partition
		if chosen < 0 || chosen >= count {
			m.fail(api.BadRequest.Errorf("topic %q has no partition %d; give 0 to %d", w.name, chosen, count-1))
			return nil
		}
	case m.routingKey != "":
		chosen = int(api.PartitionOf(m.routingKey, count))
	default:
		chosen = w.nextKeylessPartition()
	}
	partition := w.partitions[chosen]
	partition.queued = append(partition.queued, m)
	partition.queuedBytes += len(m.record)
	return partition
}

// nextKeylessPartition spreads messages one by one, unless most partitions have batches waiting anyway.
// Then each partition gets a run of them, so that the messages of a batch lie together in memory.
// All runs of a round are equally long. Otherwise a partition that is down would get the most.
func (w *topicWriter) nextKeylessPartition() int {
	const longRun = 64
	turn := &w.keyless
	if turn.remaining == 0 {
		turn.partition = (turn.partition + 1) % len(w.partitions)
		if turn.partition == 0 {
			turn.runLength = 1
			if 2*w.busyPartitions() > len(w.partitions) {
				turn.runLength = longRun
			}
		}
		turn.remaining = max(turn.runLength, 1)
	}
	turn.remaining--
	return turn.partition
}

func (w *topicWriter) busyPartitions() int {
	busy := 0
	for _, partition := range w.partitions {
		if len(partition.inFlight) >= maxPartialInFlight {
			busy++
		}
	}
	return busy
}

// flush sends the batches that may leave, or starts a lookup.
func (w *topicWriter) flush() {
	if w.stale && !slices.ContainsFunc(w.partitions, (*partitionWriter).hasInFlight) {
		w.forgetRoutes()
	}
	if w.stale || w.lookingUp {
		return
	}
	switch {
	case w.partitions != nil:
		for _, partition := range w.partitions {
			partition.sendBatches()
		}
	case len(w.unrouted) > 0:
		w.lookUp()
	case slices.ContainsFunc(w.previous, (*partitionWriter).hasHadDoubt):
		// A new writer would be a new producer, whose batches could be stored before a late copy of the one in doubt.
	case !w.session.closed: // A closed session keeps the writer for [Session.CloseProducers].
		w.session.writers.Delete(w.name)
	}
}

// forgetRoutes takes all unsent messages back from their partitions, in the order in which they were published.
func (w *topicWriter) forgetRoutes() {
	for _, partition := range w.partitions {
		w.unrouted = append(w.unrouted, partition.queued...)
		partition.queued = nil
		partition.queuedBytes = 0
	}
	slices.SortFunc(w.unrouted, func(a, b *Outgoing) int { return cmp.Compare(a.serial, b.serial) })
	w.previous = w.partitions
	w.partitions = nil
	w.stale = false
}

// lookUp asks for the topic's description, which is what an empty batch is answered with.
func (w *topicWriter) lookUp() {
	s := w.session
	w.lookingUp = true
	w.lookupAfter = s.lastMessage
	s.start(&Call{
		request:  func() api.Request { return &api.Batch{Topic: w.name} },
		deadline: s.deadlineOf(w.unrouted[0]),
		done:     w.lookupEnded,
	})
}

func (w *topicWriter) lookupEnded(response api.Response) {
	description, err := Expect[*api.Batched](response)
	unrouted := w.unrouted
	w.unrouted = nil
	w.lookingUp = false
	if err == nil {
		w.adopt(description)
	}
	for _, m := range unrouted {
		// A message that was published during the lookup gets another: the topic may have been created in between.
		if err != nil && m.serial <= w.lookupAfter {
			m.fail(err)
		} else {
			w.route(m)
		}
	}
	w.session.unflushed.Add(w)
}

// adopt takes up a topic's description. If the topic is the same as before, the batches' numbering
// goes on, so that a batch which was given up cannot be stored after later ones.
func (w *topicWriter) adopt(description *api.Batched) {
	w.hasTTL = description.Expires
	if description.TopicID == w.id && w.previous != nil {
		w.partitions = w.previous
		return
	}
	random := w.session.cfg.Rand
	w.id = description.TopicID
	w.producer = wire.ProducerID(random.Uint64())
	w.keyless = roundRobin{partition: random.IntN(api.MaxPartitions)}
	w.partitions = nil
	for number := range min(max(description.Partitions, 1), api.MaxPartitions) {
		w.partitions = append(w.partitions, &partitionWriter{topic: w, number: wire.Partition(number)})
	}
}
