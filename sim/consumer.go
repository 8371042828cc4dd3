package sim

import (
	"fmt"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	lin "github.com/detq/detq/linearizability"
)

// The settings of every group: short, so that a run sees many leases end.
const groupLease = 2 * time.Second

var groupBackoff = api.Backoff{api.Duration(100 * time.Millisecond), api.Duration(500 * time.Millisecond)}

// startConsumer runs a plain NATS client that uses every verb.
func (w *world) startConsumer(topic string, group groupPlan, c *client) {
	w.spawn(func(p *proc) {
		for !w.finished {
			req, tries := &api.Fetch{Topic: topic, Group: group.name, Max: new(pick(c.dice, 1, 3, 10, 50))}, 1
			req.Wait = api.Duration(pick(c.dice, 0, 300*time.Millisecond, 3*time.Second))
			req.Lease = api.Duration(pick(c.dice, 0, 0, 700*time.Millisecond))
			if req.RequestID = c.maybeID(); req.RequestID != "" {
				tries = 3
			}
			if c.strikes(w, 100) { // It goes away, most likely while it waits.
				w.clock.After(c.between(0, 300*time.Millisecond), c.connected(w).close)
			}
			if messages := c.fetch(p, req, tries); len(messages) > 0 {
				c.handle(p, req, messages)
			} else {
				p.sleep(c.between(0, 100*time.Millisecond))
			}
		}
	})
}

func (c *client) maybeID() string {
	if c.oneIn(2) {
		return ""
	}
	return fmt.Sprintf("%x", c.Uint64())
}

// strikes decides whether a consumer commits a fault now.
func (c *client) strikes(w *world, oneIn int) bool {
	strikes := w.plan.has(Consumer) && !w.calm && c.oneIn(oneIn)
	if strikes {
		w.count(Consumer)
	}
	return strikes
}

// handle settles what a consumer has fetched. With the consumer fault on, it may
// also die, stall past its lease, or say things twice.
func (c *client) handle(p *proc, fetch *api.Fetch, messages []api.Message) {
	say := func(req api.Settle, messages []api.Message) *lin.Op {
		req.Topic, req.Group, req.RequestID = fetch.Topic, fetch.Group, c.maybeID()
		return c.settle(p, req, messages)
	}
	if !p.calm {
		p.sleep(c.between(0, 100*time.Millisecond))
	}
	twice := false
	if c.strikes(p.world, 12) {
		switch c.IntN(3) {
		case 0:
			return
		case 1:
			p.sleep(c.between(0, 2*groupLease))
		default:
			twice = true
		}
	}
	for !p.calm && len(messages) > 0 && c.oneIn(5) {
		from := pick(c.dice, 0, c.IntN(len(messages)))
		to := from + 1 + c.IntN(len(messages)-from)
		req := c.drawVerb(fetch)
		if say(req, messages[from:to]); req.Verb == wire.Extend {
			p.sleep(c.between(0, pick(c.dice, 100*time.Millisecond, time.Second)))
		} else if !twice {
			messages = append(messages[:from:from], messages[to:]...)
		}
	}
	for try := 0; len(messages) > 0 && try < 2; try++ {
		if say(api.Settle{Verb: wire.Ack}, messages).Outcome == lin.Done && !twice {
			return
		}
	}
}

func (c *client) drawVerb(fetch *api.Fetch) api.Settle {
	req := api.Settle{Verb: pick(c.dice, wire.Nack, wire.Nack, wire.Nack, wire.Release, wire.Release, wire.Extend, wire.Reject)}
	switch {
	case req.Verb == wire.Extend:
		req.Lease = fetch.Lease // So that none is ever shortened.
	case req.Verb == wire.Nack && c.oneIn(2):
		req.Delay, req.Reason = new(api.Duration(pick(c.dice, 0, time.Second))), "not now"
	}
	return req
}
