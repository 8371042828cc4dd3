package queue

import (
	"slices"

	"github.com/detq/detq/internal/wire"
)

// The flags of a message's encoded metadata. The bits are part of the format.
const (
	flagOtherGroup uint8 = 1 << iota
	flagKeyChanged
	flagDueChanged
	flagExpiresChanged
)

// codeMessageMetas encodes each message's metadata by how it differs from the one before, which is mostly in its cost alone.
func codeMessageMetas(c *wire.Codec, metas *[]MessageMeta) {
	if !c.Since(wire.Version2) {
		codeEachMeta(c, metas)
		return
	}
	var described []MessageMeta
	var bare []wire.Run
	if !c.Reading() {
		described, bare = splitBare(*metas)
	}
	codeEachMeta(c, &described)
	wire.Structs(c, &bare)
	if c.Reading() {
		*metas = mergeBare(c, described, bare)
	}
}

// maxBareMetas bounds the bare metadata in a lease assignment, which takes far more memory than it does of the log. No round reads so many messages.
const maxBareMetas = 1 << 18

func (m *MessageMeta) isBare() bool { return m.Foreign && *m == bareMeta(m.Offset) }

func splitBare(metas []MessageMeta) (described []MessageMeta, bare []wire.Run) {
	first := slices.IndexFunc(metas, func(m MessageMeta) bool { return m.isBare() })
	if first < 0 {
		return metas, nil
	}
	for i := range metas {
		if metas[i].isBare() {
			bare = wire.AppendRun(bare, wire.Delivery{Offset: metas[i].Offset}, 1)
		} else {
			described = append(described, metas[i])
		}
	}
	return described, bare
}

func mergeBare(c *wire.Codec, described []MessageMeta, bare []wire.Run) []MessageMeta {
	count := (&wire.Leased{Runs: bare}).Count()
	if count > maxBareMetas {
		c.Fail("a lease assignment passes over %d messages, and none passes over more than %d", count, maxBareMetas)
	}
	if count == 0 || c.Err() != nil {
		return described
	}
	metas := make([]MessageMeta, 0, len(described)+count)
	for _, run := range bare {
		for len(described) > 0 && described[0].Offset < run.Offset {
			metas = append(metas, described[0])
			described = described[1:]
		}
		for i := range run.Count {
			metas = append(metas, bareMeta(run.Offset+wire.Offset(i)))
		}
	}
	return append(metas, described...)
}

func codeEachMeta(c *wire.Codec, metas *[]MessageMeta) {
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
