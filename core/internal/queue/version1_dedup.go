package queue

import (
	"encoding/binary"

	"github.com/detq/detq/internal/wire"
)

// This file has the encoding of a dedup table at version 1: all records in one run of bytes, each
// with its key, its whole stamp, the length of its value, and the value. Like all rules of that version, it is frozen.

const flatHeaderBytes = len(dedupKey{}) + stampBytes

// flatBytes returns the size of the record in the encoding of version 1.
func (r dedupRecord) flatBytes() int {
	var length [binary.MaxVarintLen64]byte
	return flatHeaderBytes + binary.PutUvarint(length[:], uint64(len(r.value))) + len(r.value)
}

// flat returns all records in the encoding of version 1.
func (t *dedupTable) flat() []byte {
	data := make([]byte, 0, t.flatBytes)
	for record := range t.records {
		data = append(data, record.key[:]...)
		data = binary.LittleEndian.AppendUint64(data, uint64(record.stamp))
		data = wire.Records(data).Append(record.value)
	}
	return data
}

func (t *dedupTable) codeFlat(c *wire.Codec) {
	data := t.flat()
	wire.Bytes(c, &data)
	for c.Reading() && len(data) > 0 {
		value, rest, ok := wire.Records(data[min(flatHeaderBytes, len(data)):]).Cut()
		if !ok {
			c.Fail("a record of a dedup table is cut off")
			return
		}
		stamp := wire.Stamp(binary.LittleEndian.Uint64(data[len(dedupKey{}):]))
		t.put(dedupKey(data), stamp, value)
		data = rest
	}
}

// repartition cuts the table into parts anew. Version 1 does not store where they
// begin, so they may differ between replicas, and from version 2 on they must not.
func (t *dedupTable) repartition() {
	var fresh dedupTable
	for record := range t.records {
		fresh.put(record.key, record.stamp, record.value)
	}
	*t = fresh
}
