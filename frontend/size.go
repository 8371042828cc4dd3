package frontend

import (
	"github.com/detq/detq/frontend/internal/redrive"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// This file has the columns cost and fits of the table of requests.

// Estimates of the front end's own bookkeeping, in bytes.
const (
	baseCost    = 1024 // For a request, unless it is a single publish.
	messageCost = 128
	receiptCost = 64
)

func publishCost(req *api.Publish) int { return messageCost + api.RecordBytes(&req.Record) }

func batchCost(req *api.Batch) int { return baseCost + len(req.Records) }

func settleCost(req *api.Settle) int { return baseCost + receiptCost*len(req.Receipts) }

// adminCost counts what a request that looks at dead letters holds of them: one leader's answer, and its own page.
func adminCost(req *api.Admin) int {
	if redrive.Looks(req) {
		return baseCost + wire.LookBytes + redrive.MaxPageBytes
	}
	return baseCost
}

func bundleCost(req *api.Bundle) int {
	cost := baseCost
	for i := range req.Records {
		cost += messageCost + api.RecordBytes(&req.Records[i])
	}
	for _, alias := range req.Aliases {
		cost += len(alias)
	}
	return cost
}

// forwardCost counts each body twice: the request has it, and so does its outbox entry.
func forwardCost(req *api.Forward) int {
	cost := baseCost
	for _, output := range req.Publish {
		cost += messageCost + 2*(len(output.Body)+len(output.BodyBase64))
	}
	return cost
}

func publishFits(req *api.Publish, payloadBytes int) *api.Error {
	return api.CheckFits(&req.Record, payloadBytes)
}

func batchFits(req *api.Batch, payloadBytes int) *api.Error {
	for _, raw := range (wire.Batch{Count: req.Count, Records: req.Records}).All() {
		if len(raw) <= api.MaxSafeRecordBytes(payloadBytes) {
			continue
		}
		var record wire.Record
		_ = wire.Decode(raw, &record) // validateBatch has decoded it before.
		if err := api.CheckFits(&record, payloadBytes); err != nil {
			return err
		}
	}
	return nil
}

func bundleFits(req *api.Bundle, payloadBytes int) *api.Error {
	for i := range req.Records {
		if err := api.CheckFits(&req.Records[i], payloadBytes); err != nil {
			return err
		}
	}
	return nil
}

func forwardFits(req *api.Forward, payloadBytes int) *api.Error {
	outputs, _ := outputsOf(req) // The handler reports that error.
	for _, output := range outputs {
		if err := api.CheckFits(&output.Record, payloadBytes); err != nil {
			return err
		}
	}
	return nil
}
