package shipping

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload"
)

// checkRestored requires that no message is in two places, and that each which the backup has, or should have, is in one.
// None may have expired while the backup was kept, and all must expire once the restored cluster has run for their TTL.
func (w *Workload) checkRestored(p *cluster.Proc, c *workload.Client, b *workload.Backup) {
	c.MustSend(p, &api.Admin{Action: api.TopicList}) // The node is up when it answers.
	for _, t := range w.targets {
		if t.doomed { // The backup may have caught it full.
			limitTopic(p, c, t.name, "none")
		}
	}
	p.Skip(plan.Pick(c.RNG, 0, ownTTL*3/4))
	places := map[string][]string{}
	for _, body := range drainSource(p, c) {
		places[body] = append(places[body], source)
	}
	stored := map[string]bool{}
	if p.Catalog.Topic(source) != nil {
		for _, m := range c.ReadAll(p, source, 0) {
			stored[string(m.Body)] = true
		}
	}
	var restored []string
	for _, t := range w.targets {
		if p.Catalog.Topic(t.name) == nil {
			continue
		}
		restored = append(restored, t.name)
		for _, m := range c.ReadAll(p, t.name, 0) {
			places[string(m.Body)] = append(places[string(m.Body)], t.name)
		}
	}
	for _, m := range w.messages {
		inBackup := stored[m.body] || m.confirmed != 0 && m.confirmed < b.Began
		mayBeGone := !inBackup || slices.ContainsFunc(m.sentTo, func(t *target) bool { return t.doomed })
		switch found := places[m.body]; {
		case len(found) > 1:
			p.Abort(cluster.ExactlyOnce, "%s is in each of %q", m.body, found)
		case len(found) == 0 && !mayBeGone:
			p.Abort(cluster.ExactlyOnce, "%s was published in time for the backup, and is neither unsettled in %s nor in any of %q",
				m.body, source, restored)
		}
	}

	checkOwnTTL(p, c)
	// A topic without groups begins to obey its TTL when its partition rises to version 2, which follows the catalog's rise at once.
	p.Await(func() bool { return p.Catalog.ClusterVersion() >= wire.Version2 }, func() string { return "the restored cluster stays at version 1" })
	p.Sleep(time.Second)
	p.Skip(2 * ttl)
	for _, topic := range restored {
		expired := p.Within(5*time.Second, 500*time.Millisecond, func() bool { return len(c.ReadAll(p, topic, 0)) == 0 })
		if !expired {
			p.Abort(cluster.Timely, "%s still has messages, when the restored cluster has run for twice their TTL", topic)
		}
	}
}

// checkOwnTTL requires that the source delivers no message once the restored cluster has run for the message's own TTL.
func checkOwnTTL(p *cluster.Proc, c *workload.Client) {
	if p.Catalog.Topic(source) == nil {
		return
	}
	const latecomers = "latecomers"
	c.MustSend(p, &api.Admin{Action: api.GroupCreate, Topic: source, Group: latecomers, Settings: api.Settings{"start": "earliest"}})
	c.GroupInfo(p, source, latecomers) // The partition has logged the group by now, so its time runs again.
	p.Skip(ownTTL * 3 / 2)
	p.Sleep(time.Second)
	got := c.MustSend(p, &api.Fetch{Topic: source, Group: latecomers}).(*api.Messages)
	if len(got.Messages) > 0 {
		p.Abort(cluster.Timely, "%s delivers %s, when the restored cluster has run for longer than its TTL", source, got.Messages[0].Body)
	}
}

// drainSource acks what is unsettled in the source, waits for its outbox to empty, and returns the bodies of what it has acked.
func drainSource(p *cluster.Proc, c *workload.Client) (bodies []string) {
	if topic := p.Catalog.Topic(source); topic == nil || topic.Group(group) == nil {
		return nil
	}
	p.Await(func() bool {
		ack := &api.Settle{Topic: source, Group: group, Verb: wire.Ack}
		for _, m := range c.MustSend(p, &api.Fetch{Topic: source, Group: group, Max: new(maxMessages)}).(*api.Messages).Messages {
			bodies = append(bodies, string(m.Body))
			ack.Receipts = append(ack.Receipts, m.Receipt)
		}
		if len(ack.Receipts) > 0 {
			c.MustSend(p, ack)
			return false
		}
		info := c.GroupInfo(p, source, group)
		topic := c.MustSend(p, &api.Admin{Action: api.TopicShow, Topic: source}).(*api.TopicInfo)
		return info.Ready+info.Leased+info.Waiting == 0 && workload.OutboxesEmpty(topic)
	}, func() string { return "the messages of " + source + " do not all come, or do not leave its outbox" })
	return bodies
}
