package server

import (
	"errors"
	"slices"
	"time"

	"github.com/detq/detq/frontend/natsapi"
	"github.com/detq/detq/frontend/natsapi/natsadapter"
	"github.com/detq/detq/internal/machine"
)

// deniedRetryInterval is how often the node asks again for subjects that NATS has denied. A server does not tell when its permissions change.
const deniedRetryInterval = 2 * time.Second

// capturing is what the edges have been told of the subjects that topics capture. Every user's edge captures
// all of them, so that a user without the grant is refused, and does not publish unheard.
type capturing struct {
	applied *machine.Captures // Nil while there have been none.
	table   *natsapi.Captures // What the edges make of them.
	denied  []string          // The patterns that an external server has denied.
	retryAt time.Time
}

// followCaptures changes the subscriptions if the node's last step calls for that. Only the loop calls it.
func (s *Server) followCaptures() {
	wanted := s.node.Captures()
	if wanted == s.wantedCaptures.Load() {
		return
	}
	s.wantedCaptures.Store(wanted)
	s.runInBackground("cannot confirm the subscription to the subjects of topics", s.applyCaptures)
}

// applyCaptures subscribes to the subjects that the node wants by now, so a burst of changes takes few rounds.
func (s *Server) applyCaptures() error {
	s.wiring.Lock()
	defer s.wiring.Unlock()
	wanted := s.wantedCaptures.Load()
	if wanted == s.capturing.applied {
		return nil
	}
	s.setCaptures(wanted)
	return s.captureOnAllEdges()
}

// setCaptures notes what the edges are to capture. Once the node runs, the caller must hold the wiring lock.
func (s *Server) setCaptures(wanted *machine.Captures) {
	table := natsapi.NewCaptures(s.cfg.Prefix, wanted)
	for _, shadowed := range table.Shadowed() {
		if s.capturing.table == nil || !slices.Contains(s.capturing.table.Shadowed(), shadowed) {
			s.cfg.Logger.Warn("a topic's subject overlaps those of requests, so this node does not capture it; change the subject, or --prefix",
				"event", "subject_not_captured", "topic", shadowed.Topic, "subject", string(shadowed.Subjects))
		}
	}
	s.capturing.applied = wanted
	s.capturing.table = table
}

// captureOnAllEdges brings the subscriptions in line with the table. The caller must hold the wiring lock.
func (s *Server) captureOnAllEdges() (err error) {
	for _, each := range s.edges.adapters() {
		if adapter, isNATS := each.(*natsadapter.Adapter); isNATS && s.intake.MaySubscribe() {
			err = errors.Join(err, adapter.Capture(s.capturing.table))
		}
	}
	s.reportSubscribed()
	return err
}

// reportSubscribed tells the node how far its subjects are captured, and the operator
// of any that NATS has begun to deny. Once the node runs, the caller must hold the wiring lock.
func (s *Server) reportSubscribed() {
	c := &s.capturing
	if c.applied == nil {
		return
	}
	var denied []string
	if s.shared != nil {
		denied = s.shared.Denied()
	}
	for _, pattern := range denied {
		if !slices.Contains(c.denied, pattern) {
			s.cfg.Logger.Warn("NATS does not let this node subscribe to a topic's subject, so nothing on it is stored; "+
				"let the nodes' NATS user subscribe to it", "event", "subject_not_captured", "subject", pattern)
		}
	}
	c.denied = denied
	c.retryAt = time.Now().Add(deniedRetryInterval)
	s.otherInputs.Put(machine.Subscribed{Revision: c.applied.Revision, Denied: denied}, 0)
}

func (s *Server) retryDeniedSubjects() {
	s.wiring.Lock()
	defer s.wiring.Unlock()
	if len(s.capturing.denied) == 0 || time.Now().Before(s.capturing.retryAt) {
		return
	}
	err := s.captureOnAllEdges()
	if err != nil {
		s.cfg.Logger.Debug("cannot subscribe to the subjects of topics yet", "event", "nats_trouble", "error", err)
	}
}
