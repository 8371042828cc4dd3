package policy

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

const (
	// The NATS server keeps a subject twice, and has a node with several maps for each of its words.
	subscriptionBytes = 256
	subjectCopies     = 2
	wordBytes         = 256
	// modestBytes are what any client's subscriptions may take. The number of connections bounds those.
	modestBytes = 16 << 10
)

// A NATSMemory is what a node's budget allows its embedded NATS server.
type NATSMemory struct {
	// PendingBytes bounds what the server queues for one connection. That includes the node's own, so it is also how much
	// clients may send at one moment. The server pauses them only briefly.
	PendingBytes      int
	Brakes            int // How many users' fast senders may be slowed at once. That takes most of PendingBytes for each.
	SubscriptionBytes int // Of all clients.
}

// NATSMemoryOf divides a part of a node's budget among the uses of its NATS server.
func NATSMemoryOf(budget int) NATSMemory {
	pending := min(max(budget/8, 64<<20), 256<<20)
	return NATSMemory{PendingBytes: pending, Brakes: max(budget/8/pending, 1), SubscriptionBytes: budget / 8}
}

// A Subscriber is a client with the memory that its subscriptions take.
type Subscriber struct {
	Client        ClientID
	Subscriptions int
	Bytes         int
}

// SubscriberOf estimates the memory of a client's subscriptions.
func SubscriberOf(client ClientID, subjects []string) Subscriber {
	s := Subscriber{Client: client, Subscriptions: len(subjects)}
	for _, subject := range subjects {
		words := 1 + strings.Count(subject, ".")
		s.Bytes += subscriptionBytes + subjectCopies*len(subject) + wordBytes*words
	}
	return s
}

// ExcessSubscribers returns the clients that must go for the subscriptions to fit: those that take the most, and of equals the newest.
func (m NATSMemory) ExcessSubscribers(all []Subscriber) []Subscriber {
	total := 0
	for _, s := range all {
		total += s.Bytes
	}
	slices.SortFunc(all, func(a, b Subscriber) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(b.Client, a.Client))
	})
	count := 0
	for total > m.SubscriptionBytes && all[count].Bytes > modestBytes {
		total -= all[count].Bytes
		count++
	}
	return all[:count]
}

// RestAfterSubscribers returns how long to wait after a look that has found some subscribers: about twenty times what that takes on an idle machine.
// The time that it really took is no guide, since a flood of subscriptions slows the look, and must not put off the next.
func RestAfterSubscribers(all []Subscriber) time.Duration {
	const least, perClient, perSubscription = 10 * time.Millisecond, 40 * time.Microsecond, time.Microsecond
	var rest time.Duration
	for _, s := range all {
		rest += perClient + time.Duration(s.Subscriptions)*perSubscription
	}
	return max(rest, least)
}
