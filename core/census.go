package core

import (
	"time"

	"github.com/detq/detq/internal/allowance"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// This file counts the messages that match a group's filter, for its depth. See [queue.Census].

// Bounds on the censuses that a report of the node's figures takes. Past them, depths are estimates until a later report.
const (
	maxCensusesPerReport = 64
	censusTime           = 500 * time.Millisecond
)

// takeCensus reads what a group's census lacks, and then calls done. It gives up at some time, or if a segment is damaged.
func (l *leader) takeCensus(group wire.GroupID, until monotonic.Instant, done func()) {
	if !l.queue.HasFilter(group) {
		done()
		return
	}
	census := &l.dispatcher(group).census
	runs := l.queue.Uncounted(group, census)
	if len(runs) == 0 || l.broker.env.Now >= until {
		done()
		return
	}
	l.readBodies(runs, l.broker.cfg.Limits.ReplyBytes, func(messages []wire.StoredRecord, _ error) {
		counted := l.queue.Count(group, census, messages)
		if !counted || len(messages) == 0 {
			done()
			return
		}
		l.takeCensus(group, until, done)
	})
}

// refreshCensus begins to bring a group's census up to date for a report. If that takes the disk, the next report has the result.
func (l *leader) refreshCensus(group wire.GroupID) {
	b := l.broker
	if !l.queue.HasFilter(group) || b.reports.censuses >= maxCensusesPerReport {
		return
	}
	d := l.dispatcher(group)
	if d.isCounting || len(l.queue.Uncounted(group, &d.census)) == 0 {
		return
	}
	b.reports.censuses++
	d.isCounting = true
	l.awaitReadMemory(1, func(claim *allowance.Claim) {
		l.takeCensus(group, b.env.Now.Add(censusTime), func() {
			claim.Release()
			d.isCounting = false
		})
	})
}

// applyCensus takes the messages that a group's filter does not match out of its stats.
func (l *leader) applyCensus(group wire.GroupID, stats *wire.GroupStats, now wire.Stamp) {
	if l.queue.HasFilter(group) {
		l.queue.ApplyCensus(group, &l.dispatcher(group).census, stats, now)
	}
}
