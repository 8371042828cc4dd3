//go:build upgrade && linux

package upgradetest

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/client"
	"github.com/detq/detq/internal/upgradetest/journal"
)

// clockSlack is how far a leader's clock may run ahead of the test's.
const clockSlack = 100 * time.Millisecond

// A history is what the journals say of one message.
type history map[journal.Kind][]journal.Event

// checkJournals compares the events of finished workloads with each other, and with what the cluster holds.
func (c *cluster) checkJournals(events []journal.Event) {
	c.t.Helper()
	histories := map[journal.Message]history{}
	for _, e := range events {
		if e.Kind == journal.Finished {
			continue
		}
		if histories[e.Message] == nil {
			histories[e.Message] = history{}
		}
		histories[e.Message][e.Kind] = append(histories[e.Message][e.Kind], e)
	}

	var problems []string
	for m, h := range histories {
		if problem := h.problem(m); problem != "" {
			problems = append(problems, fmt.Sprintf("%+v %s: %+v", m, problem, h))
		}
	}
	problems = append(problems, c.checkTopic(journal.Orders, histories, "")...)
	problems = append(problems, c.checkTopic(journal.Invoices, histories, journal.Forwarded)...)
	problems = append(problems, c.checkTopic(journal.Receipts, histories, journal.Forwarded)...)
	problems = append(problems, c.checkTopic(journal.DeadLetters, histories, journal.Rejected)...)
	if len(problems) > 0 {
		slices.Sort(problems)
		for _, problem := range problems[:min(len(problems), 10)] {
			c.t.Error(problem)
		}
		c.t.Fatalf("there are %d problems among %d messages", len(problems), len(histories))
	}
	c.t.Logf("%d messages are confirmed, stored once and delivered", len(histories))
}

// problem says what is wrong with the deliveries of a message, or returns "".
func (h history) problem(m journal.Message) string {
	if len(h[journal.Confirmed]) != 1 {
		return "was not confirmed once"
	}
	audited := slices.Concat(h[journal.Fetched], h[journal.Held])
	delivered := slices.Concat(h[journal.Handled], audited)
	due := h[journal.Confirmed][0].Called.Add(journal.Delay - clockSlack)

	switch {
	case m.Purpose == journal.Postponed && len(delivered) == 0:
		return ""
	case m.Purpose == journal.Postponed:
		return "was delivered a day early"
	case len(h[journal.Handled]) == 0 || len(audited) == 0:
		return "never reached one of the groups"
	case m.Purpose == journal.Delayed && slices.ContainsFunc(delivered, func(e journal.Event) bool { return e.At.Before(due) }):
		return "was delivered before its delay had ended"
	case m.Purpose == journal.Retried && lastAttempt(h[journal.Handled]) < 2:
		return "did not come again after its nack"
	case m.Purpose == journal.Abandoned && len(h[journal.Held]) == 0 && lastAttempt(audited) < 2:
		return "did not come again after its lease had ended"
	case len(h[journal.Held]) > 0 && lastAttempt(audited) > h[journal.Held][0].Attempt:
		return "was delivered while it was leased"
	case repeatsAnAttempt(audited):
		return "was delivered twice as one attempt"
	case fetchedAfterAck(audited, h[journal.Acked]):
		return "was delivered after its ack"
	default:
		return ""
	}
}

func lastAttempt(deliveries []journal.Event) (last int) {
	for _, d := range deliveries {
		last = max(last, d.Attempt)
	}
	return last
}

func repeatsAnAttempt(deliveries []journal.Event) bool {
	attempts := map[int]bool{}
	for _, d := range deliveries {
		attempts[d.Attempt] = true
	}
	return len(attempts) < len(deliveries)
}

func fetchedAfterAck(deliveries, acks []journal.Event) bool {
	for _, ack := range acks {
		if slices.ContainsFunc(deliveries, func(d journal.Event) bool { return d.Called.After(ack.At) }) {
			return true
		}
	}
	return false
}

// checkTopic returns how a topic differs from one copy of each message with a purpose, in the order of its key.
// With no purpose, it must have every message, at the place that its confirmation named.
func (c *cluster) checkTopic(topic string, histories map[journal.Message]history, purpose journal.Purpose) (problems []string) {
	c.t.Helper()
	report := func(m journal.Message, format string, args ...any) {
		problems = append(problems, fmt.Sprintf("in %s, %+v ", topic, m)+fmt.Sprintf(format, args...))
	}
	copies := map[journal.Message]int{}
	lastOfKey := map[string]int{}
	for _, d := range c.readAll(topic) {
		var m journal.Message
		must(c.t, json.Unmarshal(d.Body, &m))
		copies[m]++
		confirmations := histories[m][journal.Confirmed]
		switch {
		case len(confirmations) == 0:
			report(m, "is stored, and was never confirmed")
		case purpose == "" && (d.Partition != confirmations[0].Partition || d.Offset != confirmations[0].Offset):
			report(m, "is at %d/%d, and was confirmed at %d/%d", d.Partition, d.Offset, confirmations[0].Partition, confirmations[0].Offset)
		case purpose != journal.Forwarded && !slices.Equal(d.Headers["Purpose"], []string{string(m.Purpose)}):
			report(m, "has the headers %v", d.Headers)
		case d.Key != "" && m.Number < lastOfKey[d.Key]:
			report(m, "follows number %d of its key", lastOfKey[d.Key])
		}
		lastOfKey[d.Key] = m.Number
	}
	for m := range histories {
		want := 0
		if purpose == "" || m.Purpose == purpose {
			want = 1
		}
		if copies[m] != want {
			report(m, "has %d copies, want %d", copies[m], want)
		}
	}
	return problems
}

// readAll returns a topic's messages, one partition after another.
func (c *cluster) readAll(topic string) (all []*client.Delivery) {
	c.t.Helper()
	info, err := c.sdk.Topic(c.t.Context(), topic)
	must(c.t, err)
	for _, p := range info.Partitions {
		var from client.Position
		for {
			page, err := c.sdk.Read(c.t.Context(), topic, p.ID, from, 10_000)
			must(c.t, err)
			if len(page) == 0 {
				break
			}
			all = append(all, page...)
			from = client.AtOffset(page[len(page)-1].Offset + 1)
		}
	}
	return all
}
