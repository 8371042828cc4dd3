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
