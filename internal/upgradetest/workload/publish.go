package main

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/detq/detq/client"
	"github.com/detq/detq/internal/upgradetest/journal"
)

// purposes are given to the messages in turn. Their count and keys have no common factor, so each key gets every purpose.
var purposes = []journal.Purpose{
	journal.Plain, journal.Forwarded, journal.Delayed, journal.Forwarded, journal.Rejected, journal.Retried, journal.Abandoned,
}

const (
	keys            = 100
	burstsPerSecond = 20
	backlogSeconds  = 10 // Publishing pauses while Billing is behind by this much of it.
)

// publish sends about rate messages a second until ctx ends, and then waits for their outcomes.
func (w *workload) publish(ctx context.Context, rate int) {
	var unconfirmed sync.WaitGroup
	w.send(journal.Message{Producer: w.name, Purpose: journal.Postponed}, &unconfirmed)

	bursts := time.Tick(time.Second / burstsPerSecond)
	number := 0
	for ctx.Err() == nil {
		<-bursts
		if w.backlog.Load() > uint64(backlogSeconds*rate) {
			continue
		}
		for range max(1, rate/burstsPerSecond) {
			number++
			w.send(journal.Message{Producer: w.name, Number: number, Purpose: purposes[number%len(purposes)]}, &unconfirmed)
		}
	}
	unconfirmed.Wait()
	w.record(journal.Event{Kind: journal.Finished})
}

// watchBacklog keeps w.backlog current until ctx ends. Without it, a slow machine would never work off what is published.
func (w *workload) watchBacklog(ctx context.Context) {
	looks := time.Tick(time.Second)
	for ctx.Err() == nil {
		<-looks
		group, err := w.sdk.Group(ctx, journal.Orders, journal.Billing)
		if err == nil { // Otherwise the last figure stands until the next look.
			w.backlog.Store(group.Ready)
		}
	}
}

// send queues a message, and records its confirmation when that comes.
func (w *workload) send(m journal.Message, unconfirmed *sync.WaitGroup) {
	body, err := json.Marshal(m)
	check("encode a message", err)
	message := client.Message{Topic: journal.Orders, Body: body, Headers: map[string][]string{"Purpose": {string(m.Purpose)}}}

	// Messages that wait get no key, or every key would be blocked most of the time.
	switch m.Purpose {
	case journal.Delayed:
		message.Delay = journal.Delay
	case journal.Postponed:
		message.Delay = 24 * time.Hour
	default:
		message.Key = fmt.Sprintf("%s-%d", w.name, m.Number%keys)
	}
	// Only some get an id, since an id would hide it if the SDK's own retries made copies.
	if m.Purpose == journal.Plain {
		message.ID = fmt.Sprintf("%s-%d", w.name, m.Number)
	}

	called := time.Now()
	pending, err := w.sdk.PublishAsync(context.Background(), message)
	check("publish", err)
	unconfirmed.Go(func() {
		stored, err := pending.Wait(context.Background())
		check("publish", err)
		w.record(journal.Event{Kind: journal.Confirmed, Message: m, Partition: stored.Partition, Offset: stored.Offset, Called: called})
	})
}
