package wire

import "iter"

// A Batch is records that were stored together, at consecutive offsets.
//
// From [Version2] on, a batch may have offsets and no records. It then stands for a gap: messages that have been dropped from between others.
type Batch struct {
	First   Offset
	Stamp   Stamp
	Count   int
	Records Records
}

// Code implements [Coder].
func (b *Batch) Code(c *Codec) {
	Uint(c, &b.First)
	Int(c, &b.Stamp)
	Count(c, &b.Count)
	Bytes(c, (*[]byte)(&b.Records))
	if c.reading && !b.IsGap() {
		checkRecords(c, b.Count, b.Records)
	}
}

// Check returns an error unless the batch has as many whole records as it says.
func (b Batch) Check() error {
	c := Reader(nil)
	checkRecords(c, b.Count, b.Records)
	return c.Err()
}

// IsGap reports whether the batch stands for a gap.
func (b Batch) IsGap() bool { return b.Count > 0 && len(b.Records) == 0 }

// Next returns the offset after the batch.
func (b Batch) Next() Offset { return b.First + Offset(b.Count) }

// From returns the part of the batch at or after an offset.
func (b Batch) From(offset Offset) Batch {
	if b.IsGap() && b.First < offset {
		offset = min(offset, b.Next())
		return Batch{First: offset, Stamp: b.Stamp, Count: int(b.Next() - offset)}
	}
	for b.First < offset && b.Count > 0 {
		_, b.Records, _ = b.Records.Cut()
		b.First++
		b.Count--
	}
	return b
}

// Until returns the part of the batch before an offset.
func (b Batch) Until(offset Offset) Batch {
	rest := b.From(offset)
	b.Count -= rest.Count
	b.Records = b.Records[:len(b.Records)-len(rest.Records)]
	return b
}

// All yields each record with its offset. A gap has none.
func (b Batch) All() iter.Seq2[Offset, RawRecord] {
	return func(yield func(Offset, RawRecord) bool) {
		rest := b.Records
		for offset := b.First; offset < b.Next() && !b.IsGap(); offset++ {
			var record RawRecord
			record, rest, _ = rest.Cut()
			if !yield(offset, record) {
				return
			}
		}
	}
}

// Gaps yields the parts of a partition's gaps that lie between two offsets, each as its first offset and the one after its last.
type Gaps func(from, until Offset) iter.Seq2[Offset, Offset]

// maxGapCount bounds the offsets that one batch stands for.
const maxGapCount = 1 << 30

// AppendGap adds batches for the gap from first up to next, which must follow the batches. It extends the last one if that is a gap too.
func AppendGap(batches []Batch, first, next Offset) []Batch {
	if last := len(batches) - 1; last >= 0 && batches[last].IsGap() {
		first = batches[last].First
		batches = batches[:last]
	}
	for ; first < next; first += maxGapCount {
		batches = append(batches, Batch{First: first, Count: int(min(next-first, maxGapCount))})
	}
	return batches
}

// AppendBatch adds a batch that follows the others, unless it is empty. It joins two gaps.
func AppendBatch(batches []Batch, b Batch) []Batch {
	switch {
	case b.IsGap():
		return AppendGap(batches, b.First, b.Next())
	case b.Count > 0:
		return append(batches, b)
	default:
		return batches
	}
}

// CountMessages counts the messages in some batches.
func CountMessages(batches []Batch) (count uint64) {
	for _, b := range batches {
		if !b.IsGap() {
			count += uint64(b.Count)
		}
	}
	return count
}
