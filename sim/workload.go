package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	lin "github.com/detq/detq/linearizability"
)

// The settings of every group: short, so that a run sees many leases end.
const (
	groupLease   = 2 * time.Second
	groupBackoff = "100ms,500ms"
)

// work runs a step over and over until the storm ends.
func (w *world) work(step func(*proc)) {
	w.working++
	w.spawn(func(p *proc) {
		for !w.calm {
			step(p)
		}
		w.working--
	})
}

func (w *world) startWorkload() {
	for _, t := range w.plan.topics {
		pace := time.Duration(len(w.plan.topics)) * 150 * time.Millisecond
		w.startProducer(t, "named", true, pace)
		w.startProducer(t, "plain", false, pace)
		w.startReader(t)
		for _, group := range t.groups {
			for i := range 3 {
				w.startConsumer(t.name, group, w.newClient("consumer %s %s %d", t.name, group.name, i))
			}
		}
	}
	if w.plan.has(Catalogue) {
		w.startOperator("first")
		w.startOperator("second")
		w.startRecycler()
	}
}

// startProducer has several publishes under way on one connection. With ids it
// retries them, and now and then repeats one on purpose; without, it cannot.
func (w *world) startProducer(t topicPlan, name string, ids bool, pace time.Duration) {
	c := w.newClient("producer %s %s", t.name, name)
	var sent []*api.Publish
	lanes := pick(c.dice, 1, 2, 4, 6)
	for range lanes {
		w.work(func(p *proc) {
			// Sleeping to a shared beat makes bursts, and so batches.
			period := pace * time.Duration(lanes) / 2
			p.sleep(period - p.clock.now%period + time.Duration(c.IntN(2))*c.between(0, period/4))
			req := &api.Publish{Topic: t.name, Record: c.drawRecord(fmt.Sprintf("%s/%s/%d", t.name, name, len(sent)), ids)}
			if c.oneIn(10) {
				req.Partition = new(c.IntN(t.partitions))
			}
			if ids && len(sent) > 0 && c.oneIn(12) {
				req = sent[max(len(sent)-1-c.IntN(pick(c.dice, 3, 300)), 0)]
			}
			sent = append(sent, req)
			tries := 1
			if ids {
				tries = pick(c.dice, 2, 6)
			}
			c.publish(p, req, tries)
		})
	}
}

func (c *client) drawRecord(name string, id bool) wire.Record {
	r := wire.Record{Body: []byte(name + strings.Repeat(".", c.IntN(pick(c.dice, 10, 10, 100, 1500))))}
	if id {
		r.ID = name
	}
	if c.oneIn(2) {
		r.Key = fmt.Sprintf("key-%d", c.IntN(8))
	}
	if c.oneIn(4) {
		r.Headers = []wire.Header{{Name: "Trace", Value: name}}
	}
	return r
}

func (w *world) startReader(t topicPlan) {
	c, ends := w.newClient("reader %s", t.name), make([]lin.Offset, t.partitions)
	w.work(func(p *proc) {
		p.sleep(c.between(0, 600*time.Millisecond))
		partition := c.IntN(t.partitions)
		from := pick(c.dice, ends[partition], lin.Offset(c.IntN(int(ends[partition])+2)))
		ends[partition] = max(ends[partition], c.read(p, t.name, partition, from, 1+c.IntN(20)).Next)
	})
}

func (w *world) startConsumer(topic string, group groupPlan, c *client) {
	w.spawn(func(p *proc) {
		for !w.finished {
			req, tries := &api.Fetch{Topic: topic, Group: group.name, Max: new(pick(c.dice, 1, 3, 10, 50))}, 1
			req.Wait = api.Duration(pick(c.dice, 0, 300*time.Millisecond, 3*time.Second))
			req.Lease = api.Duration(pick(c.dice, 0, 0, 700*time.Millisecond))
			if c.oneIn(2) {
				req.RequestID, tries = fmt.Sprintf("%x", c.Uint64()), 3
			}
			if messages := c.fetch(p, req, tries); len(messages) > 0 {
				c.handle(p, api.Settle{Topic: topic, Group: group.name, Verb: wire.Ack}, messages)
			} else {
				p.sleep(c.between(0, 100*time.Millisecond))
			}
		}
	})
}

// handle settles what a consumer has fetched. With the consumer fault on, it may
// also die, stall past its lease, or say things twice.
func (c *client) handle(p *proc, ack api.Settle, messages []api.Message) {
	if !p.calm {
		p.sleep(c.between(0, 100*time.Millisecond))
	}
	twice := false
	if p.plan.has(Consumer) && !p.calm && c.oneIn(12) {
		p.count(Consumer)
		switch c.IntN(3) {
		case 0:
			return
		case 1:
			p.sleep(c.between(0, 2*groupLease))
		default:
			twice = true
		}
	}
	if !p.calm && c.oneIn(8) {
		nack, n := ack, 1+c.IntN(len(messages))
		if nack.Verb = wire.Nack; c.oneIn(2) {
			nack.Delay = new(api.Duration(pick(c.dice, 0, time.Second)))
		}
		if c.settle(p, nack, messages[:n]); !twice {
			messages = messages[n:]
		}
	}
	for try := 0; len(messages) > 0 && try < 2; try++ {
		if c.settle(p, ack, messages).Outcome == lin.Done && !twice {
			return
		}
	}
}

// startOperator races another over a few names.
func (w *world) startOperator(name string) {
	c := w.newClient("operator %s", name)
	w.work(func(p *proc) {
		p.sleep(c.between(0, 1500*time.Millisecond))
		c.conn = nil
		kind := pick(c.dice, lin.CreateTopic, lin.DeleteTopic, lin.ShowTopic)
		if c.changeTopic(p, kind, pick(c.dice, "shared-a", "shared-b"), 1+c.IntN(2)); kind != lin.ShowTopic {
			p.count(Catalogue)
		}
	})
}

// startRecycler deletes a topic and makes it again, through ever different nodes.
// No message may cross from one life of the name into another.
func (w *world) startRecycler() {
	c, name, life := w.newClient("recycler"), "recycled", 0
	w.work(func(p *proc) {
		p.sleep(c.between(0, time.Second))
		life++
		c.conn, c.labels[name] = nil, fmt.Sprintf("#%d", life)
		ops := []*lin.Op{c.changeTopic(p, lin.CreateTopic, name, 1)}
		if ops[0].Outcome == lin.Done {
			for i := range 2 {
				c.conn = nil
				c.publish(p, &api.Publish{Topic: name, Record: c.drawRecord(fmt.Sprintf("%s/%d/%d", name, life, i), false)}, 1)
			}
			c.conn = nil
			c.read(p, name, 0, 1, 10)
			p.count(Catalogue)
			ops = append(ops, c.changeTopic(p, lin.DeleteTopic, name, 0))
		}
		if slices.ContainsFunc(ops, func(op *lin.Op) bool { return op.Outcome != lin.Done }) {
			name = fmt.Sprintf("recycled-%d", life) // What is in doubt may yet strike the old name.
		}
	})
}
