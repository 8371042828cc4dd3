package server

import (
	"time"

	"github.com/detq/detq/node/policy"
	"github.com/detq/detq/transport/nats"
)

// unreadInterval is the least time between two looks at what the embedded NATS server holds for its clients.
const unreadInterval = 10 * time.Millisecond

// watchUnread counts the replies that wait in the embedded server towards the node's backlog, until the node ends.
// A look takes time for each connection, so there is one only when much may be waiting.
func (s *Server) watchUnread() {
	room := int64(s.cfg.limits.ReplyRoomBytes)
	unread := policy.Unread{Limit: 2 * room, Linger: nats.ClientWriteTimeout}
	var pending int64
	timer := time.NewTimer(unreadInterval)
	defer timer.Stop()
	for {
		select {
		case <-s.ended:
			return
		case <-timer.C:
		}
		began := time.Now()
		sent := s.replies.Sent.Load()
		if sent-s.lookedAtSent.Load()+pending < room/16 {
			timer.Reset(5 * unreadInterval)
			continue
		}
		var outflows []policy.Outflow
		pending = 0
		s.embedded.EachPending(func(client uint64, queued, unsent int64) {
			outflows = append(outflows, policy.Outflow{Client: policy.ClientID(client), Queued: queued, Pending: unsent})
			pending += unsent
		})
		backlog, hangUp := unread.Judge(s.now().Now, outflows)
		pending = max(pending, backlog)
		if pending < room/16 { // There may be no further look, which would find it gone.
			backlog = 0
		}
		s.unreadBytes.Store(backlog)
		s.lookedAtSent.Store(sent)
		for _, client := range hangUp {
			s.cfg.Logger.Warn("hanging up on a client that does not read its replies, since the memory is needed", "event", "client_deaf")
			s.embedded.HangUp(uint64(client))
		}
		timer.Reset(max(unreadInterval, 20*time.Since(began)))
	}
}

// replyBacklog returns how many bytes of replies clients have yet to get. Those that the embedded server
// has been given since the last look may all be there still, though so few as call for no look are left out.
func (s *Server) replyBacklog() int {
	backlog := s.replies.Waiting.Load()
	if s.embedded != nil {
		unseen := s.replies.Sent.Load() - s.lookedAtSent.Load() - int64(s.cfg.limits.ReplyRoomBytes/16)
		backlog += s.unreadBytes.Load() + max(unseen, 0)
	}
	return int(backlog)
}
