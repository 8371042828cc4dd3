package oversight

import (
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/plan"
)

const (
	// expireAfter is that setting in the rehearsal "upkeep".
	expireAfter = 5 * time.Second
	// expiryLag is how much later than its time a group may go while nothing fails.
	expiryLag = 2500 * time.Millisecond
)

// keepUpGroups follows what front ends do to groups by themselves: they delete those that have expired, and give filters their tags.
func (r *rehearsal) keepUpGroups() {
	r.Plan.Limits.WALBytes = 64 << 10
	r.found()
	p := r.newPatron()
	p.open("orders", api.Settings{"partitions": "3"}, nil)
	p.expireOnlyTheUnused()
	p.expireThroughCrash()
	p.spareBehindSilentPartition()
	p.filterAcrossEncryption()
}

func (p *patron) createExpiring(group string) {
	settings := api.Settings{"expire-after": api.SettingValue(expireAfter.String())}
	p.must(&api.Admin{Action: api.GroupCreate, Topic: p.topic, Group: group, Settings: settings})
}

func (p *patron) hasGroup(group string) bool { return p.Catalog.Topic(p.topic).Group(group) != nil }

// expectExpiry requires that a group, whose last use was at some time, stays for its expire-after and goes within some lag.
func (p *patron) expectExpiry(group string, usedAt, lag time.Duration) {
	p.require(usedAt+expireAfter+lag-p.Now(), "group "+group+" has expired", func() bool {
		p.Monitor.Disturb() // The deletion is replicated, and a calm cluster replicates nothing.
		return !p.hasGroup(group)
	})
	if idle := p.Now() - usedAt; idle < expireAfter-atOnce {
		p.Abort(Rehearsed, "group %s has expired %s after its last use, and its expire-after is %s", group, idle, expireAfter)
	}
}

// expireOnlyTheUnused has one group used by short fetches through any node, and one by a long poll. A third loses its setting in time.
func (p *patron) expireOnlyTheUnused() {
	const pollTime = 3 * expireAfter
	for _, group := range []string{"fetched", "polled", "spared"} {
		p.createExpiring(group)
	}
	poll := p.send(&api.Fetch{Topic: p.topic, Group: "polled", Wait: api.Duration(pollTime)})
	pollEnds := p.Now() + pollTime
	p.must(&api.Admin{Action: api.GroupUpdate, Topic: p.topic, Group: "spared", Settings: api.Settings{"expire-after": "none"}})
	var fetchedAt time.Duration
	for p.Now() < pollEnds-expireAfter/2 {
		p.Sleep(p.client.Between(time.Second, expireAfter/2))
		p.turnTo(plan.Pick(p.client.RNG, p.Hosts...))
		fetchedAt = p.Now()
		p.must(&api.Fetch{Topic: p.topic, Group: "fetched"})
	}
	p.collect(expireAfter, poll...)
	if fetchedAt < pollEnds-time.Second {
		p.expectExpiry("fetched", fetchedAt, expiryLag)
	}
	p.expectExpiry("polled", pollEnds, expiryLag)
	p.expectExpiry("fetched", fetchedAt, 2*expiryLag)
	logged := 0
	for _, h := range p.Hosts {
		logged += p.Monitor.Lines(h.Process, "group_expired")
	}
	p.expect("the deletions in the nodes' logs", logged, 2)
	p.expect("whether the groups without expire-after are there", p.hasGroup("spared") && p.hasGroup(p.group), true)
}

// expireThroughCrash requires that another front end takes the duty over. A new leader may count the idle time anew.
func (p *patron) expireThroughCrash() {
	createdAt := p.Now()
	p.createExpiring("orphan")
	p.Sleep(p.client.Between(0, expireAfter/2))
	p.crash(plan.Pick(p.client.RNG, p.Hosts[0], p.Hosts[0], p.Hosts[1], p.Hosts[2]))
	p.expectExpiry("orphan", createdAt, expireAfter+2*expiryLag)
	p.heal()
}

// spareBehindSilentPartition requires that a group stays while one of its partitions cannot say whether it has a consumer.
func (p *patron) spareBehindSilentPartition() {
	p.open("fragile", api.Settings{"partitions": "3", "replicas": "1"}, nil)
	p.createExpiring("doubtful")
	p.crash(p.Leaders[wire.ShardOf(p.firstShard().Topic(), wire.Partition(p.client.IntN(3)))])
	p.Sleep(2 * expireAfter)
	p.expect("whether a group with a silent partition is there", p.hasGroup("doubtful"), true)
	p.heal()
	p.expectExpiry("doubtful", p.Now()-expireAfter, expireAfter+expiryLag)
}

// filterAcrossEncryption requires that a filter from before the first key selects among clear and encrypted messages alike.
func (p *patron) filterAcrossEncryption() {
	publishBoth := func() {
		for _, subject := range []string{"eu.refund", "eu.sale"} {
			p.must(p.batch(p.copies(1, 0, wire.Record{Extension: wire.Extension{Subject: subject}})))
		}
	}
	p.open("events", nil, api.Settings{"filter": "*.refund"})
	publishBoth()
	p.Plan.Encrypted = true
	p.ReloadAll()
	p.require(2*time.Second, "the filter has its tags", func() bool { return p.Catalog.Topic(p.topic).Group(p.group).FilterTags != "" })
	publishBoth()
	for _, m := range p.ackAll(2) {
		p.expect("the subject of a message that has passed the filter", m.Subject, "eu.refund")
	}
}
