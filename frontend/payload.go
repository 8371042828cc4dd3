package frontend

import (
	"cmp"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// replySlack is room in a reply for all that is not the message's own: its receipt, and what a dead letter gains.
const replySlack = 4 << 10

// checkDeliverable refuses messages that could be published over an external NATS, but never fetched over it.
func (f *Frontend) checkDeliverable(request api.Request) (err *api.Error) {
	if f.limits.PayloadBytes == 0 {
		return nil
	}
	switch r := request.(type) {
	case *api.Publish:
		err = f.checkFits(r.Record)
	case *api.Batch:
		for _, raw := range (wire.Batch{Count: r.Count, Records: r.Records}).All() {
			var record wire.Record
			if !f.surelyFits(len(raw)) && wire.Decode(raw, &record) == nil {
				err = cmp.Or(err, f.checkFits(record))
			}
		}
	case *api.Bundle:
		for _, record := range r.Records {
			err = cmp.Or(err, f.checkFits(record))
		}
	case *api.Forward:
		outputs, _ := outputsOf(r) // The forward itself reports that.
		for _, output := range outputs {
			err = cmp.Or(err, f.checkFits(output.Record))
		}
	}
	return err
}

func (f *Frontend) surelyFits(bytes int) bool {
	return api.JSONGrowth*bytes+replySlack <= f.limits.PayloadBytes
}

func (f *Frontend) checkFits(record wire.Record) *api.Error {
	if f.surelyFits(api.RecordBytes(&record)) {
		return nil
	}
	if size := len(api.MustMarshal(api.Message{Record: record})) + replySlack; size > f.limits.PayloadBytes {
		return api.TooLarge.Errorf("a reply with the message would have up to %d bytes, and this NATS carries %d; "+
			"send a smaller one, or raise the server's max_payload and restart the nodes", size, f.limits.PayloadBytes)
	}
	return nil
}
