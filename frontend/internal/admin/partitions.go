package admin

import (
	"time"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// This file has the actions that the partitions carry out themselves, each on its own. They leave the catalog as it is.

// clockSlack is how far ahead a client's clock may be, and its "now" still not count as the future.
const clockSlack = time.Second

func (s *Service) purgeTopic(r admission.Request, req *api.Admin) {
	s.router.Resolve(r, req.Topic, "", func(topic *catalog.Topic) {
		op := &wire.Purge{Once: s.router.NewTry(s.requestID(r, req))}
		s.changePartitions(r, req, topic, op, func(count uint64) { r.Finish(&api.Purged{Topic: topic.Name, Count: count}) })
	})
}

func (s *Service) seekGroup(r admission.Request, req *api.Admin) {
	if err := s.checkNotFuture(*req.To); err != nil {
		r.Finish(err)
		return
	}
	s.router.Resolve(r, req.Topic, req.Group, func(topic *catalog.Topic) {
		op := &wire.Seek{Once: s.router.NewTry(s.requestID(r, req)), Group: topic.Group(req.Group).ID, To: req.To.Offset, Since: req.To.Since}
		s.changePartitions(r, req, topic, op, func(uint64) {
			s.router.GatherStats(topic, req.Group, r.Deadline, func(stats []*wire.PartitionStats) {
				s.finishWithGroup(r, topic, groupInfo(topic, req.Group, stats))
			})
		})
	})
}

// checkNotFuture refuses to put a group at a time that has yet to come.
//
// A group's position is an offset, so it would get the messages that are stored before that time. Passing
// over them instead would turn a wrong time zone or year into messages that are settled unseen.
func (s *Service) checkNotFuture(position api.Position) *api.Error {
	now, known := s.heartbeats.AgreedTime(s.router.Catalog().Managers.Replicas)
	if !known {
		now = s.env.Wall
	}
	if position.Since <= now.Add(clockSlack) {
		return nil
	}
	return api.BadRequest.Errorf("%s is in the future, since the cluster's clock says %s; nothing was changed. "+
		"Give latest to get only messages from now on, or run this again once that time has come",
		position.Since.Time().Format(time.RFC3339), now.Time().Format(time.RFC3339))
}

// changePartitions has the partition that a request names, or else every one, carry out an op. It
// calls done with the sum of their counts, or finishes the request with an error.
func (s *Service) changePartitions(r admission.Request, req *api.Admin, topic *catalog.Topic, op wire.Op, done func(count uint64)) {
	first := wire.Partition(0)
	partitions := len(topic.Placement)
	if req.Partition != nil {
		var err *api.Error
		first, err = router.CheckPartition(topic, *req.Partition)
		if err != nil {
			r.Finish(err)
			return
		}
		partitions = 1
	}
	var count uint64
	var outcome router.Outcome
	var calls router.FanOut
	for i := range wire.Partition(partitions) {
		calls.Add()
		s.router.Start(&router.Call{
			Topic: topic, Partition: first + i, Group: req.Group, Op: op, IDs: r.IDs, Changes: true, Deadline: r.Deadline,
			Done: func(result wire.Result, err *api.Error) {
				answer, err := router.Expect[*wire.RedriveProgress](result, err)
				outcome.Note(err)
				if err == nil {
					count += answer.Count
				}
				calls.Done()
			},
		})
	}
	calls.Then(func() {
		if err := outcome.Err("it was done in only some partitions"); err != nil {
			r.Finish(err)
			return
		}
		done(count)
	})
}
