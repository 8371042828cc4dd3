package consume

import (
	"time"

	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

const (
	// pollInterval bounds how long a lost wake-up can keep a waiting fetch from its messages.
	pollInterval = time.Second
	// lingerTime is how long a group is remembered after its last fetch, for the next.
	lingerTime = 5 * time.Second
	// wakeFanOut is how many fetches one wakes when it gets messages. With two each time, that soon reaches all who wait.
	wakeFanOut = 2
	// leastPostponedWait is the shortest long poll that may be postponed.
	leastPostponedWait = time.Second
)

// A groupFetches has the open fetches of one group at this front end, and what they all know of its partitions.
// So an event costs the same for one fetch as for thousands, and a fetch costs about the same on one partition as on many.
//
// A fetch is young until the partitions have been surveyed for it. It then tries one that has messages, if any has. Otherwise,
// or if it gets none, it is idle. Each partition that has messages wakes one idle fetch, and a fetch that gets some wakes more.
//
// A long poll that finds other fetches idle is postponed: until the next tick, or until those are all busy. It could
// only join them. So consumers that take one message each share a survey in each tick, and do not cause one for each message.
//
// Invariant: a ready partition has a wake-up in the queue, or a fetch that is trying it.
type groupFetches struct {
	consumer *Consumer
	topic    *catalog.Topic
	group    *catalog.Group
	clock    moment

	// These are keyed by when each fetch was born.
	fetches   btree.Map[moment, *fetch]
	postponed btree.Map[moment, *fetch]
	young     btree.Map[moment, *fetch]
	searching btree.Map[moment, *fetch] // See search.go.
	idle      btree.Map[moment, *fetch]
	overdue   btree.Map[moment, *fetch] // The idle ones whose wait is over.
	// retriable has those that may be retries, until every partition has been asked about them.
	retriable btree.Map[moment, *fetch]
	lastBorn  moment

	knowledge
	surveying

	wakeUps    []wire.Partition // Oldest first. Those of partitions that are no longer ready do not count.
	replyBytes int              // About what its last replies have taken.
	pollAt     monotonic.Instant
	forgetAt   monotonic.Instant // It counts while there is no fetch.
}

// A moment orders the events of a [groupFetches]. It says whether a call began after a fetch did, and so can speak for it.
type moment uint64

func (g *groupFetches) now() moment {
	g.clock++
	return g.clock
}

func (c *Consumer) fetchesOf(topic *catalog.Topic, group *catalog.Group) *groupFetches {
	g, found := c.groups.Get(group.ID)
	if !found {
		g = &groupFetches{consumer: c, group: group}
		g.partitions = make([]partitionView, len(topic.Placement))
		c.groups.Set(group.ID, g)
	}
	if g.fetches.Len() == 0 {
		g.pollAt = c.env.Now.Add(pollInterval)
	}
	g.topic = topic
	return g
}

// covers reports whether a shard is a partition of the group's topic.
func (g *groupFetches) covers(shard wire.Shard) bool {
	return shard.Topic() == g.topic.ID && int(shard.Partition()) < len(g.partitions)
}

// addOrPostpone takes a new fetch.
func (g *groupFetches) addOrPostpone(f *fetch) {
	isPatient := f.waitUntil.Sub(g.consumer.env.Now) >= leastPostponedWait
	if !isPatient || g.idle.Len() == 0 || len(g.partitions) == 1 {
		g.add(f)
		return
	}
	g.consumer.env.Reach(mark.FetchPostponed)
	f.born = g.now()
	g.fetches.Set(f.born, f)
	g.postponed.Set(f.born, f)
	f.hasWaited = true
}

func (g *groupFetches) addPostponed() {
	for _, f := range g.postponed.Values() {
		g.remove(f)
		g.add(f)
	}
}

// add lets a fetch begin, or begin again.
func (g *groupFetches) add(f *fetch) {
	f.chooseAt = g.consumer.env.Now.Add(chooseAfter)
	f.searchUntil = g.consumer.env.Now.Add(searchTime)
	f.born = g.now()
	g.lastBorn = f.born
	g.fetches.Set(f.born, f)
	if len(g.partitions) == 1 { // There is nothing to choose, and the lease itself finds an earlier try.
		g.noteReady(0)
		g.partitions[0].surveyedFor = f.born
		g.partitions[0].needsPoll = false
		f.try(0)
		return
	}
	g.young.Set(f.born, f)
	if f.clientID != "" {
		g.retriable.Set(f.born, f)
	}
	g.wantSurvey()
}

func (g *groupFetches) remove(f *fetch) {
	g.setBusy(f)
	g.fetches.Delete(f.born)
	g.retriable.Delete(f.born)
	g.forgetAt = g.consumer.env.Now.Add(lingerTime)
}

func (g *groupFetches) setBusy(f *fetch) {
	g.postponed.Delete(f.born)
	g.young.Delete(f.born)
	g.searching.Delete(f.born)
	g.idle.Delete(f.born)
	g.overdue.Delete(f.born)
}

func (g *groupFetches) setIdle(f *fetch) {
	g.idle.Set(f.born, f)
	if f.waitIsOver() && !f.hasGathered() {
		g.overdue.Set(f.born, f)
	}
	g.consumer.changed.Add(g)
}

// wake queues up to n wake-ups for a partition.
func (g *groupFetches) wake(p wire.Partition, n int) {
	for view := &g.partitions[p]; view.isReady() && view.wakeUps < n; view.wakeUps++ {
		g.wakeUps = append(g.wakeUps, p)
	}
	g.consumer.changed.Add(g)
}

// advance lets the fetches go on that the latest news allows to.
func (g *groupFetches) advance() {
	g.startSurveys()
	g.promoteYoung()
	g.endSearches()
	g.deliverWakeUps()
	if g.idle.Len() == 0 {
		g.addPostponed()
	}
	if g.overdue.Len() == 0 {
		return
	}
	emptyFor := g.emptyFor()
	for born, f, found := g.overdue.Min(); found && born <= emptyFor; born, f, found = g.overdue.Min() {
		f.end(g.emptyResponse())
	}
}

// promoteYoung lets the young fetches go on that need wait for no survey any longer.
func (g *groupFetches) promoteYoung() {
	for born, f, found := g.young.Min(); found; born, f, found = g.young.Min() {
		if g.awaitsSurvey(born) && g.consumer.env.Now < f.chooseAt {
			return
		}
		g.young.Delete(born)
		g.beginOrSearch(f)
	}
}

func (g *groupFetches) deliverWakeUps() {
	for len(g.wakeUps) > 0 {
		p := g.wakeUps[0]
		view := &g.partitions[p]
		_, f, anyIdle := g.idle.Min()
		if view.isReady() && !anyIdle {
			return
		}
		g.wakeUps = g.wakeUps[1:]
		view.wakeUps--
		if view.isReady() {
			f.hasWaited = true
			f.try(p)
		}
	}
}

// emptyResponse returns the response of a fetch that has got no message: an error if some partition has an obstacle.
func (g *groupFetches) emptyResponse() api.Response {
	for p := 0; g.obstacles > 0 && p < len(g.partitions); p++ {
		if cause := g.partitions[p].obstacle; cause != 0 {
			return g.consumer.router.Refusal(g.topic, wire.Partition(p), g.group.Name, cause)
		}
	}
	return noMessages()
}

func (g *groupFetches) tick() {
	c := g.consumer
	if g.fetches.Len() == 0 {
		if c.env.Now >= g.forgetAt {
			g.forget()
		}
		return
	}
	c.changed.Add(g)
	g.addPostponed()
	g.mayAskAgain()
	if c.env.Now >= g.pollAt {
		g.pollAt = c.env.Now.Add(pollInterval)
		g.pollAll()
	}
	emptyFor := g.emptyFor()
	for _, f := range g.fetches.Values() {
		f.tick(emptyFor)
	}
}

func (g *groupFetches) forget() {
	g.consumer.groups.Delete(g.group.ID)
	for _, s := range g.surveys.Values() {
		g.consumer.router.Cancel(s.call)
	}
}

func (g *groupFetches) failAll(err *api.Error) {
	for _, f := range g.fetches.Values() {
		if !f.over {
			f.end(err)
		}
	}
}
