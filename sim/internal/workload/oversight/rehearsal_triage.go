package oversight

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/plan"
)

// A triage is a patron who knows each of its group's outstanding dead letters, and so what every choice among them must give.
type triage struct {
	*patron
	outstanding map[string]casualty // By key, which is each one's own.
	// waves has the times before, between and after the waves in which the dead letters were made.
	waves []api.Instant
}

// A casualty is a message that has been rejected.
type casualty struct {
	record wire.Record
	reason string
	wave   int
}

var triageReasons = []string{"timeout at the supplier", "timeout at the bank", "no such SKU"}

// triageDeadLetters follows what docs/unstuck.md says of dead letters. Its replies are small, so that each request takes many steps.
func (r *rehearsal) triageDeadLetters() {
	const waves, perWave, rounds = 3, 14, 4
	r.Plan.Limits.WALBytes = 64 << 10
	r.Plan.Limits.ReplyBytes = stepBytes
	r.found()
	t := &triage{patron: r.newPatron(), outstanding: map[string]casualty{}}
	t.must(&api.Admin{Action: api.TopicCreate, Topic: deadTopic, Settings: api.Settings{"partitions": "2"}})
	t.openOrigin(2)
	t.markTime()
	for range waves {
		t.rejectWave(perWave)
		t.markTime()
	}
	for range rounds {
		choice := t.anyChoice()
		t.expectListed(choice)
		t.take(choice)
		t.expectListed(*t.action(api.DLQList))
	}
	t.take(*t.action(api.GroupRedrive))
	t.expectListed(*t.action(api.DLQList))
}

// markTime notes a time that is far from that of any dead letter, even by a node's clock.
func (t *triage) markTime() {
	t.Sleep(time.Second)
	t.waves = append(t.waves, api.Instant(t.TrueTime()))
	t.Sleep(time.Second)
}

// rejectWave makes some dead letters, with messages between them that are none.
func (t *triage) rejectWave(count int) {
	for range count {
		record := t.plain(1)[0]
		record.Key = fmt.Sprint("key-", t.records)
		record.Subject = fmt.Sprint("orders.region", t.client.IntN(3))
		record.Priority = wire.Priority(t.client.IntN(3))
		batch := t.batch([]wire.Record{record})
		batch.Partition = wire.Partition(t.client.IntN(2))
		t.must(batch)
		reject := t.verb(wire.Reject, t.patron.take(t.fetch(1))...)
		reject.Reason = plan.Pick(t.client.RNG, triageReasons...)
		t.must(reject)
		t.outstanding[record.Key] = casualty{record, reject.Reason, len(t.waves) - 1}
		if t.client.OneIn(4) {
			t.must(&api.Publish{Topic: deadTopic, Record: t.copies(1, largeLetterBytes, wire.Record{})[0]})
		}
	}
	t.awaitOutboxes(t.topic, 2*soon)
}

// anyChoice returns a request that chooses by a part of a reason, by time, or by both.
func (t *triage) anyChoice() api.Admin {
	choice := *t.action(api.GroupRedrive)
	choice.Reason = plan.Pick(t.client.RNG, "timeout", "bank", "SKU", "")
	if choice.Reason == "" || t.client.OneIn(2) {
		wave := t.client.IntN(len(t.waves) - 1)
		choice.Since = plan.Pick(t.client.RNG, 0, t.waves[wave])
		choice.Until = t.waves[wave+1]
	}
	return choice
}

// chosen returns the keys of the outstanding dead letters that a request means, sorted.
func (t *triage) chosen(choice api.Admin) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(t.outstanding)), func(key string) bool {
		c := t.outstanding[key]
		inTime := t.waves[c.wave] >= choice.Since && (choice.Until == 0 || t.waves[c.wave] < choice.Until)
		return !inTime || !strings.Contains(c.reason, choice.Reason)
	})
}

// expectListed requires that a list, in small pages, and a dry run both find what a request means, and leave the catalog as it is.
func (t *triage) expectListed(choice api.Admin) {
	want := t.chosen(choice)
	revision := t.Catalog.Revision
	list := choice
	list.Action = api.DLQList
	list.Max = new(1 + t.client.IntN(8))
	var all api.DeadLetters
	for pages := 0; pages == 0 || all.Cursor != ""; pages++ {
		list.Cursor = all.Cursor
		page := t.must(new(list)).(*api.DeadLetters)
		t.expect("whether a page is too long, or one too many", len(page.Letters) > *list.Max || pages > len(want)+1, false)
		all.AddPage(page)
	}
	var keys []string
	var counts api.DeadLetters
	for _, l := range all.Letters {
		c := t.outstanding[l.Key]
		t.expect("the reason, subject and attempts of "+l.Key, []any{l.Reason, l.Subject, l.Attempts}, []any{c.reason, c.record.Subject, 1})
		keys = append(keys, l.Key)
		counts.AddReason(c.reason, 1)
	}
	slices.Sort(keys)
	counts.SortReasons()
	t.expect("the keys of the outstanding dead letters", keys, want)
	t.expect("their counts by reason", all.Reasons, counts.Reasons)

	dryRun := choice
	dryRun.Action = api.GroupRedrive
	dryRun.DryRun = true
	t.expect("the count of a dry run", t.must(t.named(&dryRun)).(*api.Redriven).Taken(), uint64(len(want)))
	t.expect("the catalog's revision after a list and a dry run", t.Catalog.Revision, revision)
}

// take sends back or discards what a request means, amid a crash. Exactly those that were to go back must arrive, as they once were.
func (t *triage) take(choice api.Admin) {
	want := t.chosen(choice)
	choice.Discard = t.client.OneIn(3)
	got := t.mustDespiteCrash(&choice).(*api.Redriven)
	t.expect("the count and the cursor of a redrive that is sent again", []any{got.Taken(), got.Cursor}, []any{uint64(len(want)), ""})
	t.awaitOutboxes(deadTopic, time.Second)
	var keys []string
	for _, m := range t.takeAll() {
		was := t.outstanding[m.Key].record
		t.expect("the body, subject and priority of "+m.Key, []any{m.Body, m.Subject, m.Priority}, []any{was.Body, was.Subject, was.Priority})
		t.must(t.verb(wire.Ack, m))
		keys = append(keys, m.Key)
	}
	for _, key := range want {
		delete(t.outstanding, key)
	}
	if choice.Discard {
		want = nil
	}
	slices.Sort(keys)
	t.expect("the keys that have come back", keys, want)
}
