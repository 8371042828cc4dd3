// Package shipping is a workload that forwards messages while a backup is taken, also to topics that are created or deleted meanwhile.
//
// In a cluster that is restored from any backup of the run, each of its messages must be in exactly one
// place: unsettled in the source, or in one target. Start at [Workload.Perform], then read restored.go.
package shipping

import (
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	lin "github.com/detq/detq/linearizability"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload"
)

const (
	source = "shipping"
	group  = "shippers"
	// maxMessages keeps the source within the smallest dedup table that a seed chooses.
	maxMessages = 50
	// ttl is longer than any run, and shorter than the longest time for which a backup is kept before it is restored.
	ttl = 48 * time.Hour
	// ownTTL is that of the source's messages. It too is far longer than any run.
	ownTTL = 24 * time.Hour
)

// A Workload has one source topic, and the targets that its steps name.
type Workload struct {
	workloads *workload.Workloads

	sourceMade bool
	targets    []*target
	messages   []*message
}

type target struct {
	name   string
	made   bool
	doomed bool // Its deletion has been asked for.
}

type message struct {
	body      string
	confirmed lin.Event // When its publish was confirmed, or zero.
	sentTo    []*target // Every target to which a forward of it has been tried.
}

// New returns a workload that has made nothing yet.
func New(workloads *workload.Workloads) *Workload { return &Workload{workloads: workloads} }

// Perform forwards messages to a target, which it first creates if need be, or deletes a target.
func (w *Workload) Perform(p *cluster.Proc, c *workload.Client, s *plan.Step) {
	t := w.target(source + "-" + s.Word(1))
	if s.Word(0) == "delete" {
		t.doomed = true
		w.strand(p, c, t, s.Int("count", 0))
		c.SendUntilDone(p, cluster.Refused, &api.Admin{Action: api.TopicDelete, Topic: t.name}, api.TopicNotFound)
		return
	}
	if !w.sourceMade {
		createTopic(p, c, source)
		settings := api.Settings{"order": "none", "max-attempts": "0", "lease": "2s"}
		c.SendUntilDone(p, cluster.Refused, &api.Admin{Action: api.GroupCreate, Topic: source, Group: group, Settings: settings})
		w.sourceMade = true
	}
	if !t.made && !t.doomed {
		createTopic(p, c, t.name)
		t.made = true
	}
	for n := range s.Int("count", 1) {
		if n > 0 {
			p.Sleep(s.Duration("every", 0))
		}
		if t.doomed || len(w.messages) == maxMessages {
			return
		}
		w.publish(p, c)
		w.forward(p, c, t)
	}
}

// strand fills a target and then forwards messages to it, so that its deletion finds them in the source's outbox.
func (w *Workload) strand(p *cluster.Proc, c *workload.Client, t *target, count int) {
	if count == 0 || !t.made {
		return
	}
	limitTopic(p, c, t.name, "1")
	for ; count > 0 && len(w.messages) < maxMessages; count-- {
		w.publish(p, c)
		w.forward(p, c, t)
	}
}

func limitTopic(p *cluster.Proc, c *workload.Client, name string, size api.SettingValue) {
	update := &api.Admin{Action: api.TopicUpdate, Topic: name, Settings: api.Settings{"max-bytes": size}}
	c.SendUntilDone(p, cluster.Refused, update, api.TopicNotFound)
}

func (w *Workload) target(name string) *target {
	i := slices.IndexFunc(w.targets, func(t *target) bool { return t.name == name })
	if i < 0 {
		i = len(w.targets)
		w.targets = append(w.targets, &target{name: name})
	}
	return w.targets[i]
}

func createTopic(p *cluster.Proc, c *workload.Client, name string) {
	settings := api.Settings{"dedup-window": "1d", "ttl": api.SettingValue(ttl.String()), "retain": api.SettingValue(ttl.String())}
	c.SendUntilDone(p, cluster.Refused, &api.Admin{Action: api.TopicCreate, Topic: name, Settings: settings}, api.TopicNotFound)
}

func (w *Workload) publish(p *cluster.Proc, c *workload.Client) {
	m := &message{body: fmt.Sprint("cargo-", len(w.messages))}
	w.messages = append(w.messages, m)
	c.SendUntilDone(p, cluster.Refused, &api.Publish{Topic: source, Record: wire.Record{ID: m.body, TTL: ownTTL, Body: []byte(m.body)}})
	m.confirmed = lin.Event(p.Journal.Count())
}

// forward makes one try to fetch a message and to forward it. One that is left behind is for a later try.
func (w *Workload) forward(p *cluster.Proc, c *workload.Client, t *target) {
	got, _ := c.Send(p, &api.Fetch{Topic: source, Group: group, Max: new(1)}).(*api.Messages)
	if got == nil || len(got.Messages) == 0 {
		return
	}
	fetched := got.Messages[0]
	i := slices.IndexFunc(w.messages, func(m *message) bool { return m.body == string(fetched.Body) })
	if i < 0 {
		p.Abort(cluster.Conserved, "%s delivers %q, which nobody has published", source, fetched.Body)
	}
	w.messages[i].sentTo = append(w.messages[i].sentTo, t)
	outgoing := []api.Outgoing{{Topic: t.name, BodyBase64: fetched.Body}}
	c.Send(p, &api.Forward{Topic: source, Group: group, Receipt: fetched.Receipt, Publish: outgoing})
}

// Finish makes up for a backup that has failed, and has each backup checked for the workload's messages when it is restored.
func (w *Workload) Finish(p *cluster.Proc, c *workload.Client) {
	w.workloads.RetakeBackup(p, c)
	if !w.sourceMade {
		return
	}
	for i := range w.workloads.Backups {
		b := &w.workloads.Backups[i]
		b.Checks = append(b.Checks, func(p *cluster.Proc, c *workload.Client) { w.checkRestored(p, c, b) })
	}
}
