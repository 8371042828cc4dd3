package reference

import (
	"slices"
	"time"

	"github.com/detq/detq/core/queuetest"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/sim/internal/cluster"
)

// This file checks that no message is leased for nobody, which would cost it an attempt and the time of a lease.
// A fetch causes at most one lease, and none if it is told "empty". That holds however late a copy of its call arrives.

// A fetchKind is all that the log says of a fetch, but for its id, which only the front end knows.
type fetchKind struct {
	topic, group, consumer string
	max                    int
	lease                  time.Duration
}

// fetches has all fetches of one kind.
type fetches struct {
	mayLease int // Those that have not been told "empty".
	leases   []grantedLease
}

type grantedLease struct {
	*queuetest.Lease
	partition *queuetest.Partition
}

// allowLease lets a fetch cause one lease, and returns the fetches of its kind.
func (k *Checker) allowLease(req *api.Fetch) *fetches {
	if req.Min > 1 { // It may cause a lease in each partition, and a late copy of its calls causes none.
		return nil
	}
	kind := fetchKind{req.Topic, req.Group, req.Consumer, req.Most(), time.Duration(req.Lease)}
	if k.fetches[kind] == nil {
		k.fetches[kind] = &fetches{}
	}
	k.fetches[kind].mayLease++
	return k.fetches[kind]
}

// leased takes note of a new lease, and requires that some fetch explains it.
func (k *Checker) leased(p *queuetest.Partition, lease *queuetest.Lease) {
	topic := k.topics[p.Shard.Topic()]
	// A partition forgets its answers after a minute, and then takes a late copy of a call for a new fetch.
	const remembered = time.Minute
	if topic == nil || lease.Asked.GatherFor > 0 || p.Now >= p.Began.Add(remembered) {
		return
	}
	group := p.Group(lease.Group).Config.Name
	all := k.fetches[fetchKind{topic.Name, group, lease.Asked.Consumer, lease.Asked.Max, lease.Asked.Lease}]
	if all == nil { // A move task fetches from inside its node.
		return
	}
	all.leases = append(all.leases, grantedLease{lease, p})
	if !k.explainsLeases(all) {
		k.cluster.Fail(cluster.Answered, "group %s leases offset %d of %s for %+v, though every such fetch has had its lease or been told \"empty\"",
			group, lease.Deliveries[0].Offset, k.cluster.ShardName(p.Shard), lease.Asked)
	}
}

// checkLeasedNothing requires that a fetch which is told "empty" has caused no lease.
func (k *Checker) checkLeasedNothing(r *request) string {
	// A leader that has dropped a proposal forgets the earlier ones that are still on their way.
	if r.fetches == nil || k.overloadedUntil > r.At {
		return ""
	}
	r.fetches.mayLease--
	if !k.explainsLeases(r.fetches) {
		return "messages have been leased for it"
	}
	return ""
}

// explainsLeases reports whether there are enough fetches for their leases.
// A fetch begins again if its messages are dropped before they are read, so such a lease needs none.
func (k *Checker) explainsLeases(all *fetches) bool {
	unexplained := len(all.leases) - all.mayLease
	for i := 0; unexplained > 0 && i < len(all.leases); i++ {
		lease := all.leases[i]
		requestID, claimed := k.claims[lease.Lease]
		mayBeUnread := !claimed || requestID != "" // Another fetch with the same id may have got it in time.
		if mayBeUnread && lease.hasLostMessage() {
			unexplained--
		}
	}
	return unexplained <= 0
}

// hasLostMessage reports whether any of the lease's messages has been dropped since.
func (l grantedLease) hasLostMessage() bool {
	return slices.ContainsFunc(l.Deliveries, func(d queuetest.Delivery) bool {
		return d.Offset < l.partition.First() || l.partition.Message(d.Offset).SiftedAt != 0
	})
}
