package frontend

import (
	"cmp"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// checkDeliverable refuses messages that could be published over an external NATS, but never fetched over it.
func (f *Frontend) checkDeliverable(request api.Request) (err *api.Error) {
	payload := f.limits.PayloadBytes
	if payload == 0 {
		return nil
	}
	switch r := request.(type) {
	case *api.Publish:
		err = api.CheckFits(&r.Record, payload)
	case *api.Batch:
		for _, raw := range (wire.Batch{Count: r.Count, Records: r.Records}).All() {
			var record wire.Record
			if len(raw) > api.SurelyFits(payload) && wire.Decode(raw, &record) == nil {
				err = cmp.Or(err, api.CheckFits(&record, payload))
			}
		}
	case *api.Bundle:
		for _, record := range r.Records {
			err = cmp.Or(err, api.CheckFits(&record, payload))
		}
	case *api.Forward:
		outputs, _ := outputsOf(r) // The forward itself reports that.
		for _, output := range outputs {
			err = cmp.Or(err, api.CheckFits(&output.Record, payload))
		}
	}
	return err
}
