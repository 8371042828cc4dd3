package nats

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
)

func TestASubscriptionThatReplacesAnotherIsCounted(t *testing.T) {
	s, client := startAlone(t)
	short, err := client.SubscribeSync("short")
	check(t, errors.Join(err, client.Flush()))
	before := s.SubscriptionsMade()
	check(t, short.Unsubscribe())
	_, err = client.SubscribeSync("one.with.many.words")
	check(t, errors.Join(err, client.Flush()))
	if made := s.SubscriptionsMade() - before; made != 1 {
		t.Errorf("%d subscriptions are counted as new, want 1", made)
	}
}

func TestAskingEachClientByItselfFindsAllSubscribers(t *testing.T) {
	s, gone := startAlone(t)
	want := map[uint64][]string{}
	for i := range 5 {
		client, err := nats.Connect(s.ClientAddress())
		check(t, err)
		t.Cleanup(client.Close)
		subject := fmt.Sprint("inbox.", i)
		_, err = client.SubscribeSync(subject)
		check(t, errors.Join(err, client.Flush()))
		id, err := client.GetClientID()
		check(t, err)
		want[id] = []string{subject}
	}
	gone.Close()
	eventually(t, "the first client is gone", func() bool { return s.server.NumClients() == len(want) })

	got := map[uint64][]string{}
	for _, conn := range s.subscribersInStorm() {
		got[conn.Cid] = conn.Subs
	}
	if !maps.EqualFunc(got, want, slices.Equal) {
		t.Errorf("the subscribers are %v, want %v", got, want)
	}
}

func TestASubjectWithTooManyWordsIsRefused(t *testing.T) {
	_, client := startAlone(t)
	subscribe := func(words int) error {
		_, err := client.SubscribeSync(strings.Repeat("w.", words-1) + "w")
		check(t, errors.Join(err, client.Flush()))
		return client.LastError()
	}
	check(t, subscribe(maxSubjectWords))
	if err := subscribe(maxSubjectWords + 1); err == nil || !strings.Contains(err.Error(), "too many tokens") {
		t.Errorf("one word more than the limit gets %v", err)
	}
}
