// Package mailbox is a bounded queue between goroutines, which is emptied all at once.
//
// Taking everything is what makes batches: while the receiver works on one batch, the
// next gathers, with no timer involved.
package mailbox

import "sync"

// A Mailbox holds items up to a total weight. An item always fits an empty mailbox.
type Mailbox[T any] struct {
	mu     sync.Mutex
	space  sync.Cond // Signalled when items are taken, or the mailbox is closed.
	items  []T
	weight int
	limit  int
	closed bool
	ready  chan struct{}
}

// New returns an empty Mailbox.
func New[T any](limit int) *Mailbox[T] {
	m := &Mailbox[T]{limit: limit, ready: make(chan struct{}, 1)}
	m.space.L = &m.mu
	return m
}

func (m *Mailbox[T]) full(weight int) bool {
	return weight > 0 && m.weight > 0 && m.weight+weight > m.limit
}

// Put adds an item, and waits for space if need be. An item of no weight never
// waits. After Close the item is dropped.
func (m *Mailbox[T]) Put(item T, weight int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.full(weight) && !m.closed {
		m.space.Wait()
	}
	m.add(item, weight)
}

// Offer adds an item if there is space, and reports whether there was.
func (m *Mailbox[T]) Offer(item T, weight int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.full(weight) {
		return false
	}
	return m.add(item, weight)
}

func (m *Mailbox[T]) add(item T, weight int) bool {
	if m.closed {
		return false
	}
	m.items = append(m.items, item)
	m.weight += weight
	if len(m.items) == 1 {
		select {
		case m.ready <- struct{}{}:
		default:
		}
	}
	return true
}

// Ready signals that there may be something to take. It is closed by Close.
func (m *Mailbox[T]) Ready() <-chan struct{} { return m.ready }

// Take appends all items to into. It does not wait.
func (m *Mailbox[T]) Take(into []T) []T {
	m.mu.Lock()
	defer m.mu.Unlock()
	into = append(into, m.items...)
	clear(m.items)
	m.items = m.items[:0]
	m.weight = 0
	m.space.Broadcast()
	return into
}

// Drain calls handle with each item, until the mailbox is closed and empty.
func (m *Mailbox[T]) Drain(handle func(T)) {
	var items []T
	for open := true; open; {
		_, open = <-m.ready
		items = m.Take(items[:0])
		for _, item := range items {
			handle(item)
		}
		clear(items)
	}
}

// Close refuses further items. Those inside can still be taken.
func (m *Mailbox[T]) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.closed {
		m.closed = true
		close(m.ready)
		m.space.Broadcast()
	}
}
