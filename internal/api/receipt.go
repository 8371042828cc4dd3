package api

import (
	"encoding/base64"

	"github.com/detq/detq/internal/wire"
)

// A Receipt names one delivery. It is opaque to clients, and good on any node.
type Receipt string

const receiptVersion = 1

// ReceiptFields is what a [Receipt] says.
type ReceiptFields struct {
	Cluster wire.ClusterID
	Shard   wire.Shard
	Group   wire.GroupID
	wire.Hold
}

// Code implements [wire.Coder].
func (f *ReceiptFields) Code(c *wire.Codec) {
	version := uint8(receiptVersion)
	if wire.Uint(c, &version); version != receiptVersion {
		c.Fail("receipt format %d", version)
	}
	wire.Fixed(c, &f.Cluster)
	wire.Uint(c, &f.Shard)
	wire.Uint(c, &f.Group)
	f.Hold.Code(c)
}

// Receipt encodes the fields.
func (f ReceiptFields) Receipt() Receipt {
	c := wire.Writer(make([]byte, 0, 32))
	f.Code(c)
	var text [96]byte
	return Receipt(base64.RawURLEncoding.AppendEncode(text[:0], c.Buffer()))
}

// Fields decodes the receipt, and reports whether it is one.
func (r Receipt) Fields() (ReceiptFields, bool) {
	var f ReceiptFields
	var buf [64]byte
	data, err := base64.RawURLEncoding.AppendDecode(buf[:0], []byte(r))
	c := wire.Reader(data)
	f.Code(c) // Not through wire.Decode, which would put f on the heap.
	return f, err == nil && c.Err() == nil && !c.More()
}
