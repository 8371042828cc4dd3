package natsadapter

import (
	"crypto/rand"
	"errors"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/frontend/natsapi"
)

// captureGroupOf returns the queue group in which an adapter subscribes to captured subjects. A server gives a message
// to one member of a group, even if the members have different patterns. So a message that matches several arrives once.
//
// On an external server all nodes of a cluster share the group, and another cluster has its own.
// On an embedded one the name is random, so that no client is in the group by chance and takes some of its messages.
func captureGroupOf(cfg Config) string {
	if cfg.QueueGroup == "" {
		return rand.Text()
	}
	return cfg.QueueGroup + "-capture." + cfg.Prefix
}

// Capture changes the subjects that the adapter captures, and returns when the server knows of that. It asks again for those that were denied.
func (a *Adapter) Capture(captures *natsapi.Captures) error {
	a.captures = captures
	a.core.SetCaptures(captures)
	return a.subscribeToCaptures()
}

// Denied returns the patterns to which the server has not let the adapter subscribe, sorted.
func (a *Adapter) Denied() []string { return a.denied }

// subscribeToCaptures ends the old subscriptions after the new ones have begun, so a subject that both cover is never without one.
func (a *Adapter) subscribeToCaptures() error {
	var wanted []string
	if a.subscription == natsapi.AllRequests {
		wanted = a.captures.Patterns()
	}
	conn := a.conn.Load()
	missing := conn.notCaptured(wanted)
	a.denied = nil
	for _, pattern := range missing {
		err := a.capture(conn, pattern)
		if err != nil {
			return err
		}
	}
	beginErr := conn.confirm(len(missing))
	ended := conn.keepCaptured(wanted)
	endErr := conn.confirm(ended)
	return errors.Join(beginErr, endErr)
}

// confirm waits until the server knows of some changes to subscriptions. It does not
// wait for a connection that is down: the client library subscribes again when that is back.
func (c *connection) confirm(changes int) error {
	if changes == 0 || c.down.Load() {
		return nil
	}
	return c.Flush()
}

func (a *Adapter) capture(conn *connection, pattern string) error {
	errorBefore := conn.LastError()
	sub, err := conn.ChanQueueSubscribe(pattern, a.captureGroup, a.stream.parsed)
	if err != nil {
		return err
	}
	// Only an external server may deny a subscription. The client library keeps just the last error, so each needs its own flush.
	mayBeDenied := a.cfg.QueueGroup != "" && !conn.down.Load()
	if mayBeDenied && conn.Flush() == nil && conn.refusedSubscription(errorBefore) != nil {
		a.denied = append(a.denied, pattern)
		return sub.Unsubscribe()
	}
	conn.capturing.Lock()
	defer conn.capturing.Unlock()
	conn.captured[pattern] = sub
	return nil
}

// notCaptured returns those of some patterns that the connection does not subscribe to.
func (c *connection) notCaptured(patterns []string) []string {
	c.capturing.Lock()
	defer c.capturing.Unlock()
	return slices.DeleteFunc(slices.Clone(patterns), func(pattern string) bool { return c.captured[pattern] != nil })
}

// keepCaptured ends the subscriptions to all but some patterns, which are sorted. It returns how many it has ended.
func (c *connection) keepCaptured(patterns []string) int {
	var unwanted []*nats.Subscription
	c.capturing.Lock()
	for pattern, sub := range c.captured {
		if _, isWanted := slices.BinarySearch(patterns, pattern); !isWanted {
			unwanted = append(unwanted, sub)
			delete(c.captured, pattern)
		}
	}
	c.capturing.Unlock()
	for _, sub := range unwanted {
		_ = sub.Drain() // Drain fails only if the connection is closed.
	}
	return len(unwanted)
}
