package core

import (
	"slices"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// coordinatorPartition is the partition that shares out the rate and the max-leased of its topic's groups.
const coordinatorPartition wire.Partition = 0

// A coordinator is what that partition's leader keeps for one group. A new leader can do without it, since partitions that wait repeat their reports.
type coordinator struct {
	// line has the latest report of each partition that wants credit, or has news. Those that have waited longest come first.
	line      []placeInLine
	allotting bool // An Allot is on its way through the log.
	checkAt   monotonic.Instant
}

type placeInLine struct {
	wire.CreditReport
	isAnswered bool
}

// share returns what the coordinator's queue knows of a partition.
func (l *leader) share(group wire.GroupID, p wire.Partition) queue.Share {
	if shares := l.queue.Shares(group); int(p) < len(shares) {
		return shares[p]
	}
	return queue.Share{}
}

func (l *leader) sendGrant(group wire.GroupID, to wire.Partition, withheld bool) {
	share := l.share(group, to)
	l.tellSibling(to, &wire.CreditGrant{Group: group, Serial: share.Serial, Count: share.Count, Withheld: withheld})
}

// takeCreditReport takes a partition's report.
func (l *leader) takeCreditReport(report *wire.CreditReport) {
	if _, needsCredit := l.queue.CreditReport(report.Group); !needsCredit || report.Partition >= api.MaxPartitions {
		return
	}
	if report.Serial < l.share(report.Group, report.Partition).Serial {
		l.sendGrant(report.Group, report.Partition, false)
		return
	}
	c := &l.dispatcher(report.Group).coordinator
	if i := slices.IndexFunc(c.line, func(other placeInLine) bool { return other.Partition == report.Partition }); i >= 0 {
		c.line[i] = placeInLine{CreditReport: *report}
	} else {
		c.line = append(c.line, placeInLine{CreditReport: *report})
	}
}

// coordinate logs the news, and grants what there is to grant. It reports whether some partition still waits.
func (l *leader) coordinate(d *dispatcher, now wire.Stamp) (anyWaits bool) {
	c := &d.coordinator
	if len(c.line) == 0 || c.allotting {
		return false
	}
	_, needsCredit := l.queue.CreditReport(d.group)
	anyNews := false
	c.line = slices.DeleteFunc(c.line, func(place placeInLine) bool {
		share := l.share(d.group, place.Partition)
		isNews := share.IsNews(place.CreditReport)
		anyNews = anyNews || isNews
		return !needsCredit || place.Serial < share.Serial || place.Want == 0 && !isNews
	})
	if len(c.line) == 0 {
		return false
	}
	if anyNews || l.queue.SpareCredit(d.group, now) > 0 {
		cmd := &queue.Allot{Group: d.group}
		for _, place := range c.line {
			cmd.Reports = append(cmd.Reports, place.CreditReport)
		}
		l.commands = append(l.commands, cmd)
		c.allotting = true
		return false
	}
	l.withholdCredit(d)
	return true
}

// finishAllot sends the grants that an applied Allot has made.
func (l *leader) finishAllot(allotted queue.Allotted) {
	d, found := l.dispatchers.Get(allotted.Group)
	if !found {
		return
	}
	d.coordinator.allotting = false
	for _, p := range allotted.Granted {
		l.sendGrant(d.group, p, false)
	}
	if l.queue.SpareCredit(d.group, l.queue.Now()) == 0 {
		l.withholdCredit(d)
	}
}

// withholdCredit tells the partitions in line that they must wait. Now and then it also asks
// the partitions that seem to have messages leased for a report, since their last one may have been lost.
func (l *leader) withholdCredit(d *dispatcher) {
	c := &d.coordinator
	anyWaits := false
	for i := range c.line {
		place := &c.line[i]
		waits := place.Want > 0 && place.Serial == l.share(d.group, place.Partition).Serial
		if waits && !place.isAnswered {
			place.isAnswered = true
			l.sendGrant(d.group, place.Partition, true)
		}
		anyWaits = anyWaits || waits
	}
	now := l.broker.env.Now
	group := l.topic.GroupByID(d.group)
	if !anyWaits || now < c.checkAt || group == nil || group.Settings.MaxLeased == 0 {
		return
	}
	c.checkAt = now.Add(2 * creditResend)
	for p, share := range l.queue.Shares(d.group) {
		if share.Holding > 0 {
			l.sendGrant(d.group, wire.Partition(p), false)
		}
	}
}
