package reference

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/detq/detq/core/queuetest"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

func (k *Checker) noteConfirmed(r *request, req *api.Admin) {
	if topics := k.byName[req.Topic]; req.Action == api.GroupSeek && len(topics) == 1 {
		for i := range topics[0].Placement {
			r.confirmed = append(r.confirmed, k.confirmed[wire.ShardOf(topics[0].ID, wire.Partition(i))])
		}
	}
}

// checkAdmin checks the answers to the actions that partitions serve.
func (k *Checker) checkAdmin(r *request, req *api.Admin, response api.Response) string {
	inSomeTopic := func(check func([]*queuetest.Partition) string) string {
		return k.inSomeTopic(r, func(t *catalog.Topic) string { return check(k.partitionsOf(t)) })
	}
	switch got := response.(type) {
	case *api.Purged:
		return inSomeTopic(func(ps []*queuetest.Partition) string { return checkPurge(r, req, got, ps) })
	case *api.Redriven:
		return k.checkRedrive(r, req, got)
	case *api.GroupInfo:
		if req.Action == api.GroupSeek {
			return inSomeTopic(func(ps []*queuetest.Partition) string { return k.checkSeek(r, req, ps) })
		}
		if req.Action == api.GroupShow && len(got.Unavailable) == 0 {
			return inSomeTopic(func(ps []*queuetest.Partition) string { return k.checkGroupInfo(r, got, ps) })
		}
	case *api.TopicInfo:
		answered := func(p api.PartitionInfo) bool { return p.Leader != "" }
		if req.Action == api.TopicShow && slices.ContainsFunc(got.Partitions, answered) {
			return inSomeTopic(func(ps []*queuetest.Partition) string { return k.checkTopicInfo(r, got, ps) })
		}
	}
	return ""
}

// resetsFor returns the seeks or purges of a partition that may be a request's own.
func resetsFor(r *request, req *api.Admin, p *queuetest.Partition) (resets []queuetest.Reset) {
	for i := 0; p != nil && i < len(p.Resets); i++ {
		reset := p.Resets[i]
		if (reset.At > r.moment || req.RequestID != "") && (reset.Group == 0) == (req.Action == api.TopicPurge) {
			resets = append(resets, reset)
		}
	}
	return resets
}

func checkPurge(r *request, req *api.Admin, got *api.Purged, partitions []*queuetest.Partition) string {
	var least, most uint64
	for i, p := range partitions {
		var counts []uint64
		for _, reset := range resetsFor(r, req, p) {
			counts = append(counts, reset.Purged)
		}
		if len(counts) == 0 {
			return fmt.Sprintf("partition %d has not been purged", i)
		}
		least += slices.Min(counts)
		most += slices.Max(counts)
	}
	if got.Count < least || got.Count > most {
		return fmt.Sprintf("it has dropped %d to %d messages, and not %d", least, most, got.Count)
	}
	return ""
}

func (k *Checker) checkSeek(r *request, req *api.Admin, partitions []*queuetest.Partition) string {
	for i, p := range partitions {
		var seen wire.Offset
		if i < len(r.confirmed) && req.RequestID == "" {
			seen = r.confirmed[i]
		}
		isOwn := func(reset queuetest.Reset) bool {
			if g := p.Group(reset.Group); g != nil && g.Config.Name != req.Group {
				return false
			}
			if req.To.Since == 0 {
				return reset.To == req.To.Offset
			}
			return k.isOffsetOfTime(p, reset.To, req.To.Since, seen)
		}
		if named := req.Partition == nil || *req.Partition == i; named && !slices.ContainsFunc(resetsFor(r, req, p), isOwn) {
			return fmt.Sprintf("partition %d has logged no seek to %+v, but %+v", i, *req.To, resetsFor(r, req, p))
		}
	}
	return ""
}

// isUnchanged reports whether a partition has applied no entry while a request was open. The model
// keeps no past figures, so only then does it know what the request must have been shown.
func isUnchanged(r *request, p *queuetest.Partition) bool { return p != nil && p.Changed <= r.moment }

// leaderTimes returns the range of times that a partition's leader may have had while a request was open.
func (k *Checker) leaderTimes(r *request, p *queuetest.Partition) (earliest, latest wire.Stamp) {
	c := k.cluster
	earliest = p.Now
	if k.calmThroughout(r) {
		// A leader follows a step of the clocks only when heartbeats have shown that most replicas have made it.
		earliest = max(earliest, c.TrueTimeAt(r.At-k.grace()))
	}
	latest = max(p.Now, c.TrueTime()).Add(time.Millisecond)
	if c.Plan.Has(plan.Clock) || len(c.Plan.Schedule) == 0 { // A script in Go may set clocks without a plan.
		latest = latest.Add(20 * api.MaxDelay)
	}
	return earliest, latest
}

func (k *Checker) figuresOf(r *request, p *queuetest.Partition, g *queuetest.Group) queuetest.Figures {
	figures := g.Figures(k.leaderTimes(r, p))
	figures.LeastAge -= time.Millisecond // Ages are rounded down.
	if k.calmFor() == 0 {                // An age takes a read of the disk, which may have failed.
		figures.LeastAge = 0
	}
	return figures
}

func durationOf(seconds float64) time.Duration {
	return time.Duration(math.Round(seconds*1000)) * time.Millisecond
}

func (k *Checker) checkGroupInfo(r *request, got *api.GroupInfo, partitions []*queuetest.Partition) string {
	var want queuetest.Figures
	var leases []api.LeaseInfo
	for i, p := range partitions {
		g := groupNamed(p, got.Name)
		if !isUnchanged(r, p) || g == nil {
			return ""
		}
		figures := k.figuresOf(r, p, g)
		if len(g.Config.Filter) > 0 && !k.calmThroughout(r) { // The leader may have failed to read the backlog, and have estimated.
			return ""
		}
		want.Add(g.Filtered(figures))
		earliest, _ := k.leaderTimes(r, p)
		for _, h := range g.Holders() {
			most := h.Left - time.Duration(earliest-p.Now)
			leases = append(leases, api.LeaseInfo{
				Consumer: h.Consumer, Partition: wire.Partition(i), Offset: h.Offset, Attempt: h.Attempt, Messages: h.Count, EndsInSeconds: most.Seconds(),
			})
		}
	}
	counts := wire.GroupStats{
		Ready: got.Ready, Leased: got.Leased, Waiting: got.Waiting, DeadLettered: got.DeadLettered, Expired: got.Expired, DeadPending: got.DeadPending,
	}
	if !want.Allow(counts, durationOf(got.OldestAgeSeconds)) {
		return fmt.Sprintf("it is shown %+v with the oldest age %gs, and the group is within %+v", counts, got.OldestAgeSeconds, want)
	}
	leases = leases[:min(len(leases), api.MaxListed)]
	if len(got.Leases) < len(leases) && len(api.MustMarshal(withLeases(got, leases))) > k.cluster.MaxPayloadBytes() {
		leases = leases[:len(got.Leases)] // The list is cut to what NATS carries.
	}
	if !slices.EqualFunc(got.Leases, leases, isLeaseWithin) {
		return fmt.Sprintf("it is shown the leases %+v, and the group has %+v", got.Leases, leases)
	}
	return k.checkBlocked(r, got, partitions)
}

func withLeases(info *api.GroupInfo, leases []api.LeaseInfo) api.GroupInfo {
	changed := *info
	changed.Leases = leases
	return changed
}

// isLeaseWithin compares a lease with one that has the most time that can be left, and perhaps no consumer.
func isLeaseWithin(got, want api.LeaseInfo) bool {
	inTime := got.EndsInSeconds <= max(want.EndsInSeconds, 0)
	got.EndsInSeconds = want.EndsInSeconds
	if want.Consumer == "" {
		got.Consumer = ""
	}
	return inTime && got == want
}

func (k *Checker) checkBlocked(r *request, got *api.GroupInfo, partitions []*queuetest.Partition) string {
	const withheld = "(hidden)"
	// A node that cannot read a message shows no key for it, and one that cannot decrypt it withholds that.
	mayLack := k.calmFor() == 0
	mayWithhold := mayLack || k.cluster.Plan.Users && r.User != cluster.DefaultUser || k.cluster.Plan.Encrypted
	for _, b := range got.Blocked {
		if int(b.Partition) >= len(partitions) {
			return fmt.Sprintf("there is no partition %d", b.Partition)
		}
		p := partitions[b.Partition]
		want, deferred, listed := groupNamed(p, got.Name).Blocked(b.Offset)
		want.Behind -= min(want.Behind-b.Behind, deferred)
		if !listed {
			return fmt.Sprintf("offset %d of partition %d is not blocked", b.Offset, b.Partition)
		}
		want.Key = k.decrypter.record(p.Message(b.Offset).Record).Key
		want.Reason = k.decrypter.text(want.Reason)
		sameKey := b.Key == want.Key || b.Key == withheld && mayWithhold || b.Key == "" && mayLack
		sameReason := b.Reason == want.Reason || b.Reason == withheld && mayWithhold
		if !sameKey || !sameReason || b.Attempts != want.Attempt || b.Behind != want.Behind || durationOf(b.DueInSeconds) > want.Left {
			return fmt.Sprintf("it is shown %+v as blocked, which is %+v", b, want)
		}
	}
	return ""
}

func (k *Checker) checkTopicInfo(r *request, got *api.TopicInfo, partitions []*queuetest.Partition) string {
	var oldest queuetest.Figures
	whole := len(got.Partitions) == len(partitions)
	for _, info := range got.Partitions {
		if int(info.ID) >= len(partitions) {
			return fmt.Sprintf("there is no partition %d", info.ID)
		}
		p := partitions[info.ID]
		if info.Leader == "" || !isUnchanged(r, p) {
			whole = false
			continue
		}
		want := p.Stats()
		var pinnedBy string
		if g := p.Group(want.PinnedBy); g != nil {
			pinnedBy = g.Config.Name
			oldest.Add(k.figuresOf(r, p, g))
		}
		// A node whose catalog is behind may not know the group.
		samePin := info.PinnedBy == pinnedBy || info.PinnedBy == "" && k.calmFor() == 0 || !slices.Contains(got.Groups, pinnedBy)
		whole = whole && info.PinnedBy == pinnedBy
		sameExtent := info.First == want.First && info.Next == want.Next && info.Bytes == want.Bytes
		if !sameExtent || !samePin || info.Outbox != want.Outbox || info.Abandoned != want.Abandoned {
			return fmt.Sprintf("it is shown %+v, and the partition has %+v, pinned by %q", info, want, pinnedBy)
		}
	}
	if age := durationOf(got.PinnedAgeSeconds); whole && (age < oldest.LeastAge || age > oldest.MostAge) {
		return fmt.Sprintf("the oldest unsettled message has been due for %s to %s, and not for %s", oldest.LeastAge, oldest.MostAge, age)
	}
	return ""
}
