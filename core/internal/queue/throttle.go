package queue

import (
	"math"
	"time"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// A throttle holds a group to its rate and its max-leased, which count over all partitions of the topic.
//
// A topic's only partition checks both itself. Among several, partition 0 is the coordinator. It has the one bucket of tokens, and knows how many
// messages each partition may have leased. A partition that has messages asks it for credit, and delivers one message for each unit of that:
//
//  1. The partition's leader sends a [wire.CreditReport], which says what it has and what it wants.
//  2. The coordinator logs an [Allot], and sends the partition a [wire.CreditGrant] with the next serial number.
//  3. The partition logs that as a [Credit]. What it does not use soon, it gives up.
//
// Both sides go by committed state, so a change of either leader forgets nothing. Reports and grants may be lost, repeated or late.
// The serial number lets a partition take each grant once, and lets the coordinator ignore a report from before its last grant. Between two grants,
// what a partition holds can only fall. So a late report can only make the coordinator too careful, until the next one.
type throttle struct {
	paidUntil wire.Stamp // The deliveries so far have used up the rate until then.
	shares    []Share    // By partition. Only the coordinator has any.

	serial    wire.GrantSerial // That of the last grant which this partition has taken.
	credit    int              // What is left of that.
	creditEnd wire.Stamp       // When the rest is given up.
	unused    int              // How much has been.
}

// A Share is what the coordinator knows of one partition.
type Share struct {
	Serial   wire.GrantSerial // That of the last grant.
	Count    int              // The size of that grant.
	Holding  int              // The partition's leases and credit are no more than this.
	Refunded bool             // What the partition has not used of the grant is back in the bucket.
}

// Code implements [wire.Coder].
func (s *Share) Code(c *wire.Codec) {
	wire.Uint(c, &s.Serial)
	wire.Count(c, &s.Count)
	wire.Count(c, &s.Holding)
	wire.Bool(c, &s.Refunded)
}

// Code implements [wire.Coder].
func (t *throttle) Code(c *wire.Codec) {
	wire.Int(c, &t.paidUntil)
	wire.Structs(c, &t.shares)
	wire.Uint(c, &t.serial)
	wire.Count(c, &t.credit)
	wire.Int(c, &t.creditEnd)
	wire.Count(c, &t.unused)
}

const (
	// burst is how much of its rate a group can save up.
	burst = time.Second
	// timerSlack is how late a slow rate's next delivery may be, and the one after still come on time.
	timerSlack = 100 * time.Millisecond
	// creditLife is how long a partition may keep credit. Saved up for longer, it would add to the burst.
	creditLife = time.Second

	unlimited = math.MaxInt32
)

func (g *group) isThrottled() bool { return g.config.Interval > 0 || g.config.MaxLeased > 0 }

// needsCredit reports whether the group delivers only on the coordinator's word.
func (g *group) needsCredit() bool { return g.isThrottled() && g.queue.settings.HasSiblings }

// allowance returns how many messages the throttle lets the partition deliver now.
func (g *group) allowance() int {
	switch {
	case !g.isThrottled():
		return unlimited
	case g.needsCredit():
		return g.credit
	default:
		return g.spare(g.queue.now, g.leased())
	}
}

// spare returns how many messages the group may deliver at a time, if it has some leased.
func (g *group) spare(now wire.Stamp, leased int) int {
	spare := unlimited
	if interval := g.config.Interval; interval > 0 {
		spare = int(min(time.Duration(now-g.savedSince(now))/interval, unlimited))
	}
	if g.config.MaxLeased > 0 {
		spare = min(spare, g.config.MaxLeased-leased)
	}
	return max(spare, 0)
}

// savedSince returns the time from which the rate has not been used.
func (g *group) savedSince(now wire.Stamp) wire.Stamp {
	return max(g.paidUntil, now.Add(-max(burst, g.config.Interval+timerSlack)))
}

// pay takes some deliveries out of the bucket.
func (g *group) pay(count int) {
	if g.config.Interval > 0 {
		g.paidUntil = g.savedSince(g.queue.now).Add(time.Duration(count) * g.config.Interval)
	}
}

// spend counts one delivery against the allowance.
func (g *group) spend() {
	if g.needsCredit() {
		g.credit--
	} else {
		g.pay(1)
	}
}

// throttleDeadline returns when the credit ends, or when an empty bucket has a token again.
func (g *group) throttleDeadline() wire.Stamp {
	deadline := Never
	if g.credit > 0 {
		deadline = g.creditEnd
	}
	if refill := g.paidUntil.Add(g.config.Interval); g.config.Interval > 0 && refill > g.queue.now {
		deadline = min(deadline, refill)
	}
	return deadline
}

func (g *group) expireCredit() {
	if g.creditEnd <= g.queue.now {
		g.giveUpCredit()
	}
}

func (g *group) giveUpCredit() {
	g.queue.Marks.ReachIf(g.credit > 0, mark.CreditGivenUp)
	g.unused += g.credit
	g.credit = 0
}

// giveUpIdleCredit gives up the credit if there is no message for it, since another partition may have one.
func (g *group) giveUpIdleCredit() {
	if g.credit == 0 {
		return
	}
	if available, _ := g.availableButForThrottle(); !available && len(g.gatherings) == 0 {
		g.giveUpCredit()
	}
}

// Credit is the command with which a partition takes a grant.
type Credit struct {
	Group  wire.GroupID
	Serial wire.GrantSerial
	Count  int
}

// Code implements [wire.Coder].
func (m *Credit) Code(c *wire.Codec) {
	wire.Uint(c, &m.Group)
	wire.Uint(c, &m.Serial)
	wire.Count(c, &m.Count)
}

func (q *Queue) takeCredit(cmd *Credit) {
	g := q.groupToChange(cmd.Group)
	if g == nil || cmd.Serial <= g.serial {
		return
	}
	g.serial = cmd.Serial
	g.credit = cmd.Count
	g.creditEnd = q.now.Add(creditLife)
	g.unused = 0
	g.giveUpIdleCredit()
}

// CreditReport returns what the coordinator must know of a group here, without what it wants. It reports false unless the group needs credit.
func (q *Queue) CreditReport(id wire.GroupID) (wire.CreditReport, bool) {
	g := q.group(id)
	if g == nil || !g.needsCredit() {
		return wire.CreditReport{}, false
	}
	report := wire.CreditReport{Group: id, Serial: g.serial, Unused: g.unused}
	if g.config.MaxLeased > 0 {
		report.Holding = g.leased() + g.credit
	}
	return report, true
}

// AwaitsCredit reports whether only a lack of credit may keep a group from being [Queue.Available].
func (q *Queue) AwaitsCredit(id wire.GroupID) bool {
	g := q.group(id)
	if g == nil || !g.needsCredit() || g.credit > 0 {
		return false
	}
	available, _ := g.availableButForThrottle()
	return available
}
