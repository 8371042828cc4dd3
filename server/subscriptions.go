package server

import (
	"time"

	"github.com/detq/detq/node/policy"
)

// subscriptionsInterval is the least time between two counts of the clients' subscriptions.
const subscriptionsInterval = 50 * time.Millisecond

// watchSubscriptions keeps the subscriptions in the embedded NATS server within their share of the budget, until the node ends.
// The server itself can limit only those of each connection.
func (s *Server) watchSubscriptions() {
	memory := policy.NATSMemoryOf(int(s.cfg.Memory))
	timer := time.NewTimer(subscriptionsInterval)
	defer timer.Stop()
	for {
		select {
		case <-s.ended:
			return
		case <-timer.C:
		}
		began := time.Now()
		var all []policy.Subscriber
		if s.embedded.SubscriptionCount() > memory.Subscriptions {
			s.embedded.EachSubscriber(func(client uint64, subscriptions int) {
				all = append(all, policy.Subscriber{Client: policy.ClientID(client), Subscriptions: subscriptions})
			})
		}
		timer.Reset(max(subscriptionsInterval, 20*time.Since(began)))
		for _, excess := range memory.ExcessSubscribers(all) {
			s.cfg.Logger.Warn("hanging up on the client with the most subscriptions, since the memory is needed; "+
				"let it take its replies on one inbox with a wildcard, or raise --memory",
				"event", "subscriptions_full", "subscriptions", excess.Subscriptions, "limit", memory.Subscriptions)
			s.embedded.HangUp(uint64(excess.Client))
		}
	}
}
