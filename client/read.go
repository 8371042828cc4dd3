package client

import (
	"cmp"
	"context"
	"time"

	"github.com/detq/detq/internal/api"
)

// defaultReadMax is the most messages in a page unless the caller chooses.
const defaultReadMax = 100

// ReadOptions say what a [Client.ReadPage] wants.
type ReadOptions struct {
	From Position
	Max  int           // Up to 10,000. Zero means 100.
	Wait time.Duration // For a message, if there is none at or after From. Up to 60 seconds.
}

// A Page is what one [Client.ReadPage] has found in a partition.
type Page struct {
	Deliveries []*Delivery // In order. There are none if the wait has ended first.
	// First is the offset of the earliest message that the partition still has. If it is past
	// the offset that was asked for, those between have been dropped. It is zero if the node does not say.
	First Offset
	Next  Offset   // The offset that the next message published will get.
	Rest  Position // Where to read on from, so that no message is missed or repeated.
}

// ReadPage is [Client.Read] for following a partition: it can wait for a message, and it says what has been dropped.
func (c *Client) ReadPage(ctx context.Context, topic string, p Partition, opts ReadOptions) (*Page, error) {
	request := &api.Read{Topic: topic, Partition: int(p), From: opts.From.at, Max: new(cmp.Or(opts.Max, defaultReadMax))}
	if request.From.Offset == api.End && opts.Wait > 0 {
		// The end is fixed first. Otherwise a retry would wait at a later end, and miss what was stored in between.
		got, err := do[*api.Messages](ctx, c, new(*request))
		if err != nil {
			return nil, err
		}
		request.From = api.Position{Offset: got.Next}
	}
	request.Wait = api.Duration(opts.Wait)
	got, err := do[*api.Messages](ctx, c, request)
	if err != nil {
		return nil, err
	}
	page := &Page{Deliveries: newDeliveries(topic, "", got.Messages), First: got.First, Next: got.Next, Rest: Position{request.From}}
	switch from := request.From.Offset; {
	case len(got.Messages) > 0:
		page.Rest = AtOffset(got.Messages[len(got.Messages)-1].Offset + 1)
	case from == api.End:
		page.Rest = AtOffset(got.Next)
	case from != 0: // Going on from First reports each drop only once.
		page.Rest = AtOffset(max(from, got.First))
	}
	return page, nil
}
