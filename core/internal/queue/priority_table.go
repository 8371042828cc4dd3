package queue

import (
	"math/bits"

	"github.com/tidwall/btree"

	"github.com/detq/detq/internal/wire"
)

// A priorityTable has the priority of each message. Most topics have only priority 0, and their table is empty.
//
// A message takes less than a byte. So that a long retention does not add up even so, a large table
// forgets the messages that every group has settled. They count as priority 0 from then on. See [laneTurns] for a group that goes back to them.
//
// Invariants: no word is zero, used has a bit for each priority that a word has, and it is zero if there is no word.
type priorityTable struct {
	words          btree.Map[wire.Offset, priorityWord] // By the offset of each word's first message.
	used           uint16
	forgottenUntil wire.Offset
}

// A priorityWord has the priorities of 64 messages. Item i has bit i of each.
type priorityWord [4]uint64

// having returns a bit for each message of the word that has a priority.
func (w priorityWord) having(priority wire.Priority) uint64 {
	mask := ^uint64(0)
	for i, plane := range w {
		if priority>>i&1 == 0 {
			plane = ^plane
		}
		mask &= plane
	}
	return mask
}

func wordOf(offset wire.Offset) wire.Offset { return offset - offset%wordBits }

// maskIn returns a bit for each offset of a word that is from one offset up to another.
func maskIn(word, from, until wire.Offset) uint64 {
	mask := ^uint64(0) << (max(from, word) - word)
	if until < word+wordBits {
		mask &= 1<<(max(until, word)-word) - 1
	}
	return mask
}

func (t *priorityTable) set(offset wire.Offset, priority wire.Priority) {
	word, _ := t.words.Get(wordOf(offset))
	for i := range word {
		word[i] |= uint64(priority>>i&1) << (offset % wordBits)
	}
	t.words.Set(wordOf(offset), word)
	t.used |= 1 << priority
}

func (t *priorityTable) of(offset wire.Offset) (priority wire.Priority) {
	word, _ := t.words.Get(wordOf(offset))
	for i, plane := range word {
		priority |= wire.Priority(plane>>(offset%wordBits)&1) << i
	}
	return priority
}

// count counts the messages between two offsets that have a priority.
func (t *priorityTable) count(priority wire.Priority, from, until wire.Offset) (count uint64) {
	aboveZero := 0
	t.words.Ascend(wordOf(from), func(at wire.Offset, word priorityWord) bool {
		mask := maskIn(at, from, until)
		count += uint64(bits.OnesCount64(word.having(priority) & mask))
		aboveZero += bits.OnesCount64(^word.having(0) & mask)
		return at+wordBits < until
	})
	if priority == 0 {
		return uint64(until-from) - uint64(aboveZero)
	}
	return count
}

// find returns the first offset between two whose message has a priority if wanted is set, or has any other if not. If there is none, it returns until.
func (t *priorityTable) find(priority wire.Priority, wanted bool, from, until wire.Offset) wire.Offset {
	matchesMissingWords := (priority == 0) == wanted
	found := false
	t.words.Ascend(wordOf(from), func(at wire.Offset, word priorityWord) bool {
		if at >= until || at > from && matchesMissingWords {
			return false
		}
		matches := word.having(priority)
		if !wanted {
			matches = ^matches
		}
		matches &= maskIn(at, from, until)
		found = matches != 0
		from = at + wire.Offset(bits.TrailingZeros64(matches))
		return !found
	})
	if found || matchesMissingWords {
		return min(from, until)
	}
	return until
}

// dropBefore gives the messages before an offset priority 0.
func (t *priorityTable) dropBefore(offset wire.Offset) {
	for at, word, found := t.words.Min(); found && at < offset; at, word, found = t.words.Min() {
		for i := range word {
			word[i] &= maskIn(at, offset, at+wordBits)
		}
		if word != (priorityWord{}) {
			t.words.Set(at, word)
			return
		}
		t.words.PopMin()
	}
	if t.words.Len() == 0 {
		*t = priorityTable{forgottenUntil: t.forgottenUntil}
	}
}

// cloneForEncoding returns a copy that takes little memory until the original changes.
func (t *priorityTable) cloneForEncoding() *priorityTable {
	if t.used == 0 {
		return &priorityTable{forgottenUntil: t.forgottenUntil}
	}
	return &priorityTable{words: *t.words.Copy(), used: t.used, forgottenUntil: t.forgottenUntil}
}

// Code implements [wire.Coder].
func (t *priorityTable) Code(c *wire.Codec) {
	wire.Uint(c, &t.used)
	wire.Uint(c, &t.forgottenUntil)
	codeWord := func(c *wire.Codec, word *priorityWord) {
		for i := range word {
			wire.Uint(c, &word[i])
		}
	}
	codeMap(c, &t.words, codeWord, func(at wire.Offset, word priorityWord) {
		known := word.having(0)
		for priority := range t.inUse {
			known |= word.having(priority)
		}
		if at != wordOf(at) || known != ^uint64(0) {
			c.Fail("the priorities from offset %d on are malformed", at)
		}
		t.words.Set(at, word)
	})
}

// inUse yields the priorities above 0 that the table may have, highest first.
func (t *priorityTable) inUse(yield func(wire.Priority) bool) {
	for priority := wire.MaxPriority; priority > 0; priority-- {
		if t.used>>priority&1 == 1 && !yield(priority) {
			return
		}
	}
}
