package queue

import (
	"cmp"
	"slices"

	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// An inbox is the receiving end of other partitions' outboxes. It has the highest serial that was stored from each
// route into this partition, sorted by source and stream. It never forgets a route, so a shipment is safe
// to repeat after an outage of any length.
type inbox []inboundRoute

// An inboundRoute is one route of another partition's outbox, as its target sees it.
type inboundRoute struct {
	source  wire.Shard
	stream  wire.GroupID // The group whose dead letters the route carries, or zero.
	highest wire.Serial
}

func (r *inboundRoute) Code(c *wire.Codec) {
	wire.Uint(c, &r.source)
	wire.Uint(c, &r.stream)
	wire.Uint(c, &r.highest)
}

// routeOf returns the route by which a shipment has come, which it adds if that is new.
func (in *inbox) routeOf(cmd *wire.Ship) *inboundRoute {
	i, found := slices.BinarySearchFunc(*in, cmd, func(r inboundRoute, cmd *wire.Ship) int {
		return cmp.Or(cmp.Compare(r.source, cmd.Source), cmp.Compare(r.stream, cmd.Stream))
	})
	if !found {
		*in = slices.Insert(*in, i, inboundRoute{source: cmd.Source, stream: cmd.Stream})
	}
	return &(*in)[i]
}

// RequestOfShip returns the id under which a shipment is answered. Two shipments that end at the same
// serial share it, because confirming either confirms both. It is above any sequence, so it is never a batch's id.
func RequestOfShip(cmd *wire.Ship) wire.RequestID {
	lastSerial := cmd.Serials[len(cmd.Serials)-1]
	return wire.RequestID{Origin: uint64(cmd.Source), Serial: uint64(wire.MaxSequence) + uint64(lastSerial)}
}

// receiveShipment stores the records of a shipment that have not been stored before. If one of them
// must be refused, it stores none, because one serial for each route can only record a gapless prefix.
func (q *Queue) receiveShipment(cmd *wire.Ship, out []Effect) []Effect {
	route := q.inbox.routeOf(cmd)
	repeated, _ := slices.BinarySearch(cmd.Serials, route.highest+1)
	q.Marks.ReachIf(repeated > 0, mark.ShipmentRepeated)
	batch := wire.Batch{Count: len(cmd.Serials), Records: cmd.Records}.From(wire.Offset(repeated))
	batch.First = q.next
	batch.Stamp = q.now
	for _, record := range batch.All() {
		cause := q.refusal(record.HeadAt(q.now), 0)
		if cause != 0 {
			return append(out, Answered{RequestOfShip(cmd), &wire.Failed{Cause: cause}})
		}
	}
	for _, record := range batch.All() {
		q.admit(record.HeadAt(q.now))
	}
	route.highest = max(route.highest, cmd.Serials[len(cmd.Serials)-1])
	out = q.appendBatch(batch, out)
	return append(out, Answered{RequestOfShip(cmd), &wire.Published{First: batch.First}})
}
