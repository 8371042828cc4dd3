package nats

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// Core NATS has one way to slow a publisher. While a subscriber has three quarters of the most that the server keeps for it, each
// client that sends it a message is paused: for 10 ms in each 64 KiB that it sends. Past that most, the subscriber is cut off.
// If the edge's own connection fell so far behind, every request would wait behind the flood, and all of them would be at risk.
const (
	ballastSubject = subjectRoot + "ballast" // No client may receive it.
	ballastCopies  = 192                     // One message goes to this many subscriptions.

	brakeInterval = 5 * time.Millisecond
	brakeTimeout  = time.Second
	// brakeLinger is how long a brake stays filled with nobody to slow, unless another wants its slot.
	// A flood comes in waves, and filling takes long enough to let one through.
	brakeLinger = time.Second
)

// A Brake slows the clients of one user that publish on certain subjects, and no others. It is a connection that fills itself
// up to the point of pausing, subscribes to those subjects, and reads nothing. It exists only while there are such subjects, and a little longer.
//
// If it fails, senders merely go on at their own pace. It is safe for concurrent use.
type Brake struct {
	embedded *EmbeddedServer
	account  string
	linger   time.Duration

	mu       sync.Mutex
	subjects map[string]bool
	running  bool
}

// brakeSlots bound how many brakes are applied at once. Those that wait get a slot in turn.
type brakeSlots struct {
	taken   chan struct{} // It has an item for each brake that is applied.
	waiting atomic.Int32
}

func (s *brakeSlots) take() {
	select {
	case s.taken <- struct{}{}:
	default:
		s.waiting.Add(1)
		s.taken <- struct{}{}
		s.waiting.Add(-1)
	}
}

func (s *brakeSlots) release() { <-s.taken }

func (s *brakeSlots) areWanted() bool { return s.waiting.Load() > 0 }

// NewBrake returns a brake for the clients of a user, which is "" if there are none.
func (s *EmbeddedServer) NewBrake(user string) *Brake {
	return &Brake{embedded: s, account: accountOf(user), linger: brakeLinger, subjects: map[string]bool{}}
}

// stallBytes returns how much the server must have queued for a subscriber before it pauses those who send to that.
func (b *Brake) stallBytes() int { return b.embedded.cfg.PendingBytes / 4 * 3 }

// renewBytes returns how much may be queued for the brake's connection before another takes its place.
func (b *Brake) renewBytes() int { return b.embedded.cfg.PendingBytes / 8 * 7 }

// Set begins or ends slowing the publishers of a subject, soon. It never blocks.
func (b *Brake) Set(subject string, slowed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !slowed {
		delete(b.subjects, subject)
		return
	}
	b.subjects[subject] = true
	if !b.running {
		b.running = true
		go b.run()
	}
}

func (b *Brake) wanted() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Sorted(maps.Keys(b.subjects))
}

// stopIfIdle reports whether the brake's goroutine is to end, since it has no subjects or no server.
func (b *Brake) stopIfIdle() bool {
	serverRuns := b.embedded.server.Running()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.running = len(b.subjects) > 0 && serverRuns
	return !b.running
}

func (b *Brake) run() {
	for !b.stopIfIdle() {
		b.embedded.brakeSlots.take()
		err := b.apply()
		b.embedded.brakeSlots.release()
		if err != nil {
			b.embedded.cfg.Logger.Debug("cannot slow a fast sender", "error", err)
			time.Sleep(20 * brakeInterval)
		}
	}
}

// apply slows the senders with one connection, until they need that no longer or the connection is nearly full.
func (b *Brake) apply() error {
	conn, err := b.embedded.server.InProcessConn()
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }() // That frees all that the server has for it.
	id, err := b.fill(conn)
	var subscribed []string
	neededAt := time.Now()
	for err == nil {
		wanted := b.wanted()
		if len(wanted) > 0 {
			neededAt = time.Now()
		}
		hasLingered := time.Since(neededAt) > b.linger || b.embedded.brakeSlots.areWanted()
		if len(wanted) == 0 && hasLingered || !b.hasRoom(id) {
			return nil
		}
		err = send(conn, subscriptionChanges(subscribed, wanted))
		subscribed = wanted
		time.Sleep(brakeInterval)
	}
	return err
}

// fill logs a new connection in, and has the server queue so much for it that senders are paused. It returns the connection's id.
func (b *Brake) fill(conn net.Conn) (uint64, error) {
	id, err := readGreeting(conn)
	if err != nil {
		return 0, err
	}
	login, err := json.Marshal(server.ClientOpts{Echo: true, Username: ownUser(b.account), Password: b.embedded.ownPassword})
	if err != nil {
		return 0, err
	}
	var text strings.Builder
	fmt.Fprintf(&text, "CONNECT %s\r\n", login)
	for i := range ballastCopies {
		fmt.Fprintf(&text, "SUB %s %d\r\n", ballastSubject, i)
	}
	size := b.stallBytes() / ballastCopies
	fmt.Fprintf(&text, "PUB %s %d\r\n%s\r\n", ballastSubject, size, make([]byte, size))
	return id, send(conn, text.String())
}

func (b *Brake) hasRoom(id uint64) bool {
	list, err := b.embedded.server.Connz(&server.ConnzOptions{CID: id})
	return err == nil && len(list.Conns) == 1 && list.Conns[0].Pending < b.renewBytes()
}

// subscriptionChanges returns the lines of the protocol that turn one set of subscriptions into another. Each has its subject as its id.
func subscriptionChanges(from, to []string) string {
	var text strings.Builder
	for _, subject := range from {
		if !slices.Contains(to, subject) {
			fmt.Fprintf(&text, "UNSUB %s\r\n", subject)
		}
	}
	for _, subject := range to {
		if !slices.Contains(from, subject) {
			fmt.Fprintf(&text, "SUB %s %s\r\n", subject, subject)
		}
	}
	return text.String()
}

func send(conn net.Conn, text string) error {
	if err := conn.SetWriteDeadline(time.Now().Add(brakeTimeout)); err != nil || text == "" {
		return err
	}
	_, err := conn.Write([]byte(text))
	return err
}
