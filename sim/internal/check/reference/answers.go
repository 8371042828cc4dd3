package reference

import (
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/core/queuetest"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
)

// This file and the answers_*.go files are the "answered" checker. It looks at requests and responses
// between a node and its edges, so it judges plain clients, the SDK and SQS alike.

// A request is one that a node has not answered yet, with what was true when it came.
type request struct {
	*cluster.Submission
	moment    queuetest.Moment
	nodeTime  monotonic.Instant
	diskTime  time.Duration // The cluster's total when the request came.
	fetches   *fetches      // For a fetch, all of its kind.
	cancelled bool          // It is a fetch, and a cancel with its id has come to its node.
	confirmed []wire.Offset // For a seek to a time: by partition, the highest offset that had been confirmed.
}

// Submitted takes note of a request.
func (k *Checker) Submitted(s *cluster.Submission) {
	if !k.applies() {
		return
	}
	r := &request{Submission: s, moment: k.model.Moment(), nodeTime: s.Process.Time().Now}
	r.diskTime = k.cluster.DiskTime()
	k.open[s] = r
	switch req := s.Request.Request.(type) {
	case *api.Publish:
		k.allow(req.Record)
	case *api.Bundle:
		for _, record := range req.Records {
			k.allow(record)
		}
	case *api.Batch:
		for _, record := range recordsOf(req).All() {
			k.allow(k.decrypter.record(record))
		}
	case *api.Fetch:
		k.noteCancel(r, req)
		if !req.Cancel {
			r.fetches = k.allowLease(req)
		}
	case *api.Forward:
		k.forwards[req.Receipt]++
	case *api.Admin:
		k.noteConfirmed(r, req)
		if req.Action == api.GroupRedrive {
			k.redrives = append(k.redrives, req)
		}
	}
}

// Answered holds a response against the model.
func (k *Checker) Answered(s *cluster.Submission, response api.Response) {
	r := k.open[s]
	delete(k.open, s)
	if r == nil || !k.applies() {
		return
	}
	if problem := k.problemWith(r, response); problem != "" {
		_, asks := cluster.DescribeRequest(s.Request.Request)
		k.cluster.Fail(cluster.Answered, "a client of %s %s, and is told: %s. But %s",
			s.Process.Host.Name, asks, cluster.DescribeResponse(response), problem)
	}
}

// problemWith returns what is wrong with a response, or "".
func (k *Checker) problemWith(r *request, response api.Response) string {
	switch req := r.Request.Request.(type) {
	case *api.Publish:
		return k.checkPublish(r, req, response)
	case *api.Bundle:
		return k.checkBundle(r, req, response)
	case *api.Batch:
		return ifDone(response, func(got *api.Batched) string { return k.checkBatch(req, got) })
	case *api.Fetch:
		if err, failed := response.(*api.Error); failed {
			return k.checkRefusedFetch(r, req, err)
		}
		return ifDone(response, func(got *api.Messages) string { return k.checkFetch(r, req, got) })
	case *api.Settle:
		return ifDone(response, func(got *api.Settled) string { return k.checkSettle(r, req, got) })
	case *api.Forward:
		return ifDone(response, func(got *api.Forwarded) string { return k.checkForward(r, req, got) })
	case *api.Read:
		return ifDone(response, func(got *api.Messages) string {
			return k.inSomeTopic(r, func(t *catalog.Topic) string { return k.checkRead(r, req, got, t) })
		})
	case *api.Admin:
		return k.checkAdmin(r, req, response)
	default:
		return ""
	}
}

// ifDone checks a response unless it is an error.
func ifDone[T api.Response](response api.Response, check func(T) string) string {
	if _, failed := response.(*api.Error); failed {
		return ""
	}
	got, ok := response.(T)
	if !ok {
		return fmt.Sprintf("that is a %T, where a %T is due", response, got)
	}
	return check(got)
}

// inSomeTopic returns "" if a check finds no problem in one of the topics that may have had the request's name
// while it was open. Otherwise it returns the problem in the newest.
func (k *Checker) inSomeTopic(r *request, check func(*catalog.Topic) string) (problem string) {
	for _, t := range k.byName[r.Request.Request.TopicName()] {
		closedBefore := func(p *queuetest.Partition) bool { return p != nil && p.ClosedAt != 0 && p.ClosedAt <= r.moment }
		if !slices.ContainsFunc(k.partitionsOf(t), func(p *queuetest.Partition) bool { return !closedBefore(p) }) {
			continue
		}
		problem = check(t)
		if problem == "" {
			return ""
		}
	}
	if problem == "" {
		return "no topic of that name had an open partition"
	}
	return problem
}

// partitionsOf returns the references of a topic's partitions. One that has applied no entry is nil.
func (k *Checker) partitionsOf(t *catalog.Topic) []*queuetest.Partition {
	partitions := make([]*queuetest.Partition, len(t.Placement))
	for i := range partitions {
		partitions[i] = k.model.Partition(wire.ShardOf(t.ID, wire.Partition(i)))
	}
	return partitions
}

// groupNamed returns a partition's group with a name, or nil. The partition may be nil.
func groupNamed(p *queuetest.Partition, name string) *queuetest.Group {
	if p == nil {
		return nil
	}
	if i := slices.IndexFunc(p.Groups, func(g *queuetest.Group) bool { return g.Config.Name == name }); i >= 0 {
		return p.Groups[i]
	}
	return nil
}

// checkMessage returns how a message that a client gets differs from the one that was stored, or "".
func (k *Checker) checkMessage(p *queuetest.Partition, got *api.Message) string {
	want := p.Message(got.Offset)
	switch {
	case want == nil || got.Partition != p.Shard.Partition():
		return fmt.Sprintf("no message was stored at partition %d, offset %d", got.Partition, got.Offset)
	case !got.Published.Equal(want.Stamp.Time()):
		return fmt.Sprintf("offset %d was stored at %s, and not at %s", got.Offset, want.Stamp.Time(), got.Published)
	case k.decrypter.contentOf(got.Record) != k.decrypter.contentOfDelivered(want):
		return fmt.Sprintf("offset %d holds %+.80v, and not %+.80v", got.Offset, k.decrypter.record(want.Record), got.Record)
	default:
		return ""
	}
}
