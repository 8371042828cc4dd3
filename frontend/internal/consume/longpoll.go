package consume

import (
	"slices"
	"time"

	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// pollInterval bounds how long a lost wake-up can keep a waiting fetch from its messages.
const pollInterval = time.Second

// wakeFanOut is how many fetches one wakes when it ends with news for the others. With two each time, that soon reaches all who wait.
const wakeFanOut = 2

// A groupFetches has the open fetches of one group at this front end. It exists only while there is one.
//
// A leader that has found nothing for a fetch sends a wake-up when the group has messages again. A wake-up
// can be lost, and a new leader owes none, so the partitions are also polled: once for all the fetches.
type groupFetches struct {
	consumer *Consumer
	topic    *catalog.Topic
	group    *catalog.Group
	fetches  []*fetch       // Oldest first.
	polls    []*router.Call // By partition; nil if no poll is open.
	pollAt   monotonic.Instant
}

func (c *Consumer) fetchesOf(topic *catalog.Topic, group *catalog.Group) *groupFetches {
	g, found := c.groups.Get(group.ID)
	if !found {
		g = &groupFetches{consumer: c, group: group, polls: make([]*router.Call, len(topic.Placement)), pollAt: c.env.Now.Add(pollInterval)}
		c.groups.Set(group.ID, g)
	}
	g.topic = topic
	return g
}

// covers reports whether a shard is a partition of the group's topic.
func (g *groupFetches) covers(shard wire.Shard) bool {
	return shard.Topic() == g.topic.ID && int(shard.Partition()) < len(g.polls)
}

// wake tells up to n fetches that a partition has messages, idle ones first. Waking all would send
// each of them after the same message. Instead, a fetch that gets messages wakes the next.
func (g *groupFetches) wake(p wire.Partition, n int) {
	var woken []*fetch
	for _, busy := range []bool{false, true} {
		for _, f := range g.fetches {
			if len(woken) < n && f.busy() == busy && !f.partitions[p].ready {
				f.partitions[p].ready = true
				woken = append(woken, f)
			}
		}
	}
	for _, f := range woken {
		f.advance()
	}
}

func (g *groupFetches) tick() {
	for _, f := range slices.Clone(g.fetches) {
		f.advance()
	}
	now := g.consumer.env.Now
	if now >= g.pollAt && len(g.fetches) > 0 {
		g.pollAt = now.Add(pollInterval)
		for p := range g.polls {
			g.poll(wire.Partition(p))
		}
	}
}

// poll asks a partition whether the group has messages. That leases nothing.
func (g *groupFetches) poll(p wire.Partition) {
	if g.polls[p] != nil {
		return
	}
	c := g.consumer
	g.polls[p] = c.router.Start(&router.Call{
		Topic: g.topic, Partition: p, Group: g.group.Name, Op: &wire.Fetch{Group: g.group.ID}, Deadline: c.env.Now.Add(c.router.Timeout()),
		Done: func(result wire.Result, err *api.Error) {
			groupDeleted := g.polls[p].GroupDeleted()
			g.polls[p] = nil
			answer, err := router.Expect[*wire.Messages](result, err)
			switch {
			case err != nil && groupDeleted:
				g.failAll(err)
			case err == nil && answer.Ready:
				g.wake(p, 1)
			}
		},
	})
}

func (g *groupFetches) failAll(err *api.Error) {
	for len(g.fetches) > 0 {
		g.fetches[0].end(err)
	}
}

func (g *groupFetches) remove(f *fetch) {
	i := slices.Index(g.fetches, f)
	g.fetches = slices.Delete(g.fetches, i, i+1)
	if len(g.fetches) > 0 {
		return
	}
	g.consumer.groups.Delete(g.group.ID)
	for _, poll := range g.polls {
		g.consumer.router.Cancel(poll)
	}
}
