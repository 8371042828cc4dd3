package frontend

import (
	"cmp"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// This file has the column validate of the table of requests. Of several errors, a client gets the first.

func validateNames(topic, group string) *api.Error {
	return cmp.Or(api.CheckTopicName(topic), api.CheckName("group", group))
}

func validateRequestID(id string) *api.Error { return api.CheckText("request_id", id, api.MaxKeyBytes) }

func validateMax(n *int) *api.Error {
	if n != nil && (*n < 1 || *n > api.MaxMessages) {
		return api.BadRequest.Errorf("max is %d; give 1 to %d", *n, api.MaxMessages)
	}
	return nil
}

// validateTotals checks the number and the size of the messages in one request, which the error calls noun.
func validateTotals(noun string, count, bytes int) *api.Error {
	if count > api.MaxMessages || bytes > api.MaxBatchBytes {
		return api.TooLarge.Errorf("the %s has %d messages of %d bytes, and the limits are %d and %s; send fewer at once",
			noun, count, bytes, api.MaxMessages, api.Size(api.MaxBatchBytes))
	}
	return nil
}

func validatePublish(req *api.Publish) *api.Error {
	return cmp.Or(api.CheckTopicName(req.Topic), api.CheckRecord(&req.Record))
}

func validateBatch(req *api.Batch) *api.Error {
	if err := api.CheckTopicName(req.Topic); err != nil {
		return err
	}
	hasNumbers := req.TopicID != 0 && !req.Close
	numbersValid := 1 <= req.Floor && req.Floor <= req.Sequence && req.Sequence <= wire.MaxSequence
	if hasNumbers && !numbersValid {
		return api.BadRequest.Errorf("the batch has the number %d and the floor %d; count from 1, with the floor no higher",
			req.Sequence, req.Floor)
	}
	var record wire.Record
	var codec wire.Codec
	for _, raw := range (wire.Batch{Count: req.Count, Records: req.Records}).All() {
		record = wire.Record{}
		if err := codec.Decode(raw, &record); err != nil {
			return api.BadRequest.Errorf("a message of the batch cannot be read (%v); use an SDK of this release or an earlier one", err)
		}
		if record.Source != 0 { // Only a broker may set that, on a dead letter.
			return api.BadRequest.Errorf("a message of the batch has bytes after its body; use an SDK of this release or an earlier one")
		}
		if err := api.CheckRecord(&record); err != nil {
			return err
		}
	}
	return validateTotals("batch", req.Count, len(req.Records))
}

func validateBundle(req *api.Bundle) *api.Error {
	err := api.CheckTopicName(req.Topic)
	bytes := 0
	for i := range req.Records {
		bytes += api.RecordBytes(&req.Records[i])
		err = cmp.Or(err, api.CheckRecordWithin(&req.Records[i], api.MaxBundledHeaderBytes))
	}
	count := len(req.Records)
	return cmp.Or(err, validateMax(&count), validateTotals("batch", count, bytes))
}

func validateFetch(req *api.Fetch) *api.Error {
	if err := validateNames(req.Topic, req.Group); err != nil {
		return err
	}
	if req.Cancel && req.RequestID == "" {
		return api.BadRequest.Errorf("a cancel must say which fetch it means; add that fetch's request_id")
	}
	return cmp.Or(
		validateMax(req.Max),
		validateMin(req),
		api.CheckDuration("wait", req.Wait, api.MaxWait),
		api.CheckDuration("lease", req.Lease, api.MaxLease),
		validateRequestID(req.RequestID),
		api.CheckText("consumer's name", req.Consumer, api.MaxConsumerBytes),
	)
}

func validateMin(req *api.Fetch) *api.Error {
	most := req.Most()
	if req.Min < 0 || req.Min > most {
		return api.BadRequest.Errorf("min is %d; give 1 to %d, or raise max, which is at most %d", req.Min, most, api.MaxMessages)
	}
	return nil
}

func validateSettle(req *api.Settle) *api.Error {
	return cmp.Or(validateNames(req.Topic, req.Group), validateVerb(req), validateRequestID(req.RequestID))
}

// validateVerb checks that a settle has receipts, and only the fields that its verb takes.
func validateVerb(req *api.Settle) *api.Error {
	switch {
	case len(req.Receipts) == 0 || len(req.Receipts) > api.MaxMessages:
		return api.BadRequest.Errorf(`there are %d receipts; send 1 to %d, as {"receipts":["..."]}`, len(req.Receipts), api.MaxMessages)
	case req.Delay != nil && req.Verb != wire.Nack && req.Verb != wire.Release:
		return api.BadRequest.Errorf("%s takes no delay; leave it out, or send a nack or a release", req.Verb)
	case req.Lease != 0 && req.Verb != wire.Extend:
		return api.BadRequest.Errorf("%s takes no lease; leave it out, or send an extend", req.Verb)
	case req.Reason != "" && req.Verb != wire.Nack && req.Verb != wire.Reject:
		return api.BadRequest.Errorf("%s takes no reason; leave it out, or send a nack or a reject", req.Verb)
	case req.Delay != nil:
		return api.CheckDuration("delay", *req.Delay, api.MaxDelay)
	default:
		return api.CheckDuration("lease", req.Lease, api.MaxLease)
	}
}

// outputsOf decodes and checks the messages that a forward publishes.
func outputsOf(req *api.Forward) ([]*api.Publish, *api.Error) {
	outputs := make([]*api.Publish, len(req.Publish))
	bytes := 0
	for i := range req.Publish {
		output, err := req.Publish[i].Publish()
		if err != nil {
			return nil, err.Name.Errorf("message %d of the forward: %v", i+1, err)
		}
		outputs[i] = output
		bytes += api.RecordBytes(&output.Record)
	}
	return outputs, validateTotals("forward", len(outputs), bytes)
}

func validateRead(req *api.Read) *api.Error {
	return cmp.Or(api.CheckTopicName(req.Topic), validateMax(req.Max), api.CheckDuration("wait", req.Wait, api.MaxWait))
}

func validateStartTransfer(req *api.StartTransfer) *api.Error {
	if err := api.CheckTopicName(req.Topic); err != nil {
		return err
	}
	if req.To == req.Topic || req.Rate < 0 {
		return api.BadRequest.Errorf("messages cannot be moved to where they are, or at a negative rate; give another destination or rate")
	}
	return nil
}

func validateBackup(req *api.BackupRequest) *api.Error {
	if req.Step < wire.Freeze || req.Step > wire.CopyCatalog {
		return api.BadRequest.Errorf("a backup has no step %d; use the detq of this release, or an earlier one", req.Step)
	}
	return nil
}
