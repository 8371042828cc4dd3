package queuetest

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// A DeadLetter is a message with what its header says of its origin.
type DeadLetter struct {
	*Message
	Topic, Group string
	Partition    int
	Source       wire.TopicID // It is zero if a node at version 1 has made the dead letter.
}

// A Return is a dead letter that a redrive has sent back.
type Return struct {
	DeadLetter
	At   Moment
	To   wire.Shard
	Only wire.GroupID
}

// asDeadLetter reports false if a message is no dead letter.
func asDeadLetter(m *Message) (DeadLetter, bool) {
	var r wire.Record
	_ = wire.Decode(m.Record, &r) // A record that does not decode has no such header.
	i := slices.IndexFunc(r.Headers, func(h wire.Header) bool { return h.Name == originHeader })
	if i < 0 {
		return DeadLetter{}, false
	}
	parts := strings.Split(r.Headers[i].Value, "/")
	if len(parts) != 4 {
		return DeadLetter{}, false
	}
	partition, err := strconv.Atoi(parts[2])
	return DeadLetter{Message: m, Topic: parts[0], Group: parts[1], Partition: partition, Source: r.Source}, err == nil
}

// UntouchedDeadLetters returns the dead letters that the group has neither settled nor ever delivered.
func (g *Group) UntouchedDeadLetters() (letters []DeadLetter) {
	for m := range g.all() {
		if letter, ok := asDeadLetter(m.Message); ok && m.attempt == 0 && m.lease == 0 {
			letters = append(letters, letter)
		}
	}
	return letters
}

func (p *Partition) requeue(cmd *queue.Requeue) wire.Result {
	return p.onceInGroup(cmd.TryID(), decisionKey{request: cmd.Request}, cmd.Group, func(g *Group) wire.Result {
		if cause := p.outboxRefusal(); cause != 0 && cmd.NeedsOutbox(p.version) {
			return &wire.Failed{Cause: cause}
		}
		g.hasRedriven = g.hasRedriven || g.Config.Order == queue.Unordered && p.version > wire.Version1
		result := &wire.RedriveProgress{Next: cmd.Next, Until: cmd.Until, Earlier: cmd.Earlier}
		for _, back := range cmd.Returns {
			m := g.at(back.Offset)
			if m == nil || m.state == leased || g.Config.Order != queue.Unordered {
				continue
			}
			result.Count++
			if back.IsDiscard() {
				g.finish(m)
				continue
			}
			p.checkRedriven(m.Message, back.Entry)
			g.finish(m)
			p.send(queue.Route{To: back.Entry.To}, queue.OutboxEntry{Record: back.Entry.Record})
		}
		return result
	})
}

// checkRedriven requires that a dead letter goes back as the message that it was made of, for one group.
func (p *Partition) checkRedriven(dead *Message, back wire.OutboxEntry) {
	want := withoutDeadLetterParts(dead.Record)
	want.Only = back.Record.Head().Only
	if want.Only == 0 || !bytes.Equal(back.Record, want.Append(nil)) {
		p.failf("the dead letter %s at offset %d goes back as %s", quote(dead.Record), dead.Offset, quote(back.Record))
	}
	letter, ok := asDeadLetter(dead)
	if ok && p.model.cfg.Redriven != nil {
		p.model.cfg.Redriven(Return{DeadLetter: letter, At: p.model.moment, To: back.To, Only: want.Only})
	}
}
