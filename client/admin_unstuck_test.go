package client_test

import (
	"slices"
	"testing"
	"time"

	"github.com/detq/detq/client"
)

func (f fixture) wantCount(want uint64) func(uint64, error) {
	return func(got uint64, err error) {
		f.t.Helper()
		if err != nil || got != want {
			f.t.Fatalf("got the count %d and the error %v, want %d", got, err, want)
		}
	}
}

func TestBlockedKeysCanBeRetriedOrRejected(t *testing.T) {
	f := setUp(t, client.Settings{"backoff": "1h"})
	ctx := t.Context()
	f.send("a", "b", "c", "d")
	must(t, f.Nack(ctx, "down", f.take(group, 4)...))

	f.wantCount(1)(f.RetryKey(ctx, topic, group, "b"))
	if d := f.take(group, 1)[0]; d.Key != "b" || d.Attempt != 2 {
		t.Fatalf("got key %s at attempt %d", d.Key, d.Attempt)
	}
	f.wantCount(0)(f.RejectKey(ctx, topic, group, "b", "")) // It is leased.
	f.wantCount(1)(f.RejectKey(ctx, topic, group, "a", "hopeless"))
	f.wantCount(2)(f.RetryAll(ctx, topic, group))
	f.take(group, 2)

	must(t, f.CreateGroup(ctx, topic, "strict", client.Settings{"backoff": "1h", "order": "partition"}))
	must(t, f.Nack(ctx, "down", f.take("strict", 4)[0]))
	f.wantCount(1)(f.RetryPartition(ctx, topic, "strict", 0))
	must(t, f.Nack(ctx, "down", f.take("strict", 4)[0]))
	f.wantCount(1)(f.RejectPartition(ctx, topic, "strict", 0, ""))
	f.take("strict", 3)

	groups, err := f.Groups(ctx, "")
	if err != nil || len(groups) != 2 || groups[0].Depth.Leased != 3 {
		t.Fatalf("got the groups %+v, error %v", groups, err)
	}
}

func TestDeadLettersAreListedInPagesAndChosenByReasonAndTime(t *testing.T) {
	f := setUp(t, nil)
	ctx := t.Context()
	f.send("a", "b", "c", "d", "e")
	got := f.take(group, 5)
	for _, part := range []struct {
		reason     string
		deliveries []*client.Delivery
	}{{"timeout", got[:3]}, {"no such SKU", got[3:]}} {
		must(t, f.Reject(ctx, part.reason, part.deliveries...))
		f.await(func(info *client.GroupInfo) bool { return info.DeadPending == 0 })
	}

	first, err := f.DeadLetters(ctx, topic, group, client.DeadLetterOptions{Max: 3})
	must(t, err)
	if want := []client.ReasonCount{{Reason: "timeout", Count: 3}, {Reason: "no such SKU", Count: 2}}; !slices.Equal(first.Reasons, want) {
		t.Fatalf("got the reasons %v", first.Reasons)
	}
	rest, err := f.DeadLetters(ctx, topic, group, client.DeadLetterOptions{Cursor: first.Cursor})
	if err != nil || len(first.Letters) != 3 || rest.Count != 2 || rest.Letters[0].Key != "d" || rest.Cursor != "" {
		t.Fatalf("got the pages %+v and %+v, error %v", first, rest, err)
	}

	secondPart := rest.Letters[0].Time
	f.wantCount(3)(f.Redrive(ctx, topic, group, client.RedriveOptions{Until: secondPart, DryRun: true}))
	f.wantCount(0)(f.Redrive(ctx, topic, group, client.RedriveOptions{Since: secondPart.Add(time.Hour)}))
	f.wantCount(2)(f.Redrive(ctx, topic, group, client.RedriveOptions{Since: secondPart, Discard: true}))
	f.wantCount(0)(f.Redrive(ctx, topic, group, client.RedriveOptions{Reason: "SKU"}))
	f.wantCount(3)(f.Redrive(ctx, topic, group, client.RedriveOptions{Reason: "time"}))
	f.take(group, 3)
}
