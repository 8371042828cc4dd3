package reference

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/core/queuetest"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
)

// noteCancel notes which fetches a cancel may end. It may wait in its node, and then also end one that has come after it.
func (k *Checker) noteCancel(r *request, req *api.Fetch) {
	if req.RequestID == "" {
		return
	}
	for _, s := range r.Process.OpenSubmissions() {
		other, isFetch := s.Request.Request.(*api.Fetch)
		if isFetch && other.RequestID == req.RequestID && (req.Cancel || other.Cancel) && k.open[s] != nil {
			k.open[s].cancelled = true
			r.cancelled = true
		}
	}
	r.cancelled = r.cancelled || req.Cancel
}

func (k *Checker) checkFetch(r *request, req *api.Fetch, got *api.Messages) string {
	if len(got.Messages) > 0 && req.Min > 1 {
		return k.checkGathered(r, req, got)
	}
	if len(got.Messages) > 0 {
		return k.checkLease(r, req, got)
	}
	if problem := k.checkLeasedNothing(r); problem != "" || r.cancelled || !r.ClientWaits() {
		return problem
	}
	if waited := r.Process.Time().Now.Sub(r.nodeTime); waited < time.Duration(req.Wait) && !r.Process.Stopping() {
		return fmt.Sprintf("it has waited for only %s of %s", waited, req.Wait)
	}
	return k.inSomeTopic(r, func(t *catalog.Topic) string {
		for i, p := range k.partitionsOf(t) {
			if g := groupNamed(p, req.Group); g != nil && g.AvailableSince != 0 && g.AvailableSince <= r.moment {
				return fmt.Sprintf("partition %d has had a message for it all the while", i)
			}
		}
		k.checkWokenUp(r, req, t)
		return k.checkNotHeldBack(r, req, t)
	})
}

// checkGathered requires that a fetch with a min is told of one lease in each of some partitions, and has waited if those have too few messages.
func (k *Checker) checkGathered(r *request, req *api.Fetch, got *api.Messages) string {
	cost := 0
	for rest := got.Messages; len(rest) > 0; {
		part := *got
		count := 1
		for count < len(rest) && rest[count].Partition == rest[0].Partition {
			count++
		}
		part.Messages = rest[:count]
		rest = rest[count:]
		if problem := k.checkLease(r, req, &part); problem != "" {
			return problem
		}
		fields, _ := part.Messages[0].Receipt.Fields()
		for _, m := range part.Messages {
			cost += k.model.Partition(fields.Shard).Message(m.Offset).Cost()
		}
	}
	budget := k.cluster.Plan.Limits.ReplyBytes
	if count := len(got.Messages); count > req.Most() || count > 1 && cost > budget && req.RequestID == "" {
		return fmt.Sprintf("a reply may have %d messages of %d bytes in all, and this has %d of %d", req.Most(), budget, count, cost)
	}
	waited := r.Process.Time().Now.Sub(r.nodeTime)
	mayBeFull := 2*cost+2*cost/len(got.Messages) > budget
	isExcused := mayBeFull || req.RequestID != "" || r.Process.Stopping() || !k.calmThroughout(r)
	if len(got.Messages) < req.Min && waited < time.Duration(req.Wait) && !isExcused {
		return fmt.Sprintf("it has only %d of at least %d messages, and has waited for only %s of %s", len(got.Messages), req.Min, waited, req.Wait)
	}
	return ""
}

// checkLease requires that a fetch is told of exactly the messages that one entry has leased to it.
func (k *Checker) checkLease(r *request, req *api.Fetch, got *api.Messages) string {
	fields, _ := got.Messages[0].Receipt.Fields() // A malformed receipt names no lease.
	p := k.model.Partition(fields.Shard)
	if p == nil || p.Lease(fields.Lease) == nil || k.topics[fields.Shard.Topic()].Name != req.Topic {
		return "its receipts name no lease of that topic"
	}
	lease := p.Lease(fields.Lease)
	earlier, claimed := k.claims[lease]
	k.claims[lease] = req.RequestID
	switch g := p.Group(lease.Group); {
	case g != nil && (g.Config.Name != req.Group || got.Order != orderOf(g)):
		return fmt.Sprintf("the lease is of group %s, whose order is %s", g.Config.Name, orderOf(g))
	case claimed && (earlier == "" || earlier != req.RequestID), req.RequestID == "" && lease.At <= r.moment:
		return fmt.Sprintf("lease %d was given to another fetch", lease.ID)
	case req.RequestID == "" && !k.wasAskedFor(lease, req), time.Duration(got.Lease) != lease.For:
		return fmt.Sprintf("it has asked for %+v and is told of a lease for %s, and the log has %+v for %s", *req, got.Lease, lease.Asked, lease.For)
	}
	k.checkWokenUp(r, req, k.topics[fields.Shard.Topic()])
	return k.checkDeliveries(p, lease, req, got.Messages)
}

func (k *Checker) wasAskedFor(lease *queuetest.Lease, req *api.Fetch) bool {
	asked := lease.Asked
	sameKind := asked.Visibility == req.Visibility || k.cluster.Plan.OldRelease // Version 1 knows no visibility timeouts.
	sameMax := asked.Max == req.Most() || req.Min > 1 && asked.GatherFor > 0 && asked.Max < req.Most()
	return sameMax && asked.Lease == time.Duration(req.Lease) && asked.Consumer == req.Consumer && sameKind
}

func (k *Checker) checkDeliveries(p *queuetest.Partition, lease *queuetest.Lease, req *api.Fetch, got []api.Message) string {
	first := p.ExtentAt(k.model.Moment()).First
	receipt := api.ReceiptFields{Cluster: k.cluster.Catalog.Cluster, Shard: p.Shard, Group: lease.Group}
	for _, want := range lease.Deliveries {
		if len(got) == 0 || got[0].Offset != want.Offset {
			if want.Offset < first || p.Message(want.Offset).SiftedAt != 0 { // The message was dropped before the leader had read it.
				continue
			}
			return fmt.Sprintf("lease %d also has offset %d", lease.ID, want.Offset)
		}
		m := &got[0]
		got = got[1:]
		receipt.LeaseRef = wire.LeaseRef{Offset: want.Offset, Lease: lease.ID}
		if fields, _ := m.Receipt.Fields(); fields != receipt || m.Attempt != want.Attempt {
			return fmt.Sprintf("offset %d is attempt %d with the receipt %+v, and not attempt %d with %+v",
				want.Offset, want.Attempt, receipt, m.Attempt, fields)
		}
		if problem := cmp.Or(k.checkMessage(p, m), checkFirstDelivery(p, lease, want, req, m)); problem != "" {
			return problem
		}
	}
	if len(got) > 0 {
		return fmt.Sprintf("lease %d does not have offset %d", lease.ID, got[0].Offset)
	}
	return ""
}

// checkFirstDelivery checks the time of a message's first delivery. The leader looks that up
// when it answers, and by then a message that has been settled or has come back may have none or another.
func checkFirstDelivery(p *queuetest.Partition, lease *queuetest.Lease, d queuetest.Delivery, req *api.Fetch, got *api.Message) string {
	want := d.FirstDelivered
	if d.Attempt == 1 {
		want = lease.Since
	}
	g := p.Group(lease.Group)
	unchanged := req.RequestID == "" && g != nil && g.IsLeasedUnder(d.Offset, lease.ID)
	if want != 0 && got.FirstDelivered != want && (unchanged || d.Attempt == 1) {
		return fmt.Sprintf("offset %d was first delivered at the stamp %d, and not at %d", d.Offset, want, got.FirstDelivered)
	}
	return ""
}

// checkWokenUp is a part of the "prompt" checker. While a fetch waits in a calm cluster, its group's messages must not lie idle.
func (k *Checker) checkWokenUp(r *request, req *api.Fetch, t *catalog.Topic) {
	now := k.cluster.Now()
	from := max(r.At, now-k.calmFor())
	allowed := k.grace() + k.cluster.DiskTime() - r.diskTime // A round may have to read many small segments from a slow disk.
	if now-from <= allowed || !r.ClientWaits() {
		return
	}
	for _, p := range k.partitionsOf(t) {
		g := groupNamed(p, req.Group)
		if g == nil || k.cluster.Catalog.IsDeleted(t.ID) {
			continue
		}
		for _, idle := range slices.Backward(append(slices.Clip(g.LongIdles), g.LastIdle)) {
			if lasted := cmp.Or(idle.Until, now) - max(idle.From, from); idle.From != 0 && lasted > allowed {
				k.cluster.Fail(cluster.Prompt, "a fetch has waited at %s, while for %s group %s had a message in %s and leased none",
					r.Process.Host.Name, lasted, req.Group, k.cluster.ShardName(p.Shard))
			}
		}
	}
}

func (k *Checker) checkRead(r *request, req *api.Read, got *api.Messages, t *catalog.Topic) string {
	const defaultMax, maxDiskReads = 100, 8
	if req.Partition >= len(t.Placement) || k.partitionsOf(t)[req.Partition] == nil {
		return "there is no such partition"
	}
	p := k.partitionsOf(t)[req.Partition]
	before, after := p.ExtentAt(r.moment), p.ExtentAt(k.model.Moment())
	if got.Next < before.Next || got.Next > after.Next {
		return fmt.Sprintf("the partition's next offset was %d to %d meanwhile, and not %d", before.Next, after.Next, got.Next)
	}
	from := req.From.Offset
	if from == api.End && len(got.Messages) > 0 { // A read that waits begins where the partition ended when its leader first saw it.
		from = max(before.Next, got.Messages[0].Offset)
	}
	next := max(from, p.OffsetOfTime(req.From.Since), before.First)
	cost := 0
	for i := range got.Messages {
		m := &got.Messages[i]
		if m.Offset < next || m.Offset > p.SkipSifted(max(next, after.First)) || m.Offset >= got.Next || m.Receipt != "" {
			return fmt.Sprintf("offset %d is due next, without a receipt, in a partition that began at %d to %d meanwhile", next, before.First, after.First)
		}
		if sifted := p.Message(m.Offset).SiftedAt; sifted != 0 && sifted <= r.moment {
			return fmt.Sprintf("offset %d had been sifted before", m.Offset)
		}
		if problem := k.checkMessage(p, m); problem != "" {
			return problem
		}
		next = m.Offset + 1
		cost += p.Message(m.Offset).Cost()
	}
	most := *cmp.Or(req.Max, new(defaultMax))
	budget := k.cluster.Plan.Limits.ReplyBytes
	count := len(got.Messages)
	if count > most || count > 1 && cost > budget {
		return fmt.Sprintf("a reply may have %d messages of %d bytes in all, and this has %d of %d", most, budget, count, cost)
	}
	next = p.SkipSifted(next)
	if count == most || p.SkipSifted(max(next, after.First)) >= got.Next {
		return ""
	}
	// A reply may also end after so many reads of the disk, each of which gets at least one message.
	hasRoom := count < maxDiskReads && before.First == after.First && !p.HasSiftedSince(r.moment) && cost+p.Message(next).Cost() <= budget
	if count == 0 || hasRoom {
		return fmt.Sprintf("the reply has room for offset %d", next)
	}
	return ""
}
