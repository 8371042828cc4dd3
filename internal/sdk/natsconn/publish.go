package natsconn

import (
	"context"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/session"
)

// A publishBuffer counts the publishes that have no outcome yet. The Conn's lock guards it.
type publishBuffer struct {
	bytes      int
	spaceFreed chan struct{} // Closed when a publish leaves the buffer. Nil unless somebody waits for that.
	newest     *flushGroup   // The publishes since the last flush.
	unreported error         // The first failure that no flush has returned.

	unlocked      []unlockedOutcome // The outcomes that wait for [Conn.reportUnlocked], oldest first.
	reportRunning bool
}

// An unlockedOutcome is a publish whose callback is due, and must run without the Conn's lock.
type unlockedOutcome struct {
	report func()
	bytes  int
	group  *flushGroup
}

// A flushGroup is the publishes between two flushes. It is done when they have their outcomes, and so have all earlier ones.
type flushGroup struct {
	// pending counts the publishes without an outcome, plus one while the group
	// takes new ones, plus one until the group before it is done.
	pending int
	next    *flushGroup
	done    chan struct{}
}

// release takes one off the group's count. A group that is then done releases the next.
func (g *flushGroup) release() {
	for ; g != nil; g = g.next {
		g.pending--
		if g.pending > 0 {
			return
		}
		close(g.done)
	}
}

// add counts a publish, and returns its group.
func (b *publishBuffer) add(bytes int) *flushGroup {
	if b.newest == nil {
		b.newest = &flushGroup{pending: 1, done: make(chan struct{})}
	}
	b.bytes += bytes
	b.newest.pending++
	return b.newest
}

// remove undoes add, when the publish has its outcome.
func (b *publishBuffer) remove(bytes int, group *flushGroup) {
	b.bytes -= bytes
	if b.spaceFreed != nil {
		close(b.spaceFreed)
		b.spaceFreed = nil
	}
	group.release()
}

// endGroup starts a new group, and returns the one that it ends. It returns nil if nothing was ever published.
func (b *publishBuffer) endGroup() *flushGroup {
	ended := b.newest
	if ended != nil {
		b.newest = &flushGroup{pending: 2, done: make(chan struct{})}
		ended.next = b.newest
		ended.release()
	}
	return ended
}

// Publish queues a message, once the buffer has space. Unless it returns an error, done is
// called once, under the Conn's lock, so done must neither wait nor use the Conn.
// If the caller does not await the outcome, a failure is also reported by the next [Conn.Flush].
func (c *Conn) Publish(ctx context.Context, m *session.Outgoing, awaited bool, done func(api.Published, *api.Error)) error {
	return c.publish(ctx, m, publishMode{awaited: awaited}, done)
}

// PublishUnlocked is [Conn.Publish] for a done that runs users' code, which must not hold up the session. It is called
// without the lock, one at a time. The message stays in the buffer until done has returned, so a flush waits for that too.
func (c *Conn) PublishUnlocked(ctx context.Context, m *session.Outgoing, awaited bool, done func(api.Published, *api.Error)) error {
	return c.publish(ctx, m, publishMode{awaited: awaited, unlocked: true}, done)
}

// A publishMode says how a publish reports its outcome.
type publishMode struct{ awaited, unlocked bool }

func (c *Conn) publish(ctx context.Context, m *session.Outgoing, mode publishMode, done func(api.Published, *api.Error)) error {
	// Refusing the message here lets the caller stop before it has published those that follow.
	if err := m.CheckFits(int(c.maxPayload.Load())); err != nil {
		return err
	}
	for ctx.Err() == nil {
		spaceFreed := c.tryPublish(m, mode, done)
		if spaceFreed == nil {
			return nil
		}
		select {
		case <-spaceFreed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// tryPublish queues a message and returns nil, or else returns a channel that is closed when it is worth trying again.
// An empty buffer takes a message of any size.
func (c *Conn) tryPublish(m *session.Outgoing, mode publishMode, done func(api.Published, *api.Error)) (spaceFreed <-chan struct{}) {
	c.withSession(func(s *session.Session) {
		buffer := &c.buffer
		if buffer.bytes > 0 && buffer.bytes+m.Bytes() > c.cfg.BufferBytes {
			if buffer.spaceFreed == nil {
				buffer.spaceFreed = make(chan struct{})
			}
			spaceFreed = buffer.spaceFreed
			return
		}
		group := buffer.add(m.Bytes())
		s.Publish(m, func(stored api.Published, err *api.Error) {
			if err != nil && !mode.awaited && buffer.unreported == nil {
				buffer.unreported = err
			}
			if mode.unlocked {
				c.queueUnlocked(unlockedOutcome{func() { done(stored, err) }, m.Bytes(), group})
				return
			}
			done(stored, err)
			buffer.remove(m.Bytes(), group)
		})
	})
	return spaceFreed
}

// queueUnlocked has an outcome reported soon. The caller holds the lock.
func (c *Conn) queueUnlocked(outcome unlockedOutcome) {
	c.buffer.unlocked = append(c.buffer.unlocked, outcome)
	if !c.buffer.reportRunning {
		c.buffer.reportRunning = true
		go c.reportUnlocked()
	}
}

// reportUnlocked reports outcomes until none is left.
func (c *Conn) reportUnlocked() {
	c.mu.Lock()
	for len(c.buffer.unlocked) > 0 {
		outcomes := c.buffer.unlocked
		c.buffer.unlocked = nil
		c.mu.Unlock()
		for _, outcome := range outcomes {
			outcome.report()
		}
		c.mu.Lock()
		for _, outcome := range outcomes {
			c.buffer.remove(outcome.bytes, outcome.group)
		}
	}
	c.buffer.reportRunning = false
	c.mu.Unlock()
}

// Flush waits for the outcome of all that was published before it. It returns the first failure that no Flush has returned yet.
func (c *Conn) Flush(ctx context.Context) error {
	c.mu.Lock()
	group := c.buffer.endGroup()
	c.mu.Unlock()
	if group == nil {
		return nil
	}
	select {
	case <-group.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.buffer.unreported
	c.buffer.unreported = nil
	return err
}
