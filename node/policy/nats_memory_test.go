package policy

import (
	"slices"
	"testing"
)

func TestOnlyTheClientsWithTheMostSubscriptionsMustGo(t *testing.T) {
	for name, c := range map[string]struct {
		counts []int // Of KiB. Each client's id is its index.
		want   []ClientID
	}{
		"none":                 {},
		"all fit":              {counts: []int{50, 50}},
		"the largest is first": {counts: []int{90, 20, 200}, want: []ClientID{2, 0}},
		"the newer of equals":  {counts: []int{60, 60}, want: []ClientID{1}},
		"all are modest":       {counts: slices.Repeat([]int{modestBytes >> 10}, 10)},
	} {
		var all []Subscriber
		for id, count := range c.counts {
			all = append(all, Subscriber{Client: ClientID(id), Bytes: count << 10})
		}
		var got []ClientID
		for _, s := range (NATSMemory{SubscriptionBytes: 100 << 10}).ExcessSubscribers(all) {
			got = append(got, s.Client)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: the clients %v must go, want %v", name, got, c.want)
		}
	}
}

func TestTheRestBetweenLooksGrowsWithWhatThereIsToLookAt(t *testing.T) {
	few := RestAfterSubscribers(make([]Subscriber, 10))
	manyClients := RestAfterSubscribers(make([]Subscriber, 10_000))
	manySubscriptions := RestAfterSubscribers([]Subscriber{SubscriberOf(1, make([]string, 100_000))})
	if few <= 0 || manyClients < 10*few || manySubscriptions < 10*few {
		t.Errorf("the rest is %s for few clients, %s for many, and %s for many subscriptions", few, manyClients, manySubscriptions)
	}
}
