package session

import (
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// An ackBatcher carries a consumer's acks and other outcomes to one partition. It has one settle
// request in flight at a time, so acks arrive in order, and the next batch gathers meanwhile.
type ackBatcher struct {
	unsent    []unsentOutcome
	settling  *Call // The request in flight, or nil.
	extending bool  // An extension of leases is in flight. It does not wait for acks, nor they for it.
}

type unsentOutcome struct {
	Outcome
	receipt api.Receipt
}

func (c *Consumer) ackBatcherOf(partition wire.Partition) *ackBatcher {
	batcher, found := c.ackBatchers.Get(partition)
	if !found {
		batcher = &ackBatcher{}
		c.ackBatchers.Set(partition, batcher)
	}
	return batcher
}

func (c *Consumer) queueOutcome(job *Job, outcome Outcome) {
	batcher := c.ackBatcherOf(job.Partition)
	outcome.Reason = api.CleanReason(outcome.Reason)
	batcher.unsent = append(batcher.unsent, unsentOutcome{outcome, job.Receipt})
	c.unsettled++
	if batcher.settling == nil {
		c.acksToSend = true
	}
}

// takeEqual removes the oldest outcome, with all that equal it and fit in one request.
func (b *ackBatcher) takeEqual() (Outcome, []api.Receipt) {
	oldest := b.unsent[0].Outcome
	receipts := make([]api.Receipt, 0, min(len(b.unsent), api.MaxMessages))
	rest := b.unsent[:0]
	for _, unsent := range b.unsent {
		if unsent.equals(oldest) && len(receipts) < api.MaxMessages {
			receipts = append(receipts, unsent.receipt)
		} else {
			rest = append(rest, unsent)
		}
	}
	b.unsent = rest
	return oldest, receipts
}

// sendOutcomes sends a partition's next settle request, unless one is in flight.
func (c *Consumer) sendOutcomes(batcher *ackBatcher) {
	if batcher.settling != nil || len(batcher.unsent) == 0 {
		return
	}
	s := c.session
	outcome, receipts := batcher.takeEqual()
	request := &api.Settle{
		Topic:    c.cfg.Topic,
		Group:    c.cfg.Group,
		Verb:     outcome.Verb,
		Delay:    outcome.Delay,
		Reason:   outcome.Reason,
		Receipts: receipts,
	}
	timeout := s.cfg.Timeout
	if c.stopping {
		timeout = min(timeout, c.settleDeadline().Sub(s.now))
	}
	batcher.settling = s.Do(request, timeout, func(response api.Response) {
		batcher.settling = nil
		c.unsettled -= len(receipts)
		c.acksToSend = true
		settled, err := Expect[*api.Settled](response)
		if err != nil {
			c.settleFailed(batcher, request, err)
		} else if request.Verb == wire.Ack {
			c.reportLostLeases(settled)
		}
	})
}

func (c *Consumer) settleFailed(batcher *ackBatcher, request *api.Settle, cause *api.Error) {
	failed := len(request.Receipts)
	if c.stopping {
		// Each further request would take as long to fail, and keep the consumer from stopping.
		failed += len(batcher.unsent)
		c.unsettled -= len(batcher.unsent)
		batcher.unsent = nil
	}
	err := cause.Name.Errorf("cannot %s %d messages, which may come again when their lease ends: %v", request.Verb, failed, cause)
	if !c.stopping {
		c.cfg.OnError(err)
	} else if c.err == nil {
		c.err = err
	}
}

func (c *Consumer) reportLostLeases(acked *api.Settled) {
	lost := 0
	for _, result := range acked.Results {
		if result == wire.LeaseLost.String() {
			lost++
		}
	}
	if lost > 0 {
		c.cfg.OnError(api.LeaseLost.Errorf("%d messages were handled, but their lease had ended and they have gone out again; "+
			"if this repeats, use a longer lease", lost))
	}
}
