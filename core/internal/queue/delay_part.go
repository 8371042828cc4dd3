package queue

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"sort"

	"github.com/detq/detq/internal/wire"
)

// A delayRun is consecutive messages that wait for one time. Only messages without a key form runs of more than one.
type delayRun struct {
	offset wire.Offset
	count  int
	key    KeyHash
	due    wire.Stamp // When its own delay ends. If it has none, that is when it was stored.
	hold   hold       // Zero unless an earlier message of its key is delayed for longer.
}

// A hold is the longest delay among the earlier messages of a key.
type hold struct {
	until wire.Stamp
	by    wire.Offset // The message that has the delay.
}

func (r delayRun) end() wire.Offset { return r.offset + wire.Offset(r.count) }

// A view says what makes a message of the delay table wait.
type view uint8

const (
	byOwnDelay view = iota // Only its own delay does. That is the view of an unordered group.
	byKeyDelay             // So does a hold. That is the view of a group that is ordered by key.
	views
)

// A place is where a message stands in the order in which delays end. In the view byKeyDelay,
// the messages of one key have their places in the order of their offsets.
type place struct {
	due    wire.Stamp
	cause  wire.Offset // The message whose delay that is: the one that holds this one, or else itself.
	offset wire.Offset
}

// placeAfter returns a place behind all that are due at a time, and ahead of all others.
func placeAfter(now wire.Stamp) place { return place{due: now + 1} }

func (p place) compare(o place) int {
	if p.due != o.due {
		return cmp.Compare(p.due, o.due)
	}
	return cmp.Or(cmp.Compare(p.cause, o.cause), cmp.Compare(p.offset, o.offset))
}

func (p place) before(o place) bool { return p.compare(o) < 0 }

// place returns the place of the run's first message.
func (r delayRun) place(v view) place {
	if v == byKeyDelay && r.hold.by != 0 {
		return place{r.hold.until, r.hold.by, r.offset}
	}
	return place{r.due, r.offset, r.offset}
}

// lastPlace returns the place of the run's last message.
func (r delayRun) lastPlace(v view) place { return r.within(r.end()-1, r.end()).place(v) }

// within returns the part of the run that is between two offsets. Its count is zero if there is none.
func (r delayRun) within(from, until wire.Offset) delayRun {
	end := min(r.end(), until)
	r.offset = max(r.offset, from)
	r.count = int(max(end, r.offset) - r.offset)
	return r
}

// fromPlace returns the part of the run that is at or after a place.
func (r delayRun) fromPlace(v view, from place) delayRun {
	switch {
	case r.lastPlace(v).before(from):
		r.count = 0
	case r.place(v).before(from):
		r = r.within(from.offset, r.end())
	}
	return r
}

// A delayPart is some runs of a [delayTable], in order of offset. They are kept as rows of bytes,
// so that a part which is sealed is also its own encoding, and has no pointers for the garbage collector.
//
// Invariants: a part has at least one run, and at most maxPartRuns. The bytes of a sealed part never change.
// Of an open one, holds and all rows but the last never change.
type delayPart struct {
	first wire.Offset
	// Each row has a run's due time in 8 bytes, its key in 8, its distance from first in 4, its count in 2,
	// and in 2 the number of its hold, counted from 1. Each hold has its time and its message in 8 bytes each.
	rows, holds []byte
	// orders has the numbers of the rows, in 2 bytes each, sorted by place in each view.
	// While the part has no hold, the two orders are the same, and only the first is kept.
	orders [views][]byte
	sealed []byte // The part's encoding, which all of the above are slices of. It is nil while the part is open.

	// The remaining fields follow from those above.

	next        wire.Offset // The offset after the last run.
	messages    int
	lowestCause wire.Offset // The lowest of any place.
	number      partNumber
	counted     [views]waitingCount
}

// A waitingCount remembers how many messages of a part wait at a time, since the stats of every group ask that.
type waitingCount struct {
	at    wire.Stamp
	count int
}

const (
	maxPartRuns = 1 << 12

	rowBytes        = 24
	holdBytes       = 16
	rowNumberBytes  = 2
	partHeaderBytes = 12 // A sealed part begins with first, and with the numbers of its rows and its holds.
)

var littleEndian = binary.LittleEndian

func (p *delayPart) runs() int { return len(p.rows) / rowBytes }

func (p *delayPart) keyOf(row int) KeyHash {
	return KeyHash(littleEndian.Uint64(p.rows[row*rowBytes+8:]))
}

// run returns the run in a row.
func (p *delayPart) run(row int) delayRun {
	fields := p.rows[row*rowBytes : (row+1)*rowBytes]
	run := delayRun{
		due:    wire.Stamp(littleEndian.Uint64(fields)),
		key:    KeyHash(littleEndian.Uint64(fields[8:])),
		offset: p.first + wire.Offset(littleEndian.Uint32(fields[16:])),
		count:  int(littleEndian.Uint16(fields[20:])),
	}
	if number := int(littleEndian.Uint16(fields[22:])); number != 0 {
		held := p.holds[(number-1)*holdBytes:]
		run.hold = hold{wire.Stamp(littleEndian.Uint64(held)), wire.Offset(littleEndian.Uint64(held[8:]))}
	}
	return run
}

// rowFrom returns the first row whose run ends after an offset, or the number of rows.
func (p *delayPart) rowFrom(offset wire.Offset) int {
	if offset <= p.first {
		return 0
	}
	return sort.Search(p.runs(), func(row int) bool { return p.run(row).end() > offset })
}

// ranked returns the run that has a rank in the order of places, counted from 0.
func (p *delayPart) ranked(v view, rank int) delayRun {
	if len(p.holds) == 0 {
		v = byOwnDelay
	}
	return p.run(int(littleEndian.Uint16(p.orders[v][rank*rowNumberBytes:])))
}

// rankFrom returns the rank of the first run that has a message at or after a place, or the number of runs.
func (p *delayPart) rankFrom(v view, from place) int {
	return p.rankAmong(p.runs(), v, from)
}

// rankAmong is rankFrom among the first runs in the order.
func (p *delayPart) rankAmong(runs int, v view, from place) int {
	isAtOrAfter := func(rank int) bool { return !p.ranked(v, rank).lastPlace(v).before(from) }
	switch { // Most parts lie wholly on one side.
	case runs == 0 || isAtOrAfter(0):
		return 0
	case !isAtOrAfter(runs - 1):
		return runs
	default:
		return sort.Search(runs, isAtOrAfter)
	}
}

// waitingAt counts the messages that are not due at a time.
func (p *delayPart) waitingAt(v view, now wire.Stamp) int {
	rank := p.rankFrom(v, placeAfter(now))
	switch {
	case p.messages == p.runs() || rank == p.runs():
		return p.runs() - rank
	case rank == 0:
		return p.messages
	case p.counted[v].at != now:
		p.counted[v] = waitingCount{at: now}
		for ; rank < p.runs(); rank++ {
			p.counted[v].count += p.ranked(v, rank).count
		}
	}
	return p.counted[v].count
}

// extend adds a run's messages to the last run if both have no key and the same time, and reports whether it did.
func (p *delayPart) extend(run delayRun) bool {
	row := p.runs() - 1
	last := p.run(row)
	alike := last.key == noKey && run.key == noKey && last.due == run.due
	if !alike || last.end() != run.offset || last.count+run.count > math.MaxUint16 {
		return false
	}
	littleEndian.PutUint16(p.rows[row*rowBytes+20:], uint16(last.count+run.count))
	p.countIn(run)
	return true
}

// reaches reports whether a row of the part could say where a run is.
func (p *delayPart) reaches(run delayRun) bool { return run.offset-p.first <= math.MaxUint32 }

// add gives a run a row of its own, after all others. The part must be open.
func (p *delayPart) add(run delayRun) {
	row := p.runs()
	if run.hold.by != 0 && len(p.holds) == 0 {
		p.orders[byKeyDelay] = slices.Clone(p.orders[byOwnDelay])
	}
	holdNumber := 0
	if run.hold.by != 0 {
		p.holds = littleEndian.AppendUint64(p.holds, uint64(run.hold.until))
		p.holds = littleEndian.AppendUint64(p.holds, uint64(run.hold.by))
		holdNumber = len(p.holds) / holdBytes
	}
	p.rows = littleEndian.AppendUint64(p.rows, uint64(run.due))
	p.rows = littleEndian.AppendUint64(p.rows, uint64(run.key))
	p.rows = littleEndian.AppendUint32(p.rows, uint32(run.offset-p.first))
	p.rows = littleEndian.AppendUint16(p.rows, uint16(run.count))
	p.rows = littleEndian.AppendUint16(p.rows, uint16(holdNumber))
	for v := range views {
		if v == byOwnDelay || len(p.holds) > 0 {
			rank := p.rankAmong(row, v, run.place(v))
			p.orders[v] = slices.Insert(p.orders[v], rank*rowNumberBytes, byte(row), byte(row>>8))
		}
	}
	p.countIn(run)
}

func (p *delayPart) countIn(run delayRun) {
	cause := run.place(byKeyDelay).cause
	if p.messages == 0 || cause < p.lowestCause {
		p.lowestCause = cause
	}
	p.next = run.end()
	p.messages += run.count
	p.counted = [views]waitingCount{}
}

// bytes returns the size of the part's encoding.
func (p *delayPart) bytes() int {
	return partHeaderBytes + len(p.rows) + len(p.holds) + len(p.orders[byOwnDelay]) + len(p.orders[byKeyDelay])
}

// seal moves the part into one run of bytes, which never changes again.
func (p *delayPart) seal() {
	header := littleEndian.AppendUint64(nil, uint64(p.first))
	header = littleEndian.AppendUint16(header, uint16(p.runs()))
	header = littleEndian.AppendUint16(header, uint16(len(p.holds)/holdBytes))
	p.slice(slices.Concat(header, p.rows, p.holds, p.orders[byOwnDelay], p.orders[byKeyDelay]))
}

// slice makes the part a view of an encoding. It reports false if the size of that does not fit its header.
func (p *delayPart) slice(sealed []byte) bool {
	if len(sealed) < partHeaderBytes {
		return false
	}
	runs := int(littleEndian.Uint16(sealed[8:]))
	holds := int(littleEndian.Uint16(sealed[10:]))
	sizes := [...]int{runs * rowBytes, holds * holdBytes, runs * rowNumberBytes, min(holds, 1) * runs * rowNumberBytes}
	rest := sealed[partHeaderBytes:]
	for i, field := range [...]*[]byte{&p.rows, &p.holds, &p.orders[byOwnDelay], &p.orders[byKeyDelay]} {
		if sizes[i] > len(rest) {
			return false
		}
		*field = rest[:sizes[i]:sizes[i]]
		rest = rest[sizes[i]:]
	}
	p.first = wire.Offset(littleEndian.Uint64(sealed))
	p.sealed = sealed
	return len(rest) == 0 && 0 < runs && runs <= maxPartRuns
}

// decodeDelayPart returns the part with an encoding, which it keeps. It returns nil if that is malformed.
func decodeDelayPart(sealed []byte) *delayPart {
	p := &delayPart{}
	if !p.slice(sealed) {
		return nil
	}
	for _, order := range p.orders {
		for number := range slices.Chunk(order, rowNumberBytes) {
			if int(littleEndian.Uint16(number)) >= p.runs() {
				return nil
			}
		}
	}
	for row := range p.runs() {
		if holdNumber := int(littleEndian.Uint16(p.rows[row*rowBytes+22:])); holdNumber*holdBytes > len(p.holds) {
			return nil
		}
		run := p.run(row)
		if !run.isValidAfter(p.next) {
			return nil
		}
		p.countIn(run)
	}
	return p
}

// isValidAfter reports whether a decoded run could follow runs that end at an offset.
func (r delayRun) isValidAfter(end wire.Offset) bool {
	validCount := r.count == 1 || r.key == noKey && r.hold.by == 0 && r.count > 1 && r.count <= math.MaxUint16
	return validCount && r.offset >= end && r.end() > r.offset && r.hold.by < r.offset
}
