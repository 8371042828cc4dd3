package session

import (
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

const (
	// DefaultBatchWait is how long a batch waits for its messages unless the user chooses.
	DefaultBatchWait = time.Second
	// MinBatchWait is the shortest such wait. A consumer of an empty group fetches once in each.
	MinBatchWait = 10 * time.Millisecond
)

// BatchConfig says how a consumer gathers batches.
type BatchConfig struct {
	Max  int           // The most messages in a batch.
	Min  int           // How many a fetch waits for, from 1 to Max.
	Wait time.Duration // How long it waits for them. With a Min of 1 it is not used.
}

// gather makes a fetch wait for the batch's minimum. The node does the gathering: a second
// fetch would count as another consumer, and get no message of a key that the first holds.
func (b *BatchConfig) gather(fetch *api.Fetch) {
	if least := min(b.Min, *fetch.Max); least > 1 {
		fetch.Min = least
		fetch.Wait = min(fetch.Wait, api.Duration(b.Wait))
	}
}

// wantedForBatch returns how many messages a consumer of batches is to fetch now. It fetches
// only for an idle worker, since a batch usually takes longer than the next may stay queued.
func (c *Consumer) wantedForBatch() int {
	want := c.cfg.Batch.Max
	if c.running.Len() >= c.cfg.Workers || c.queued+c.unsettled+want > maxBacklog {
		return 0
	}
	if c.cfg.Limit > 0 {
		want = min(want, c.cfg.Limit-int(c.started)-c.queued)
	}
	return want
}

// formBatch starts the queued jobs of a fetch as one batch, and returns the first. At least one must be runnable.
// It leaves those whose key another worker still has, as after a lost lease. They make a later batch, or are released.
func (c *Consumer) formBatch(fetch *fetchResult) *Job {
	batch := make([]*Job, 0, fetch.queued)
	for _, job := range fetch.jobs {
		if job.state != jobQueued {
			continue
		}
		if job.keyQueue != nil {
			head := job.keyQueue.jobs[0]
			headIsInBatch := len(batch) > 0 && head.first == batch[0]
			if head != job && !headIsInBatch {
				continue
			}
		}
		batch = append(batch, job)
		job.first = batch[0]
		c.markRunning(job)
	}
	batch[0].Batch = batch
	return batch[0]
}

// finishBatch settles each job of a batch by its own outcome, or else by the shared one.
//
// After a job that has failed or lost its lease, the later ones of its key are released, whatever the worker has made of them.
// An ack would let them pass it, and a nack would cost them an attempt for a failure that is not theirs.
func (j *Job) finishBatch(shared Outcome) {
	c := j.consumer
	heldUp := map[*keyQueue]bool{}
	for _, job := range j.Batch {
		outcome := shared
		if job.Outcome != nil {
			outcome = *job.Outcome
		}
		if j.batchLost && !j.overran && outcome.Verb == wire.Nack {
			// The worker was interrupted for one message's lease, which is no fault of the others.
			outcome = Outcome{Verb: wire.Release}
		}
		if heldUp[job.keyQueue] && outcome.Verb != 0 {
			c.queueOutcome(job, Outcome{Verb: wire.Release})
			c.endJob(job)
			continue
		}
		if job.keyQueue != nil && !job.Settled() && (outcome.holdsUpKey() || job.leaseLost) {
			heldUp[job.keyQueue] = true
		}
		job.conclude(outcome)
	}
}

// OrderedSet returns a value that two running jobs share if, and only if, a failure
// of the earlier holds up the later. It reports false for a job that holds up none.
func (j *Job) OrderedSet() (OrderedSet, bool) {
	return OrderedSet{j.keyQueue}, j.keyQueue != nil && !j.Settled()
}

// An OrderedSet stands for the jobs of one key, or of one partition if the group orders those. It is only for comparing.
type OrderedSet struct{ queue *keyQueue }

// explainRefusedMin implements [Call.collect] for a fetch with a minimum. A node of
// release 95f6df8 cannot read that field, and says only that bytes are left over.
func explainRefusedMin(response api.Response) api.Response {
	refusal, refused := response.(*api.Error)
	if !refused || refusal.Name != api.BadRequest || !strings.Contains(refusal.Description, "bytes are left over") {
		return response
	}
	return api.BadRequest.Errorf("the node is of a release whose fetches cannot wait for several messages; " +
		"upgrade the cluster, or give a minimum of 1")
}
