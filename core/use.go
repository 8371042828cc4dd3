package core

import (
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// This file says for how long a group that can expire has had no consumer. Every doubt makes that time shorter.

const (
	// useShare says how much of its expire-after a group may be used without a trace in the log: an eighth.
	useShare = 8
	// pollGap is longer than a partition goes without a survey while a fetch waits at some front end.
	pollGap = 1250 * time.Millisecond
	// graceAfterElection is how long a new leader gives consumers to come back, unless the group's expire-after is shorter.
	// They could not fetch while there was no leader.
	graceAfterElection = time.Minute
)

// noteUse takes the news that a consumer has asked for a group's messages.
func (l *leader) noteUse(d *dispatcher) {
	lastUsed, expireAfter := l.queue.Use(d.group)
	if expireAfter == 0 {
		return
	}
	d.usedAt, _ = l.now()
	if d.usedAt > max(lastUsed, d.loggedUseAt).Add(expireAfter/useShare) {
		d.loggedUseAt = d.usedAt
		l.commands = append(l.commands, &queue.NoteUse{Group: d.group})
		l.broker.busy.Add(l)
	}
}

// idleFor returns a time for which a group has surely had no consumer here. It is zero if the group cannot expire.
func (l *leader) idleFor(group wire.GroupID, stats *wire.GroupStats, now wire.Stamp) time.Duration {
	lastUsed, expireAfter := l.queue.Use(group)
	if expireAfter == 0 || stats.Leased > 0 || l.since == 0 {
		return 0
	}
	beforeElection := min(lastUsed.Add(expireAfter/useShare), l.since)
	if now < l.since.Add(min(expireAfter, graceAfterElection)) {
		beforeElection = l.since
	}
	usedAt := max(lastUsed, beforeElection, l.dispatcher(group).usedAt)
	return max(time.Duration(now-usedAt)-pollGap, 0)
}
