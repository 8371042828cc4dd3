package queue

import (
	"time"

	"github.com/detq/detq/internal/wire"
)

// A MessageMeta is what a lease assignment needs to know about a message. The leader reads it
// from the store and puts it into the log, so that applying an entry never reads the disk.
type MessageMeta struct {
	Offset  wire.Offset
	Key     KeyHash
	Cost    int        // What the message takes of a reply's budget. See [ReplyCost].
	Due     wire.Stamp // When its delay ends, or zero if it has none.
	Expires wire.Stamp // When its TTL ends, or zero if it has none.
	Foreign bool       // The message is meant for another group only, or the filter does not match it.
}

// ReplyCost returns what a record takes of a reply's budget. The constant stands for
// the fields around the record, and keeps a reply of empty messages bounded too.
func ReplyCost(r wire.RawRecord) int { return len(r) + 32 }

// MessageMetas returns the metadata of messages, for a lease assignment in a group. It returns nil if there is no such group.
func (q *Queue) MessageMetas(id wire.GroupID, messages []wire.StoredRecord) []MessageMeta {
	g := q.group(id)
	if g == nil {
		return nil
	}
	metas := make([]MessageMeta, len(messages))
	for i, m := range messages {
		if m.Record == nil { // The store lacks it, which only an unclean recovery can cause. The group can only drop it.
			key, _ := g.laneOf(m.Offset).readyNew.Get(m.Offset)
			metas[i] = MessageMeta{Offset: m.Offset, Key: key, Foreign: true}
			continue
		}
		head := m.Record.HeadAt(m.Stamp)
		isFilteredOut := !g.matches(head.Subject)
		if isFilteredOut && m.Offset >= g.laneOf(m.Offset).cursor {
			metas[i] = bareMeta(m.Offset)
			continue
		}
		meta := MessageMeta{
			Offset:  m.Offset,
			Key:     g.config.Order.keyHash(head.Key),
			Cost:    ReplyCost(m.Record),
			Foreign: isFilteredOut || head.Only != 0 && head.Only != id,
		}
		if head.Delay > 0 {
			meta.Due = m.Stamp.Add(head.Delay)
		}
		if expires := q.messageExpiry(m.Stamp, head.TTL); expires != Never {
			meta.Expires = expires
		}
		metas[i] = meta
	}
	return metas
}

// bareMeta returns the metadata of a message that the cursor only has to pass over. Any number of those in a row take a few bytes of the log.
func bareMeta(offset wire.Offset) MessageMeta { return MessageMeta{Offset: offset, Foreign: true} }

// messageExpiry returns when a message's own TTL or its topic's ends, whichever is first.
func (q *Queue) messageExpiry(stored wire.Stamp, ownTTL time.Duration) wire.Stamp {
	if ownTTL > 0 {
		return min(q.downtime.after(stored, ownTTL), q.topicExpiry(stored))
	}
	return q.topicExpiry(stored)
}

// Plain reports whether the message could be delivered at a time, if its key allows that.
func (m *MessageMeta) Plain(now wire.Stamp) bool {
	return !m.Foreign && !m.expired(now) && m.Due <= now
}

func (m *MessageMeta) expired(now wire.Stamp) bool { return m.Expires != 0 && m.Expires <= now }
