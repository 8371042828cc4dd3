package policy

import (
	"cmp"
	"slices"
)

const (
	// subscriptionBytes is about what the NATS server needs for a subscription to an inbox, with its share of garbage.
	subscriptionBytes = 1 << 10
	// modestSubscriptions are as many as any client may keep. The number of connections bounds those.
	modestSubscriptions = 16
)

// A NATSMemory is what a node's budget allows its embedded NATS server.
type NATSMemory struct {
	// PendingBytes bounds what the server queues for one connection. That includes the node's own, so it is also how much
	// clients may send at one moment. The server pauses them only briefly.
	PendingBytes  int
	Brakes        int // How many users' fast senders may be slowed at once. That takes most of PendingBytes for each.
	Subscriptions int // Of all clients.
}

// NATSMemoryOf divides a part of a node's budget among the uses of its NATS server.
func NATSMemoryOf(budget int) NATSMemory {
	pending := min(max(budget/8, 64<<20), 256<<20)
	return NATSMemory{PendingBytes: pending, Brakes: max(budget/8/pending, 1), Subscriptions: budget / 8 / subscriptionBytes}
}

// A Subscriber is a client with the number of its subscriptions.
type Subscriber struct {
	Client        ClientID
	Subscriptions int
}

// ExcessSubscribers returns the clients that must go for the subscriptions to fit: those that have the most, and of equals the newest.
func (m NATSMemory) ExcessSubscribers(all []Subscriber) []Subscriber {
	total := 0
	for _, s := range all {
		total += s.Subscriptions
	}
	slices.SortFunc(all, func(a, b Subscriber) int {
		return cmp.Or(cmp.Compare(b.Subscriptions, a.Subscriptions), cmp.Compare(b.Client, a.Client))
	})
	count := 0
	for total > m.Subscriptions && all[count].Subscriptions > modestSubscriptions {
		total -= all[count].Subscriptions
		count++
	}
	return all[:count]
}
