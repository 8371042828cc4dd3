// Package journal is what the upgrade tests and their workload share: the names of the topics,
// what becomes of each message, and the events that the workload prints as JSON Lines.
package journal

import (
	"time"

	"github.com/detq/detq/client"
)

// The topics and groups of the workload.
const (
	Orders      = "orders"   // All publishes go here.
	Invoices    = "invoices" // A target of forwards, with a replica on each node.
	Receipts    = "receipts" // A target of forwards with one replica, so that they wait in the outbox while its node is down.
	DeadLetters = "rejected" // The dead-letter topic of Billing. It too has one replica.

	Billing = "billing" // A group of Orders with key order, which is read with Consume.
	Audit   = "audit"   // A group of Orders with no order, which is read with Fetch and Ack.
)

// Delay is how long a [Delayed] message waits.
const Delay = 2 * time.Second

// A Purpose says what the workload does with a message.
type Purpose string

// The purposes of messages.
const (
	Plain     Purpose = "plain"     // Both groups ack it.
	Delayed   Purpose = "delayed"   // It is published with Delay.
	Forwarded Purpose = "forwarded" // Billing forwards it to Invoices and Receipts.
	Rejected  Purpose = "rejected"  // Billing makes it a dead letter.
	Retried   Purpose = "retried"   // Billing nacks its first attempt.
	Abandoned Purpose = "abandoned" // Audit lets the lease of its first attempt end.
	Postponed Purpose = "postponed" // Its delay outlasts the test. Each workload publishes one.
)

// A Message is the body of one of the workload's messages.
type Message struct {
	Producer string  `json:"producer"`
	Number   int     `json:"number"` // It rises with each publish of the producer.
	Purpose  Purpose `json:"purpose"`
}

// A Kind says what an [Event] reports.
type Kind string

// The kinds of events.
const (
	Confirmed Kind = "confirmed" // A publish has succeeded.
	Handled   Kind = "handled"   // A handler of Billing has begun.
	Fetched   Kind = "fetched"   // Audit has got a message.
	Acked     Kind = "acked"     // Audit has acked it.
	Held      Kind = "held"      // Audit has got the message that this workload keeps leased until it is told to finish.
	Finished  Kind = "finished"  // Every publish has its outcome, and no more follow.
)

// An Event is a line of the journal.
type Event struct {
	Kind      Kind             `json:"kind"`
	Message   Message          `json:"message"`
	Partition client.Partition `json:"partition"`
	Offset    client.Offset    `json:"offset"`
	Attempt   int              `json:"attempt"`
	Called    time.Time        `json:"called"` // When the publish or the fetch began.
	At        time.Time        `json:"at"`
}
