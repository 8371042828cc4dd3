// Package reference holds a cluster against the reference model of package queuetest, on every topic and whoever its clients are.
//
// It has three checkers, which together lead from a request to its answer:
//
//   - "modelled": each partition decides as the model does, with the settings that the catalog has. See this file.
//   - "answered": each answer that a node gives is what the log has decided, between the request and the answer. See answers.go.
//   - "prompt": while the cluster is calm, what is due happens with no request to cause it. See prompt.go.
//
// Start at [New].
package reference

import (
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/core"
	"github.com/detq/detq/core/queuetest"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// A Checker has the model of one cluster, and the requests that are open.
type Checker struct {
	cluster *cluster.Cluster
	model   *queuetest.Model

	undisturbedFor  func() time.Duration
	overloadedUntil time.Duration
	idleSince       map[idleLeader]time.Duration

	topics    map[wire.TopicID]*catalog.Topic // As the catalog had each when a partition first took its settings.
	byName    map[string][]*catalog.Topic     // The topics that have had each name, oldest first.
	open      map[*cluster.Submission]*request
	decrypter decrypter
	publishes map[content]*publishes
	fetches   map[fetchKind]*fetches
	confirmed map[wire.Shard]wire.Offset  // The highest offset that a publisher has been told of.
	claims    map[*queuetest.Lease]string // The request id of the fetch that was answered with each lease.
	redrives  []*api.Admin
	returns   []queuetest.Return
	forwards  map[api.Receipt]int // How often a forward of each receipt has been asked for.
}

// New returns the checker for a cluster. undisturbedFor tells for how long nothing has disturbed the cluster, or returns zero.
func New(c *cluster.Cluster, undisturbedFor func() time.Duration) *Checker {
	k := &Checker{
		cluster:        c,
		undisturbedFor: undisturbedFor,
		topics:         map[wire.TopicID]*catalog.Topic{},
		byName:         map[string][]*catalog.Topic{},
		open:           map[*cluster.Submission]*request{},
		decrypter:      decrypter{cluster: c},
		publishes:      map[content]*publishes{},
		fetches:        map[fetchKind]*fetches{},
		confirmed:      map[wire.Shard]wire.Offset{},
		claims:         map[*queuetest.Lease]string{},
		forwards:       map[api.Receipt]int{},
	}
	k.model = queuetest.New(queuetest.Config{
		Limits:     c.Plan.Limits,
		OldRelease: c.Plan.OldRelease,
		Now:        c.Now,
		Fail: func(shard wire.Shard, index wire.Index, problem string) {
			c.Fail(cluster.Modelled, "%s, at index %d: %s", c.ShardName(shard), index, problem)
		},
		Decided:    k.decided,
		Leased:     k.leased,
		Redriven:   k.redriven,
		Configured: k.configured,
	})
	k.watchDroppedProposals()
	return k
}

// applies reports whether the logs are still ones that the model has seen whole. A lying disk or
// an unclean recovery rewrites them, and a restored cluster begins in their middle.
func (k *Checker) applies() bool {
	c := k.cluster
	rewritten := c.Excuses.CoverAll() || c.Excuses.BeyondRepair != nil || c.Journal.Reached(mark.Forced) > 0
	return !rewritten && !c.Excuses.ForeignStamps
}

// WatchEntry is a [core.WatchEntry].
func (k *Checker) WatchEntry(shard wire.Shard, index wire.Index) core.QueueWatcher {
	const entriesPerSnapshot = 8
	if k.model.Moment() == 0 { // A rehearsal sets its limits after the checkers have been made.
		k.model.SetLimits(k.cluster.Plan.Limits)
	}
	switch {
	case k.applies():
		return k.model.Watch(shard, index)
	case k.cluster.Excuses.ForeignStamps && index%entriesPerSnapshot == 0: // Only a restored cluster has downtime in its snapshots.
		return k.model.WatchSnapshot(shard, index)
	default:
		return nil
	}
}

// configured requires that the settings in a partition's log are those of the catalog.
func (k *Checker) configured(p *queuetest.Partition) {
	for _, h := range k.cluster.Hosts {
		if h.Process == nil || h.Process.Node.Catalog() == nil {
			continue
		}
		topic := h.Process.Node.Catalog().TopicByID(p.Shard.Topic())
		if topic == nil {
			continue
		}
		if k.topics[topic.ID] == nil {
			k.topics[topic.ID] = topic
			k.byName[topic.Name] = append(k.byName[topic.Name], topic)
		}
		if topic.Revision == p.Revision && !topic.Deleted {
			if problem := k.compareSettings(p, topic); problem != "" {
				k.cluster.Fail(cluster.Modelled, "%s, at revision %d: %s", k.cluster.ShardName(p.Shard), p.Revision, problem)
			}
			return
		}
	}
}

func (k *Checker) compareSettings(p *queuetest.Partition, topic *catalog.Topic) string {
	got, want := p.Settings, topic.Settings
	partitions := uint64(len(topic.Placement))
	sameRetain := got.KeepsSettled == (want.Retain == api.Forever) && (got.KeepsSettled || got.Retain == time.Duration(want.Retain))
	sameTimes := got.DedupWindow == time.Duration(want.DedupWindow) && sameRetain && got.TTL == time.Duration(want.TTL)
	isShare := func(share, whole uint64) bool {
		return share*partitions >= whole && share*partitions < whole+partitions
	}
	sameRoom := isShare(got.MaxBytes, uint64(want.MaxBytes)) && isShare(got.MaxMessages, uint64(want.MaxMessages))
	if !sameTimes || !sameRoom || got.DropsOldest != (want.OnFull == api.DropOldest) || len(p.Groups) != len(topic.Groups) {
		return fmt.Sprintf("it has the settings %+v and %d groups, and the catalog has %+v and %d", got, len(p.Groups), want, len(topic.Groups))
	}
	for i, g := range p.Groups {
		if !sameGroup(g, &topic.Groups[i]) || g.CreatedAt == k.model.Moment() && !k.startsRightly(p, g, &topic.Groups[i]) {
			return fmt.Sprintf("it has the group %+v, and the catalog has %+v", g.Config, topic.Groups[i])
		}
	}
	return ""
}

func orderOf(g *queuetest.Group) api.Order {
	return [...]api.Order{api.Unordered, api.ByKey, api.ByPartition}[g.Config.Order]
}

func sameGroup(g *queuetest.Group, want *catalog.Group) bool {
	got, settings := g.Config, want.Settings
	sameBackoff := slices.EqualFunc(got.Backoff, settings.Backoff, func(a time.Duration, b api.Duration) bool { return a == time.Duration(b) })
	sameRate := got.Interval == 0 && settings.Rate.Count == 0 || settings.Rate.Count > 0 && got.Interval == settings.Rate.Per/time.Duration(settings.Rate.Count)
	sameLimits := sameRate && got.MaxLeased == int(settings.MaxLeased) && got.MaxLease == time.Duration(settings.MaxLease)
	sameFilter := slices.Equal(got.Filter, slices.Concat(settings.Filter.Patterns(), want.FilterTags.Patterns()))
	return sameLimits && sameFilter && got.ID == want.ID && got.Name == want.Name && got.Paused == want.Paused && got.Passive == want.Passive &&
		orderOf(g) == settings.Order && got.AtMostOnce == (settings.Delivery == api.AtMostOnce) && got.DLQ == settings.DLQ &&
		got.Lease == time.Duration(settings.Lease) && int(got.MaxAttempts) == settings.MaxAttempts && sameBackoff
}

// startsRightly reports whether a new group begins where its setting says.
func (k *Checker) startsRightly(p *queuetest.Partition, g *queuetest.Group, want *catalog.Group) bool {
	position, _ := api.ParsePosition(string(want.Settings.Start)) // The catalog has only valid settings.
	if position.Since == 0 {
		return g.Config.Start == position.Offset
	}
	// A leader that cannot read its messages starts the group at the first.
	unreadable := g.Config.Start == 0 && k.calmFor() < time.Second
	return unreadable || k.isOffsetOfTime(p, g.Config.Start, position.Since, 0)
}

// isOffsetOfTime reports whether a leader may have found an offset for a time, if it then had the messages up to seen.
func (k *Checker) isOffsetOfTime(p *queuetest.Partition, got wire.Offset, since wire.Stamp, seen wire.Offset) bool {
	want := p.OffsetOfTime(since)
	return min(want, seen+1) <= got && got <= p.SkipSifted(max(want, p.ExtentAt(k.model.Moment()).First))
}

// MayBeGone reports whether a replica may have a gap at an offset: the message has been dropped, or the model cannot tell.
func (k *Checker) MayBeGone(shard wire.Shard, offset wire.Offset) bool {
	p := k.model.Partition(shard)
	if !k.applies() || p == nil || p.Message(offset) == nil {
		return true
	}
	return offset < p.Kept() || p.Message(offset).SiftedAt != 0
}

// Finish requires that leaders have blamed a full disk, or a shortage of memory, only if there was one.
func (k *Checker) Finish() {
	c := k.cluster
	for _, p := range k.model.Partitions() {
		if p.MemoryWasShort && !c.MemoryWasShort {
			c.Fail(cluster.Modelled, "%s has held back for lack of memory, and no node lacked any", c.ShardName(p.Shard))
		}
		if p.DiskWasFull && len(c.Plan.Schedule) > 0 && !c.Plan.Has(plan.DiskFull) {
			c.Fail(cluster.Modelled, "%s has refused or evicted messages for a full disk, and no disk was full", c.ShardName(p.Shard))
		}
	}
}
