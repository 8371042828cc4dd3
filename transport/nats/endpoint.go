package nats

import (
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/internal/chute"
	"github.com/detq/detq/transport"
)

// Subjects are _DETQ.to.<to>.<kind>.<from>. A node's name has no dots and cannot be "+".
const (
	subjectRoot = "_DETQ.to."
	lostRoot    = "_DETQ.lost." // Not exported, so only the local server's "no responders" comes here.
	everyone    = "+"
)

// The kinds of message.
const (
	wholeKind = "whole" // A frame.
	partKind  = "part"  // A part of a frame that is larger than the server allows.
	probeKind = "probe" // How many bytes have been sent so far.
	ackKind   = "ack"   // A probe, sent back.
)

const (
	maxQueuedBeatBytes = 4 << 20 // Past it, beats are dropped.
	closeTime          = time.Second
)

func subject(to, kind, from string) string { return subjectRoot + to + "." + kind + "." + from }

type endpoint struct {
	hub      *Hub
	receiver transport.Receiver
	inbound  *nats.Conn
	beats    *nats.Conn
	outBeats *chute.Chute[beat]
	partial  map[string]*assembly // By sender. Only the inbound subscription touches it.
	closing  chan struct{}
	senders  sync.WaitGroup

	mu    sync.Mutex
	links map[string]*link // Nil once closed.
}

type beat struct {
	to    string
	frame []byte
}

// Endpoint attaches the node to the network. The receiver is called from several
// goroutines. While it blocks, peers' data waits at the peers.
func (h *Hub) Endpoint(receiver transport.Receiver) (transport.Endpoint, error) {
	e := &endpoint{
		hub: h, receiver: receiver, outBeats: chute.New[beat](maxQueuedBeatBytes),
		partial: map[string]*assembly{}, closing: make(chan struct{}), links: map[string]*link{},
	}
	if err := e.subscribe(); err != nil {
		e.Close()
		return nil, err
	}
	e.senders.Go(func() { e.outBeats.Drain(e.sendBeat) })
	return e, nil
}

func (e *endpoint) subscribe() (err error) {
	if e.inbound, err = e.hub.connect(dataAccount); err != nil {
		return err
	}
	if e.beats, err = e.hub.connect(beatAccount); err != nil {
		return err
	}
	frame := func(m *nats.Msg) { e.receiver.Frame(m.Data) }
	data, dataErr := e.inbound.Subscribe(subject(e.hub.name, "*", "*"), e.receive)
	_, ownErr := e.beats.Subscribe(subject(e.hub.name, wholeKind, "*"), frame)
	_, allErr := e.beats.Subscribe(subject(everyone, wholeKind, "*"), frame)
	_, lostErr := e.beats.Subscribe(lostRoot+"*", func(m *nats.Msg) { e.receiver.Lost(strings.TrimPrefix(m.Subject, lostRoot)) })
	if err := errors.Join(dataErr, ownErr, allErr, lostErr); err != nil {
		return err
	}
	// The senders' windows are the bound.
	return errors.Join(data.SetPendingLimits(-1, -1), e.inbound.Flush(), e.beats.Flush())
}

func (e *endpoint) Send(to string, class transport.Class, frame []byte) {
	if class == transport.Beat {
		e.outBeats.Offer(beat{to, frame}, len(frame))
	} else if l := e.link(to, true); l != nil {
		l.queue.Offer(frame, len(frame))
	}
}

// Publishing fails only when the frame cannot be sent, and frames may be lost. So
// here and in link.go its errors are dropped.
func (e *endpoint) sendBeat(b beat) {
	if b.to == transport.Everyone {
		_ = e.beats.Publish(subject(everyone, wholeKind, e.hub.name), b.frame)
	} else {
		_ = e.beats.PublishRequest(subject(b.to, wholeKind, e.hub.name), lostRoot+b.to, b.frame)
	}
}

func (e *endpoint) link(to string, create bool) *link {
	e.mu.Lock()
	defer e.mu.Unlock()
	l := e.links[to]
	if l == nil && create && e.links != nil {
		l = newLink(e, to)
		e.links[to] = l
		e.senders.Go(l.run)
	}
	return l
}

func (e *endpoint) receive(m *nats.Msg) {
	kind, from, _ := strings.Cut(m.Subject[len(subjectRoot)+len(e.hub.name)+1:], ".")
	switch kind {
	case wholeKind:
		e.receiver.Frame(m.Data)
	case partKind:
		if e.partial[from] == nil {
			e.partial[from] = &assembly{}
		}
		if frame := e.partial[from].add(m.Data); frame != nil {
			e.receiver.Frame(frame)
		}
	case probeKind:
		_ = e.inbound.Publish(subject(from, ackKind, e.hub.name), m.Data)
	case ackKind:
		if l := e.link(from, false); l != nil {
			l.acknowledge(m.Data)
		}
	}
}

// Close sends what is queued, as far as that goes without waiting for a peer.
func (e *endpoint) Close() {
	e.mu.Lock()
	links := e.links
	e.links = nil
	e.mu.Unlock()
	if links == nil {
		return
	}
	close(e.closing)
	e.outBeats.Close()
	for _, l := range links {
		l.queue.Close()
	}
	e.senders.Wait()
	flushAndClose(e.beats)
	flushAndClose(e.inbound)
}

func flushAndClose(conn *nats.Conn) {
	if conn != nil {
		_ = conn.FlushTimeout(closeTime)
		conn.Close()
	}
}
