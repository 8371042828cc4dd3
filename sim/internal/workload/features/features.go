// Package features is a workload for what shapes delivery beyond order: priorities, filters, a rate, max-leased, max-lease,
// fetches with a min, releases with a delay, times of delivery, topics that drop their oldest messages, and reads that wait.
//
// It has one topic and one group, whose settings follow from a number. The reference model checks each decision of
// their partitions. This package checks what clients see: a filter lets through exactly what matches,
// a key's messages of one priority keep their order, and nothing is lost or stays stuck. Start at [Workload.Perform].
package features

import (
	"fmt"
	"strconv"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload"
)

// Checker is the name of this workload's checker.
const Checker cluster.Checker = "features"

const (
	topic = "parcels"
	group = "couriers"
	// filter is the group's filter, if it has one.
	filter = "parcel.*.urgent,letter.>"
)

// A Workload has the messages that have been published, and what has become of them.
type Workload struct {
	setup    *setup // Nil until the first step.
	isMade   bool
	messages []*message
}

// A setup is the features of a run.
type setup struct {
	topic, group api.Settings
	partitions   int
	priorities   []wire.Priority
	isFiltered   bool
	isOrdered    bool
	mayDrop      bool
}

type message struct {
	wire.Record
	matches   bool // The filter matches its subject.
	confirmed bool
	ackSent   bool
}

func newSetup(variant int) *setup {
	rng := plan.Seed(variant).RNG("features")
	s := &setup{
		partitions: plan.Pick(rng, 1, 2, 3),
		priorities: plan.Pick(rng, []wire.Priority{0}, []wire.Priority{0, 0, 0, 9}, []wire.Priority{0, 2, 5}),
		isFiltered: rng.OneIn(2),
		isOrdered:  !rng.OneIn(4),
		mayDrop:    rng.OneIn(5),
	}
	s.topic = api.Settings{
		"partitions": api.SettingValue(strconv.Itoa(s.partitions)), "dedup-window": "1d", "retain": plan.Pick[api.SettingValue](rng, "forever", "24h"),
	}
	s.group = api.Settings{
		"order": "none", "lease": "1s", "backoff": "200ms", "max-attempts": "0",
		"rate":       plan.Pick[api.SettingValue](rng, "none", "20/s", "300/m"),
		"max-leased": plan.Pick[api.SettingValue](rng, "none", "1", "6"),
		"max-lease":  plan.Pick[api.SettingValue](rng, "none", "1500ms"),
	}
	if s.mayDrop {
		s.topic["on-full"] = "drop-oldest"
		s.topic["max-messages"] = "12"
	}
	if s.isFiltered {
		s.group["filter"] = filter
	}
	if s.isOrdered {
		s.group["order"] = "key"
	}
	return s
}

// Perform publishes, consumes or reads. The first step's variant decides the features, and the first steps create the topic.
func (w *Workload) Perform(p *cluster.Proc, c *workload.Client, s *plan.Step) {
	if w.setup == nil {
		w.setup = newSetup(s.Int("variant", 0))
	}
	if !w.isMade {
		p.Await(func() bool { return p.Catalog.ClusterVersion() >= wire.Version2 }, func() string { return "the cluster stays at version 1" })
		c.SendUntilDone(p, cluster.Refused, &api.Admin{Action: api.TopicCreate, Topic: topic, Settings: w.setup.topic})
		c.SendUntilDone(p, cluster.Refused, &api.Admin{Action: api.GroupCreate, Topic: topic, Group: group, Settings: w.setup.group})
		w.isMade = true
	}
	from := wire.Offset(1)
	for range s.Int("count", 1) {
		switch s.Word(0) {
		case "publish":
			w.publish(p, c)
		case "consume":
			w.consume(p, c)
		default:
			from = w.read(p, c, from)
		}
		p.Sleep(s.Duration("every", 0))
	}
}

// publish stores one message. A step publishes one after another, and each client has keys of its own, so their order is known.
func (w *Workload) publish(p *cluster.Proc, c *workload.Client) {
	number := strconv.Itoa(len(w.messages))
	m := &message{Record: wire.Record{ID: number, Key: plan.Pick(c.RNG, "", c.Name+"-a", c.Name+"-b", c.Name+"-c"), Body: []byte(number)}}
	m.Priority = plan.Pick(c.RNG, w.setup.priorities...)
	m.matches = c.OneIn(2)
	m.Subject = plan.Pick(c.RNG, "", "parcel.eu", "parcel.eu.urgent.late", "parcel.urgent.eu", "letter")
	if m.matches {
		m.Subject = plan.Pick(c.RNG, "parcel.eu.urgent", "letter.eu", "letter.eu.north")
	}
	if c.OneIn(8) {
		m.At = p.TrueTime().Add(c.Between(0, time.Second))
	}
	w.messages = append(w.messages, m)
	c.SendUntilDone(p, cluster.Refused, &api.Publish{Topic: topic, Record: m.Record}, api.TopicNotFound)
	m.confirmed = true
}

// read makes one try to read on in the first partition, and waits if that has nothing new. It returns where to go on.
func (w *Workload) read(p *cluster.Proc, c *workload.Client, from wire.Offset) wire.Offset {
	got, _ := c.Send(p, &api.Read{Topic: topic, From: api.Position{Offset: from}, Wait: api.Duration(time.Second)}).(*api.Messages)
	if got == nil {
		return from
	}
	for _, m := range got.Messages {
		if m.Offset != from && (m.Offset < from || !w.setup.mayDrop && w.setup.topic["retain"] == "forever") {
			p.Abort(Checker, "a read from offset %d gets offset %d, and is told that the partition begins at %d", from, m.Offset, got.First)
		}
		from = m.Offset + 1
	}
	return from
}

// Finish consumes what is left, and requires that every message for the group has been acked.
func (w *Workload) Finish(p *cluster.Proc, c *workload.Client) {
	if !w.isMade {
		return
	}
	p.Await(func() bool {
		for got := w.fetch(p, c, 1); len(got) > 0; got = w.fetch(p, c, 1) {
			w.settle(p, c, wire.Ack, got)
		}
		info := c.GroupInfo(p, topic, group)
		return info.Ready+info.Leased+info.Waiting == 0
	}, func() string {
		return fmt.Sprintf("group %s with the settings %v does not get all of its messages", group, w.setup.group)
	})

	for _, m := range w.messages {
		if m.confirmed && w.isForGroup(m) && !m.ackSent && !w.setup.mayDrop {
			p.Abort(Checker, "group %s has nothing left, and has never acked message %s with the subject %q", group, m.ID, m.Subject)
		}
	}
}

func (w *Workload) isForGroup(m *message) bool { return m.matches || !w.setup.isFiltered }
