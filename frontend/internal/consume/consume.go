// Package consume serves the requests that take messages out of a topic: fetches, the verbs that settle them, forwards and reads.
//
// A fetch leases from one partition at a time, so it never gets more than it asked for. It answers "no messages" only
// if every partition has said so. Long polls wait here and not at the leaders, so they cost a partition nothing and
// survive elections. The fetches of a group share what they know of its partitions (group.go), and the calls that find it out (survey.go).
//
// Start at [Consumer.Fetch].
package consume

import (
	"github.com/tidwall/btree"

	"github.com/detq/detq/frontend/internal/encryption"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/heartbeat"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/internal/worklist"
)

// An Addresser chooses the partition of a message that a forward publishes, and encodes it for an outbox.
type Addresser interface {
	OutboxEntry(*catalog.Topic, *api.Publish) (wire.OutboxEntry, *api.Error)
}

// A Consumer holds the open fetches of one front end.
type Consumer struct {
	env       *machine.Env
	router    *router.Router
	keys      *encryption.Keys
	addresser Addresser

	groups     btree.Map[wire.GroupID, *groupFetches] // The groups that have an open fetch, or have lately had one.
	changed    worklist.List[*groupFetches]           // The next Flush lets their fetches go on.
	room       room
	reading    []*waitingRead                         // The reads that wait for room, oldest first.
	watching   btree.Map[wire.Shard, []*watchingRead] // The reads that wait for a message.
	passedOver map[wire.GroupID]int                   // See [groupFetches.preferUrgent].
	awaitsStep bool                                   // A later step has been asked for, which gives room back.
	probing    map[machine.Caller]*fetch              // Those that wait for a probe's result.
	users      access.Table                           // As of the last reload. Until then it is nil, which forbids nothing.
	draining   bool
}

// New returns a Consumer with no fetches.
func New(env *machine.Env, limits machine.Limits, rt *router.Router, keys *encryption.Keys, addresser Addresser) *Consumer {
	return &Consumer{
		env: env, router: rt, keys: keys, addresser: addresser, room: newRoom(limits),
		probing: map[machine.Caller]*fetch{}, passedOver: map[wire.GroupID]int{},
	}
}

// Tick ends the fetches whose time is up, and polls for those that wait.
func (c *Consumer) Tick() {
	for _, g := range c.groups.Values() {
		g.tick()
	}
	c.expireReads()
	c.pollReads()
}

// Flush lets the fetches go on that have news. It reports whether there were any.
func (c *Consumer) Flush() bool {
	fetchesGoOn := c.room.fetches.Grant()
	readsGoOn := c.room.reads.Grant()
	changed := c.changed.Take()
	for _, g := range changed {
		g.advance()
	}
	anyWaiting := c.room.fetches.AnyWaiting() || c.room.reads.AnyWaiting()
	if anyWaiting && len(c.room.sent) > 0 && !c.awaitsStep {
		c.awaitsStep = true
		c.env.Later(func() { c.awaitsStep = false })
	}
	return fetchesGoOn || readsGoOn || len(changed) > 0
}

// Wake takes a leader's word that a group has messages, or with group 0 that the partition has a new one.
func (c *Consumer) Wake(wake *peer.Wake) {
	if wake.Group == 0 {
		c.wakeReads(wake.Shard)
	}
	if g, found := c.groups.Get(wake.Group); found && g.covers(wake.Shard) {
		g.noteReady(wake.Shard.Partition())
	}
}

// React polls the new leaders of shards, which do not know that fetches wait for them.
func (c *Consumer) React(news heartbeat.News) {
	changed := map[wire.TopicID][]wire.Shard{}
	for _, shard := range news.Shards {
		c.wakeReads(shard)
		changed[shard.Topic()] = append(changed[shard.Topic()], shard)
	}
	for _, g := range c.groups.Values() {
		if len(news.Nodes) > 0 {
			g.nodesChanged()
		}
		for _, shard := range changed[g.topic.ID] {
			if g.covers(shard) {
				g.leaderChanged(shard.Partition())
			}
		}
	}
}

// Regrant ends the open fetches whose users may no longer consume from their topics.
func (c *Consumer) Regrant(users access.Table) {
	c.users = users
	for _, g := range c.groups.Values() {
		for _, f := range g.fetches.Values() {
			if err := c.stillPermitted(f.Grants.User, g.topic); err != nil && !f.over {
				f.revoke(err)
			}
		}
	}
}

// revoke ends a fetch that has lost its grant. A refusal would be untrue if the fetch may have leased messages.
func (f *fetch) revoke(refusal *api.Error) {
	if f.decoding || f.leasing != nil && f.leasing.Sent() {
		refusal = api.OutcomeUnknown.Errorf("the fetch has lost its grant, and may have leased messages that nobody gets: %v", refusal)
	}
	f.end(refusal)
}

// stillPermitted returns an error if a reload has taken away a user's grant to consume from a topic.
func (c *Consumer) stillPermitted(user access.User, topic *catalog.Topic) *api.Error {
	grants := c.users.Of(user)
	if err := grants.CheckUser(); err != nil {
		return err
	}
	return grants.PermitConsume(topic.Name)
}

// Drain has fetches end as soon as they can, without waiting for messages.
func (c *Consumer) Drain() { c.draining = true }

// Topics returns the topic of each group that has an open fetch.
func (c *Consumer) Topics() (topics []*catalog.Topic) {
	for _, g := range c.groups.Values() {
		if g.fetches.Len() > 0 {
			topics = append(topics, g.topic)
		}
	}
	return topics
}

// AbandonTopic ends the fetches from a deleted topic with an error.
func (c *Consumer) AbandonTopic(id wire.TopicID, err *api.Error) {
	for _, g := range c.groups.Values() {
		if g.topic.ID == id {
			g.failAll(err)
		}
	}
}
