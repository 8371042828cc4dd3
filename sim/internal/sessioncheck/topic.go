package sessioncheck

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/sdk/session"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
)

// A message is the model of a publish. It waits for a lookup, is then queued, and is then in a batch.
type message struct {
	ending
	request  *api.Publish
	record   string // Its encoding, by which it is recognized in a batch.
	serial   int
	deadline monotonic.Instant // On a clock that stops during congestion.
	queue    *queue            // Nil unless it is queued.
	rerouted bool              // Its topic has been found deleted before.
	turn     *turn             // Nil unless the session chooses its partition.
}

// A topic is the model of what a session publishes under one name.
//
// The session must look the topic up at first, and again if a batch finds it deleted, or before it refuses
// a message for what an earlier lookup has said. Meanwhile it is stale, and no new batch may leave.
type topic struct {
	session *Session
	name    string
	unsent  map[string]*message // By their records.
	waiting []*message          // Those that wait for a lookup.

	lookup      *call
	lookupAfter int // The serial of the session's last message when the latest lookup began.
	stale       bool
	hasTTL      bool
	id          wire.TopicID
	producer    wire.ProducerID // Zero until a batch has shown it.
	partitions  []*partition
	spread      spread

	failedAfter int  // If the batch that ended last has failed, the serial of the session's last message at that time.
	dropped     bool // The present flush has failed a message that was too late.
}

func (s *Session) topic(name string) *topic {
	if i := slices.IndexFunc(s.topics, func(t *topic) bool { return t.name == name }); i >= 0 {
		return s.topics[i]
	}
	t := &topic{session: s, name: name, unsent: map[string]*message{}, stale: true}
	s.topics = append(s.topics, t)
	return t
}

// Publish is [session.Session.Publish].
func (s *Session) Publish(out *session.Outgoing, done func(api.Published, *api.Error)) {
	request := out.Request()
	s.published++
	m := &message{request: request, record: string(request.Append(nil)), serial: s.published}
	m.what = "the publish of " + cluster.MessageName(request.Body)
	m.deadline = s.now.Add(s.cfg.Timeout - s.link.paused)
	if s.closed {
		s.expect(&m.ending, errorNamed(api.Closed))
	} else {
		t := s.topic(request.Topic)
		m.excused = func() bool { return t.excuseLate(m) }
		t.unsent[m.record] = m
		t.route(m)
	}
	s.step(func() {
		s.real.Publish(out, func(stored api.Published, err *api.Error) {
			if err == nil {
				s.observe(&m.ending, &stored)
			} else {
				s.observe(&m.ending, err)
			}
			done(stored, err)
		})
	})
}

func (s *Session) deadlineOf(m *message) monotonic.Instant { return m.deadline.Add(s.link.paused) }

func (t *topic) route(m *message) {
	r := m.request
	count := len(t.partitions)
	pastLast := r.Partition != nil && *r.Partition >= count
	wouldExpire := r.NeverExpires && t.hasTTL
	if (pastLast || wouldExpire) && m.serial > t.lookupAfter {
		t.stale = true
	}
	switch key := cmp.Or(r.Key, r.ID); {
	case t.stale:
		t.waiting = append(t.waiting, m)
	case pastLast || wouldExpire || r.Partition != nil && *r.Partition < 0:
		t.refuse(m, errorNamed(api.BadRequest))
	case r.Partition != nil:
		t.partitions[*r.Partition].queue.add(m)
	case key != "" || count == 1:
		t.partitions[api.PartitionOf(key, count)].queue.add(m)
	default:
		t.spread.add(m, t.partitions)
	}
}

func (t *topic) refuse(m *message, err *api.Error) {
	t.take(m)
	t.session.expect(&m.ending, err)
}

// take notes that a message is no longer unsent.
func (t *topic) take(m *message) {
	delete(t.unsent, m.record)
	m.leaveQueue()
}

// isLate reports whether a message must not be sent any more, because its time has run out behind a batch that has failed.
func (t *topic) isLate(m *message) bool {
	return m.serial <= t.failedAfter && t.session.deadlineOf(m) < t.session.now
}

// excuseLate reports whether a message has rightly been failed as too late.
func (t *topic) excuseLate(m *message) bool {
	s := t.session
	unsentAtClose := m.want == string(api.Closed) && s.deadlineOf(m) < s.now
	if m.got != string(api.Unavailable) || !unsentAtClose && (m.queue == nil || !t.isLate(m)) {
		return false
	}
	t.take(m)
	t.dropped = true
	return true
}

// isAtRest reports whether the topic is stale, and has no request under way that a lookup would have to wait for.
func (t *topic) isAtRest() bool {
	return t.stale && t.lookup == nil && !slices.ContainsFunc(t.partitions, func(p *partition) bool { return p.window() > 0 })
}

// isForgotten reports whether a flush lets the session forget all that it knows of the topic. After a
// batch in doubt it must not: only the producer's numbering keeps a late copy from being stored behind later messages.
func (t *topic) isForgotten() bool {
	inDoubt := slices.ContainsFunc(t.partitions, func(p *partition) bool { return p.everInDoubt })
	return t.isAtRest() && len(t.unsent) == 0 && !inDoubt
}

func (t *topic) unsentInOrder() []*message {
	return slices.SortedFunc(maps.Values(t.unsent), func(a, b *message) int { return cmp.Compare(a.serial, b.serial) })
}

// beforeFlush expects a lookup, if one is due.
func (t *topic) beforeFlush() {
	s := t.session
	t.dropped = false
	if !t.isAtRest() || len(t.unsent) == 0 {
		return
	}
	t.waiting = t.unsentInOrder()
	for _, m := range t.waiting {
		m.leaveQueue()
		m.turn = nil
	}
	first := t.waiting[0]
	t.lookupAfter = s.published
	t.lookup = s.open(&call{
		what:       "the lookup of " + t.name,
		deadline:   s.deadlineOf(first),
		isNext:     func(request api.Request) bool { return reflect.DeepEqual(request, &api.Batch{Topic: t.name}) },
		wasGivenUp: func() bool { return first.got != "" },
		ended:      t.lookupEnded,
	})
}

func (t *topic) lookupEnded(response api.Response) {
	waiting := t.waiting
	t.waiting = nil
	t.lookup = nil
	err, failed := response.(*api.Error)
	if !failed {
		t.adopt(response.(*api.Batched))
	}
	for _, m := range waiting {
		if failed && m.serial <= t.lookupAfter {
			t.refuse(m, err)
		} else {
			t.route(m)
		}
	}
}

// adopt takes up a topic's description. As long as the topic is the same, its producer and its numbering go on.
func (t *topic) adopt(description *api.Batched) {
	t.stale = false
	t.hasTTL = description.Expires
	if description.TopicID != t.id {
		t.id = description.TopicID
		t.producer = 0
		t.spread = spread{}
		t.partitions = nil
		for number := range description.Partitions {
			t.partitions = append(t.partitions, &partition{topic: t, number: wire.Partition(number)})
		}
	}
	t.spread.last = nil
	for _, p := range t.partitions {
		p.lastSerial = 0 // Messages that have found the topic deleted are sent again.
		p.queue = queue{}
	}
}

func (t *topic) close() {
	for _, m := range t.unsentInOrder() {
		t.refuse(m, errorNamed(api.Closed))
	}
}

// CloseProducers is [session.Session.CloseProducers]. It requires one request
// for each partition that has had a batch, and none for a partition that has had one in doubt.
func (s *Session) CloseProducers() []session.Send {
	sends := s.real.CloseProducers()
	told := map[*partition]bool{}
	for _, send := range sends {
		r := send.Request.(*api.Batch)
		t := s.topic(r.Topic)
		known := r.TopicID == t.id && int(r.Partition) < len(t.partitions) && (t.producer == 0 || r.Producer == t.producer)
		if !r.Close || !known || t.partitions[r.Partition].everInDoubt || told[t.partitions[r.Partition]] {
			s.fail("closes a producer of %s/%d that is not its own, is closed, or has had a batch in doubt", r.Topic, r.Partition)
			continue
		}
		told[t.partitions[r.Partition]] = true
	}
	for _, t := range s.topics {
		for _, p := range t.partitions {
			if p.lastSequence > 0 && !p.everInDoubt && !told[p] {
				s.fail("does not close its producer of %s/%d", t.name, p.number)
			}
		}
	}
	s.topics = nil
	return sends
}
