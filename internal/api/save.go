package api

import "github.com/detq/detq/internal/wire"

// Save is one step of a backup. It has only the packed encoding.
type Save struct {
	Shard wire.Shard // Zero for the catalogue.
	wire.Save
}

// Saved answers a [Save]. Messages are as they are stored, so sealed ones stay sealed.
type Saved struct {
	wire.Saved
	Batches []wire.Batch
}

// TopicName implements [Request].
func (*Save) TopicName() string { return "" }

func (*Save) packed()    {}
func (*Saved) packed()   {}
func (*Saved) response() {}

// Code implements [Packed].
func (r *Save) Code(c *wire.Codec) {
	codeVersion(c)
	wire.Uint(c, &r.Shard)
	r.Save.Code(c)
}

// Code implements [Packed].
func (r *Saved) Code(c *wire.Codec) {
	codeVersion(c)
	r.Saved.Code(c)
	wire.Structs(c, &r.Batches)
}
