package queue

import (
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// This file has the coordinator's side of a [throttle].

// Allot is the command with which the coordinator takes in reports, and grants credit to those that want some, in their order.
type Allot struct {
	Group   wire.GroupID
	Reports []wire.CreditReport
}

// Code implements [wire.Coder].
func (m *Allot) Code(c *wire.Codec) {
	wire.Uint(c, &m.Group)
	wire.Structs(c, &m.Reports)
}

// Allotted is the effect of an [Allot]. It names the partitions that have a new grant.
type Allotted struct {
	Group   wire.GroupID
	Granted []wire.Partition
}

func (q *Queue) allot(cmd *Allot) Allotted {
	allotted := Allotted{Group: cmd.Group}
	g := q.groupToChange(cmd.Group)
	if g == nil || !g.needsCredit() {
		return allotted
	}
	var wanting []wire.CreditReport
	for _, report := range cmd.Reports {
		isCurrent := g.takeReport(report)
		if isCurrent && report.Want > 0 {
			wanting = append(wanting, report)
		}
	}
	spare := g.spareCredit(q.now)
	for i, report := range wanting {
		share := &g.shares[report.Partition]
		count := min(report.Want, max(spare/(len(wanting)-i), 1), spare)
		if count == 0 || share.Serial != report.Serial {
			continue
		}
		*share = Share{Serial: share.Serial + 1, Count: count, Holding: min(share.Holding+count, unlimited)}
		spare -= count
		g.pay(count)
		allotted.Granted = append(allotted.Granted, report.Partition)
	}
	q.Marks.ReachIf(len(allotted.Granted) < len(wanting), mark.CreditWithheld)
	return allotted
}

// takeReport brings a partition's share up to date. It reports false if the partition had not yet taken the last grant.
func (g *group) takeReport(report wire.CreditReport) bool {
	if report.Partition >= api.MaxPartitions {
		return false
	}
	for len(g.shares) <= int(report.Partition) {
		g.shares = append(g.shares, Share{})
	}
	share := &g.shares[report.Partition]
	if report.Serial < share.Serial {
		return false
	}
	if report.Serial > share.Serial { // The coordinator comes from a backup or an unclean recovery, and has forgotten that grant.
		*share = Share{Serial: report.Serial}
	}
	share.Holding = report.Holding
	if report.Unused > 0 && !share.Refunded {
		share.Refunded = true
		g.paidUntil = g.paidUntil.Add(-time.Duration(min(report.Unused, share.Count)) * g.config.Interval)
	}
	return true
}

func (g *group) spareCredit(now wire.Stamp) int {
	holding := 0
	for _, share := range g.shares {
		holding += share.Holding
	}
	return g.spare(now, holding)
}

// SpareCredit returns how much credit an [Allot] could grant at a time.
func (q *Queue) SpareCredit(id wire.GroupID, now wire.Stamp) int {
	if g := q.group(id); g != nil && g.needsCredit() {
		return g.spareCredit(now)
	}
	return 0
}

// Shares returns what the coordinator knows of a group's partitions. Those past the end have had no grant. The result is valid until the next [Queue.Step].
func (q *Queue) Shares(id wire.GroupID) []Share {
	if g := q.group(id); g != nil {
		return g.shares
	}
	return nil
}

// IsNews reports whether a report would change a share.
func (s Share) IsNews(report wire.CreditReport) bool {
	isCurrent := report.Serial == s.Serial
	return report.Serial > s.Serial || isCurrent && (report.Holding != s.Holding || report.Unused > 0 && !s.Refunded)
}
