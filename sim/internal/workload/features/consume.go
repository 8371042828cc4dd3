package features

import (
	"slices"
	"strconv"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload"
)

// consume makes one try to fetch, and does one of the things that consumers do with what it gets.
func (w *Workload) consume(p *cluster.Proc, c *workload.Client) {
	got := w.fetch(p, c, plan.Pick(c.RNG, 1, 1, 3, 6))
	if len(got) == 0 {
		return
	}
	switch c.IntN(12) {
	case 0:
		w.settle(p, c, wire.Nack, got)
	case 1:
		w.settle(p, c, wire.Release, got)
	case 2: // The handler hangs, and its lease is extended meanwhile.
		for range 3 {
			p.Sleep(600 * time.Millisecond)
			w.settle(p, c, wire.Extend, got)
		}
	case 3: // The consumer dies.
	default:
		w.settle(p, c, wire.Ack, got)
	}
}

// fetch makes one try to get at least some messages, and a second under the same request id if that fails.
func (w *Workload) fetch(p *cluster.Proc, c *workload.Client, least int) []api.Message {
	req := &api.Fetch{Topic: topic, Group: group, Min: least, Max: new(least + c.IntN(4)), Wait: api.Duration(c.Between(0, time.Second)), Consumer: c.Name}
	if c.OneIn(2) {
		req.RequestID = strconv.FormatUint(c.Uint64(), 16)
	}
	got, _ := c.Send(p, req).(*api.Messages)
	if got == nil && req.RequestID != "" {
		got, _ = c.Send(p, req).(*api.Messages)
	}
	if got == nil {
		return nil
	}
	for i := range got.Messages {
		w.checkDelivery(p, &got.Messages[i], got.Messages[:i])
	}
	return got.Messages
}

// messageOf returns what was published as a message.
func (w *Workload) messageOf(p *cluster.Proc, got *api.Message) (number int, m *message) {
	number, err := strconv.Atoi(got.ID)
	if err != nil || number >= len(w.messages) {
		p.Abort(Checker, "group %s gets the message %q, which nobody has published", group, got.ID)
	}
	return number, w.messages[number]
}

// checkDelivery checks one message of a reply. before are those that come before it there.
func (w *Workload) checkDelivery(p *cluster.Proc, got *api.Message, before []api.Message) {
	number, m := w.messageOf(p, got)
	if got.Subject != m.Subject || got.Priority != m.Priority {
		p.Abort(Checker, "message %s comes with the subject %q and priority %d, and had %q and %d", m.ID, got.Subject, got.Priority, m.Subject, m.Priority)
	}
	if !w.isForGroup(m) {
		p.Abort(Checker, "group %s has the filter %s, and gets message %s with the subject %q", group, filter, m.ID, m.Subject)
	}
	if !w.setup.isOrdered || w.setup.mayDrop || m.Key == "" {
		return
	}
	for _, earlier := range w.messages[:number] {
		mustGoFirst := earlier.Key == m.Key && earlier.Priority == m.Priority && w.isForGroup(earlier)
		isInReply := slices.ContainsFunc(before, func(other api.Message) bool { return other.ID == earlier.ID })
		if mustGoFirst && !earlier.ackSent && !isInReply {
			p.Abort(Checker, "message %s of key %s and priority %d goes out ahead of message %s", m.ID, m.Key, m.Priority, earlier.ID)
		}
	}
}

// settle makes one try to apply a verb to some messages.
func (w *Workload) settle(p *cluster.Proc, c *workload.Client, verb wire.Verb, messages []api.Message) {
	req := &api.Settle{Topic: topic, Group: group, Verb: verb}
	if verb == wire.Release {
		req.Delay = new(api.Duration(c.Between(0, 500*time.Millisecond)))
	}
	for i := range messages {
		_, m := w.messageOf(p, &messages[i])
		m.ackSent = m.ackSent || verb == wire.Ack
		req.Receipts = append(req.Receipts, messages[i].Receipt)
	}
	c.Send(p, req)
}
