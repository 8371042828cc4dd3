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
	Foreign bool       // The message is meant for one group only, and not for this one.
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
			key, _ := g.readyNew.Get(m.Offset)
			metas[i] = MessageMeta{Offset: m.Offset, Key: key, Foreign: true}
			continue
		}
		head := m.Record.HeadAt(m.Stamp)
		meta := MessageMeta{
			Offset:  m.Offset,
			Key:     g.config.Order.keyHash(head.Key),
			Cost:    ReplyCost(m.Record),
			Foreign: head.Only != 0 && head.Only != id,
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

// The flags of a message's encoded metadata. The bits are part of the format.
const (
	flagOtherGroup uint8 = 1 << iota
	flagKeyChanged
	flagDueChanged
	flagExpiresChanged
)

// codeMessageMetas encodes each message's metadata by how it differs from the one before, which is mostly in its cost alone.
func codeMessageMetas(c *wire.Codec, metas *[]MessageMeta) {
	var last MessageMeta
	wire.List(c, metas, func(c *wire.Codec, meta *MessageMeta) {
		next := *meta
		gap := next.Offset - last.Offset
		flags := next.flagsAfter(&last)
		wire.Uint(c, &gap)
		wire.Uint(c, &flags)
		wire.Count(c, &next.Cost)
		if c.Reading() {
			next.Offset = last.Offset + gap
			next.Key = last.Key
			next.Due = last.Due
			next.Expires = last.Expires
			next.Foreign = flags&flagOtherGroup != 0
		}
		if flags&flagKeyChanged != 0 {
			wire.Fixed(c, &next.Key)
		}
		if flags&flagDueChanged != 0 {
			wire.Int(c, &next.Due)
		}
		if flags&flagExpiresChanged != 0 {
			wire.Int(c, &next.Expires)
		}
		last = next
		if c.Reading() {
			*meta = next
		}
	})
}

// flagsAfter returns the flags with which the metadata is encoded when it follows another message's.
func (m *MessageMeta) flagsAfter(last *MessageMeta) (flags uint8) {
	if m.Foreign {
		flags |= flagOtherGroup
	}
	if m.Key != last.Key {
		flags |= flagKeyChanged
	}
	if m.Due != last.Due {
		flags |= flagDueChanged
	}
	if m.Expires != last.Expires {
		flags |= flagExpiresChanged
	}
	return flags
}
