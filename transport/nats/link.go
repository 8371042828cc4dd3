package nats

import (
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/internal/chute"
)

const (
	maxQueuedBytes = 32 << 20 // For one peer. Past it, frames are dropped.
	// windowBytes bounds what a peer has been sent and not taken. It keeps a peer that
	// has stopped from filling the server's buffers, which would cost it its route.
	windowBytes = 8 << 20
	probeBytes  = 1 << 20
	probeAgain  = 200 * time.Millisecond

	partBytes       = 2 << 20
	partHeaderBytes = 16
	maxFrameBytes   = 256 << 20 // A larger one is dropped.
)

// A link sends data to one peer. It has a connection of its own, because the server
// slows a whole connection down when one of its destinations is slow.
type link struct {
	endpoint *endpoint
	to       string
	queue    *chute.Chute[[]byte]
	conn     *nats.Conn
	frames   uint64

	sent, probed uint64
	acked        atomic.Uint64
	gotAck       chan struct{}
}

func newLink(e *endpoint, to string) *link {
	return &link{endpoint: e, to: to, queue: chute.New[[]byte](maxQueuedBytes), gotAck: make(chan struct{}, 1)}
}

func (l *link) run() {
	l.queue.Drain(l.send)
	flushAndClose(l.conn)
}

func (l *link) send(frame []byte) {
	if l.conn == nil {
		var err error
		if l.conn, err = l.endpoint.hub.connect(dataAccount); err != nil {
			return // The next frame tries again.
		}
	}
	size := min(partBytes, int(l.conn.MaxPayload())-partHeaderBytes)
	if len(frame) <= size {
		l.publish(wholeKind, frame)
		return
	}
	l.frames++
	part := make([]byte, 0, partHeaderBytes+size)
	for at := 0; at < len(frame); at += size {
		part = binary.LittleEndian.AppendUint64(part[:0], l.frames)
		part = binary.LittleEndian.AppendUint32(part, uint32(at))
		part = binary.LittleEndian.AppendUint32(part, uint32(len(frame)))
		l.publish(partKind, append(part, frame[at:min(at+size, len(frame))]...))
	}
}

func (l *link) publish(kind string, data []byte) {
	if !l.awaitWindow() {
		return
	}
	_ = l.conn.Publish(subject(l.to, kind, l.endpoint.hub.name), data)
	if l.sent += uint64(len(data)); l.sent-l.probed >= probeBytes {
		l.probe()
	}
}

// probe asks the peer to confirm all that was sent. It follows the data, so its
// echo also covers what was lost on the way.
func (l *link) probe() {
	l.probed = l.sent
	_ = l.conn.Publish(subject(l.to, probeKind, l.endpoint.hub.name), binary.LittleEndian.AppendUint64(nil, l.sent))
}

func (l *link) acknowledge(echo []byte) {
	if len(echo) == 8 {
		l.acked.Store(binary.LittleEndian.Uint64(echo))
		select {
		case l.gotAck <- struct{}{}:
		default:
		}
	}
}

func (l *link) windowOpen() bool { return l.sent < l.acked.Load()+windowBytes }

// awaitWindow waits until more may be sent, and reports false if the link closes first.
func (l *link) awaitWindow() bool {
	for !l.windowOpen() {
		select {
		case <-l.gotAck:
		case <-l.endpoint.closing:
			return false
		case <-time.After(probeAgain):
			l.probe()
		}
	}
	return true
}

// An assembly joins the parts of one sender's frame. Parts come in order or not at all.
type assembly struct {
	serial uint64
	frame  []byte
}

// add returns the frame once it is whole.
func (a *assembly) add(part []byte) []byte {
	if len(part) < partHeaderBytes {
		return nil
	}
	serial, at, size := binary.LittleEndian.Uint64(part), int(binary.LittleEndian.Uint32(part[8:])), int(binary.LittleEndian.Uint32(part[12:]))
	if at == 0 {
		a.serial, a.frame = serial, nil
	}
	if serial != a.serial || at != len(a.frame) || size > maxFrameBytes {
		a.frame = nil
		return nil
	}
	if a.frame = append(a.frame, part[partHeaderBytes:]...); len(a.frame) < size {
		return nil
	}
	frame := a.frame
	a.frame = nil
	return frame
}
