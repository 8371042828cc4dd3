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

func (w *world) startWorkload(p *proc, c *client) {
	if w.plan.pipeline {
		w.pipeline = startPipeline(p, c)
	}
	if w.plan.steward {
		startSteward(p, c)
	}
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
	if w.plan.has(Membership) {
		w.startReshaper()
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
	if c.oneIn(12) {
		r.Delay = c.between(1, pick(c.dice, 300*time.Millisecond, 3*time.Second))
	}
	if c.oneIn(12) {
		r.TTL = r.Delay + c.between(1, pick(c.dice, 100*time.Millisecond, 3*time.Second))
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
