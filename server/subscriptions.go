package server

import (
	"time"

	"github.com/detq/detq/node/policy"
)

// subscriptionsInterval is the least time between two looks at the clients' subscriptions.
const subscriptionsInterval = 50 * time.Millisecond

// watchSubscriptions keeps the subscriptions in the embedded NATS server within their share of the budget, until the node ends.
// The server itself can limit only those of each connection.
func (s *Server) watchSubscriptions() {
	memory := policy.NATSMemoryOf(int(s.cfg.Memory))
	timer := time.NewTimer(subscriptionsInterval)
	defer timer.Stop()
	lookedAt := 0 // How many there were at the last look.
	for {
		select {
		case <-s.ended:
			return
		case <-timer.C:
		}
		began := time.Now()
		var all []policy.Subscriber
		if count := s.embedded.SubscriptionCount(); count != lookedAt {
			lookedAt = count
			s.embedded.EachSubscriber(func(client uint64, subjects []string) {
				all = append(all, policy.SubscriberOf(policy.ClientID(client), subjects))
			})
		}
		timer.Reset(max(subscriptionsInterval, 20*time.Since(began)))
		for _, excess := range memory.ExcessSubscribers(all) {
			s.cfg.Logger.Warn("hanging up on the client whose subscriptions take the most memory, since that is needed; "+
				"let it take its replies on one inbox with a wildcard, or raise --memory",
				"event", "subscriptions_full", "bytes", excess.Bytes, "limit", memory.SubscriptionBytes)
			s.embedded.HangUp(uint64(excess.Client))
		}
	}
}
