package wire

import "encoding/binary"

// Records is a run of encoded records, each behind its length.
type Records []byte

// Append adds one record.
func (rs Records) Append(r RawRecord) Records {
	return append(binary.AppendUvarint(rs, uint64(len(r))), r...)
}

// StoredBytes returns what the record adds to [Records]. It is zero for nil.
func (r RawRecord) StoredBytes() int {
	if r == nil {
		return 0
	}
	var size [binary.MaxVarintLen64]byte
	return binary.PutUvarint(size[:], uint64(len(r))) + len(r)
}

// Cut splits off the first record. It reports false if there is no whole one.
func (rs Records) Cut() (first RawRecord, rest Records, ok bool) {
	size, n := binary.Uvarint(rs)
	if n <= 0 || size > uint64(len(rs)-n) {
		return nil, nil, false
	}
	end := n + int(size)
	return RawRecord(rs[n:end:end]), rs[end:], true
}

// codeRecords codes a run with its count, and refuses one that disagrees with it.
func codeRecords(c *Codec, count *int, rs *Records) {
	Count(c, count)
	Bytes(c, (*[]byte)(rs))
	if c.reading {
		checkRecords(c, *count, *rs)
	}
}

func checkRecords(c *Codec, count int, rs Records) {
	found := 0
	for rest := rs; len(rest) > 0; found++ {
		var ok bool
		_, rest, ok = rest.Cut()
		if !ok {
			c.Fail("record %d is cut off", found+1)
			return
		}
	}
	if found != count || found == 0 {
		c.Fail("%d records are promised and %d are there", count, found)
	}
}
