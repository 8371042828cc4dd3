package api

import "github.com/detq/detq/internal/wire"

// A Batch is how the SDK publishes. It numbers its own batches, so its retries
// neither duplicate nor reorder, through whichever nodes they go. A Batch without
// records only asks for the topic's id and its number of partitions.
type Batch struct {
	Topic     string
	TopicID   wire.TopicID
	Partition wire.Partition
	wire.Publish
}

// TopicName implements [Request].
func (r *Batch) TopicName() string { return r.Topic }

// Code implements [wire.Coder]. The topic's name is in the subject.
func (r *Batch) Code(c *wire.Codec) {
	codeVersion(c)
	if wire.Uint(c, &r.TopicID); r.TopicID != 0 {
		wire.Uint(c, &r.Partition)
		r.Publish.Code(c)
	}
}

// Batched answers a [Batch]. Its records took the offsets from First, but for the exceptions.
type Batched struct {
	TopicID    wire.TopicID          `json:"topic_id"`
	Partitions int                   `json:"partitions"`
	First      wire.Offset           `json:"first,omitempty"`
	Exceptions []wire.Exception      `json:"exceptions,omitempty"`
	Refusals   map[wire.Cause]*Error `json:"refusals,omitempty"`
}
