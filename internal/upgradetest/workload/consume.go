package main

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/detq/detq/client"
	"github.com/detq/detq/internal/upgradetest/journal"
)

// recordDelivery records an event about a delivery, and returns its message.
func (w *workload) recordDelivery(kind journal.Kind, d *client.Delivery, called time.Time) journal.Message {
	var m journal.Message
	check("decode a message", json.Unmarshal(d.Body, &m))
	w.record(journal.Event{Kind: kind, Message: m, Partition: d.Partition, Offset: d.Offset, Attempt: d.Attempt, Called: called})
	return m
}

// bill consumes the group Billing until ctx ends.
func (w *workload) bill(ctx context.Context) {
	handler := func(ctx context.Context, d *client.Delivery) error {
		m := w.recordDelivery(journal.Handled, d, time.Time{})
		switch {
		case m.Purpose == journal.Forwarded:
			invoice := client.Message{Topic: journal.Invoices, Key: d.Key, Body: d.Body}
			receipt := client.Message{Topic: journal.Receipts, Key: d.Key, Body: d.Body}
			return w.sdk.Forward(ctx, d, invoice, receipt)
		case m.Purpose == journal.Rejected:
			return client.Permanent(errors.New("it is meant to be a dead letter"))
		case m.Purpose == journal.Retried && d.Attempt == 1:
			return errors.New("it is meant to come again")
		default:
			return nil
		}
	}
	check("consume", w.sdk.Consume(ctx, journal.Orders, journal.Billing, handler, client.WithWorkers(64), client.WithName(w.name)))
}

// audit fetches and acks the group Audit until ctx ends.
func (w *workload) audit(ctx context.Context) {
	for ctx.Err() == nil {
		called := time.Now()
		var done []*client.Delivery
		for _, d := range w.fetch(client.FetchOptions{Max: 1000}) {
			m := w.recordDelivery(journal.Fetched, d, called)
			if m.Purpose != journal.Abandoned || d.Attempt > 1 {
				done = append(done, d)
			}
		}
		if len(done) == 0 {
			continue
		}
		err := w.sdk.Ack(context.Background(), done...)
		if errors.Is(err, client.ErrLeaseLost) {
			continue // The group's lease is short, and a failover may outlast it.
		}
		check("ack", err)
		for _, d := range done {
			w.recordDelivery(journal.Acked, d, called)
		}
	}
}

// holdLease keeps one message of Audit leased until ctx ends. Its receipt must then still be good.
func (w *workload) holdLease(ctx context.Context) {
	var held []*client.Delivery
	called := time.Now()
	for len(held) == 0 && ctx.Err() == nil {
		held = w.fetch(client.FetchOptions{Max: 1, Lease: time.Hour})
	}
	for _, d := range held {
		w.recordDelivery(journal.Held, d, called)
		<-ctx.Done()
		// Unlike an ack, this fails if the message has been settled meanwhile.
		check("extend the lease that was held throughout", w.sdk.Extend(context.Background(), time.Hour, d))
		check("ack the message that was held throughout", w.sdk.Ack(context.Background(), d))
		w.recordDelivery(journal.Acked, d, called)
	}
}

func (w *workload) fetch(options client.FetchOptions) []*client.Delivery {
	options.Wait = 500 * time.Millisecond
	options.Consumer = w.name
	deliveries, err := w.sdk.Fetch(context.Background(), journal.Orders, journal.Audit, options)
	check("fetch", err)
	return deliveries
}
