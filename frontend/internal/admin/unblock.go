package admin

import (
	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// anyKey stands for a partition's one blocked message in a group with order partition, to which all keys are the same.
const anyKey = "*"

// unblock serves group.retry and group.reject. It calls every partition unless
// the request names one, since a publisher may have put a key into any of them.
func (s *Service) unblock(r admission.Request, req *api.Admin) {
	if err := s.router.NeedVersion(wire.Version2, string(req.Action)); err != nil {
		r.Finish(err)
		return
	}
	s.router.Resolve(r, req.Topic, req.Group, func(topic *catalog.Topic) {
		group := topic.Group(req.Group)
		if err := checkUnblock(req, group.Settings.Order); err != nil {
			r.Finish(err)
			return
		}
		op := &wire.Unblock{
			Once: s.router.NewTry(s.requestID(r, req)), Group: group.ID,
			Reject: req.Action == api.GroupReject, Reason: s.keys.Vault().EncryptText(api.CleanReason(req.Reason)),
		}
		switch {
		case req.Key != nil:
			op.Key = s.keys.Vault().KeyTag(*req.Key)
		case op.Reject:
			op.Key = anyKey
		}
		s.changePartitions(r, req, topic, op, func(count uint64) { r.Finish(&api.Unblocked{Count: count}) })
	})
}

// checkUnblock refuses a request that does not name what a message blocks in a group with some order.
// With order partition a key would otherwise stand for every partition's blocked message, whatever key that has.
func checkUnblock(req *api.Admin, order api.Order) *api.Error {
	name := router.NameOf(req.Topic, req.Group)
	isReject := req.Action == api.GroupReject
	switch {
	case order == api.Unordered && (req.Key != nil || isReject):
		return api.BadRequest.Errorf("%s has order none, so no message blocks a key; to end all its backoffs, retry without a key", name)
	case order == api.ByPartition && (req.Key != nil || isReject && req.Partition == nil):
		return api.BadRequest.Errorf("%s has order partition, so a message blocks its partition and not its key; give that partition, and no key", name)
	case req.Key != nil && *req.Key == "":
		return api.BadRequest.Errorf("the key is empty, and messages without a key block nothing; give a key, or retry without one")
	case order == api.ByKey && isReject && req.Key == nil:
		return api.BadRequest.Errorf("%s needs the key whose first message is to become a dead letter; see the blocked keys with: detq group show %s %s",
			req.Action, req.Topic, req.Group)
	default:
		return nil
	}
}
