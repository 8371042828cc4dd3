package server

import (
	"sync"
	"time"

	"github.com/detq/detq/node/policy"
)

// subscriptionsInterval is how often the node checks for new subscriptions while there are none.
const subscriptionsInterval = 50 * time.Millisecond

// watchSubscriptions keeps the subscriptions in the embedded NATS server within their share of the budget, until the node ends.
// The server itself can limit only those of each connection.
func (s *Server) watchSubscriptions() {
	memory := policy.NATSMemoryOf(int(s.cfg.Memory))
	var madeAtLastLook uint64
	s.keepLooking(func() time.Duration {
		made := s.embedded.SubscriptionsMade()
		if made == madeAtLastLook { // Only a new subscription takes more memory.
			return subscriptionsInterval
		}
		madeAtLastLook = made
		var all []policy.Subscriber
		s.embedded.EachSubscriber(func(client uint64, subjects []string) {
			all = append(all, policy.SubscriberOf(policy.ClientID(client), subjects))
		})
		s.hangUpOnExcess(memory, all)
		return policy.RestAfterSubscribers(all)
	})
}

func (s *Server) hangUpOnExcess(memory policy.NATSMemory, all []policy.Subscriber) {
	var hangingUp sync.WaitGroup
	defer hangingUp.Wait()
	for _, excess := range memory.ExcessSubscribers(all) {
		s.cfg.Logger.Warn("hanging up on the client whose subscriptions take the most memory, since that is needed; "+
			"let it take its replies on one inbox with a wildcard, or raise --memory",
			"event", "subscriptions_full", "bytes", excess.Bytes, "limit", memory.SubscriptionBytes)
		hangingUp.Go(func() { s.embedded.HangUp(uint64(excess.Client)) }) // Each may have to wait for its client's lock.
	}
}
