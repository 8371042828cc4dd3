package server

import (
	"time"

	"github.com/detq/detq/node/policy"
	"github.com/detq/detq/transport/nats"
)

// unreadInterval is the least time between two looks at what the embedded NATS server holds for its clients.
const unreadInterval = 10 * time.Millisecond

// watchUnread counts the replies that wait in the embedded server towards the node's backlog, until the node ends.
func (s *Server) watchUnread() {
	unread := policy.Unread{Room: int64(s.cfg.limits.ReplyRoomBytes), Linger: nats.ClientWriteTimeout}
	s.keepLooking(func() time.Duration {
		sent := s.replies.Sent.Load()
		if !unread.WantsLook(sent - s.lookedAtSent.Load()) {
			return 5 * unreadInterval
		}
		began := time.Now()
		var outflows []policy.Outflow
		s.embedded.EachPending(func(client uint64, queued, unsent int64) {
			outflows = append(outflows, policy.Outflow{Client: policy.ClientID(client), Queued: queued, Pending: unsent})
		})
		rest := max(unreadInterval, 20*time.Since(began))
		s.unreadBytes.Store(unread.Judge(s.now().Now, outflows, s.hangUpOnDeaf))
		s.lookedAtSent.Store(sent)
		return rest
	})
}

func (s *Server) hangUpOnDeaf(client policy.ClientID) (freed bool) {
	s.cfg.Logger.Warn("hanging up on a client that does not read its replies, since the memory is needed", "event", "client_deaf")
	return s.embedded.HangUp(uint64(client))
}

// replyBacklog returns how many bytes of replies clients have yet to get.
func (s *Server) replyBacklog() int {
	backlog := s.replies.Waiting.Load()
	if s.embedded != nil {
		sent := s.replies.Sent.Load() - s.lookedAtSent.Load()
		backlog += s.unreadBytes.Load() + policy.UnseenBacklog(int64(s.cfg.limits.ReplyRoomBytes), sent)
	}
	return int(backlog)
}
