// Package queue is the replicated state machine of one partition. It decides which messages
// are stored, which consumer has which message, and when messages are dropped.
//
// A [Queue] is a function of the committed log: replicas that are given the same entries reach
// the same state and emit the same effects. It reads no clock and no disk. Time comes from the
// stamp on each [Entry], and message bodies stay in the store, where the queue knows them only
// by offset. A Queue is not safe for concurrent use.
//
// # The life of a message in a group
//
// Each consumer group has a cursor for each priority, which is mostly only one. The messages from the cursor on are the group's backlog,
// and take no memory. A lease assignment ([LeaseAssignment]) moves the cursor past the messages that it looks at.
//
//	backlog ──── an earlier message of its key is in the way ────▶ parked
//	   │                                                             │
//	   │◀────────────────────── its turn comes ──────────────────────┘
//	   │
//	   ├── not due yet ──▶ waiting ── due ──▶ ready
//	   │                      ▲               │   ▲
//	   │ fetch                │ nack with     │   │ nack, release, or
//	   │                      │ a delay       │   │ the lease runs out
//	   │                      │         fetch ▼   │
//	   │                  ┌───┴───────────────────┴───┐
//	   └─────────────────▶│          leased           │
//	                      └───┬───────────────────┬───┘
//	             ack, forward │                   │ reject, or the last attempt fails
//	                          ▼                   ▼
//	                       settled             settled, with a dead letter in the outbox
//
// A message that is waiting, ready or leased is tracked: it has a [trackedMessage] with its
// attempts and its lease. A parked message takes about a byte, and a settled one nothing.
// A message that is published with a delay is mostly deferred instead of waiting: only the partition's [delayTable] has it.
// Any message that is not leased is also settled, without a delivery, once its TTL has ended.
//
// # A fetch
//
// The queue needs a message's key, size and due time to lease it, and cannot read them. So
// a fetch takes three steps, of which only the last changes the state:
//
//  1. The leader asks for [Queue.Candidates], and reads them from the store.
//  2. It proposes a lease assignment, with a slot for each waiting fetch and the metadata of what it has read.
//  3. Every replica applies that, and decides alike which messages are leased, parked or dropped.
//
// # Where to read
//
// Start at [Queue.Step] in queue.go. From there:
//
//   - Publishing: publish.go, producers.go (retries of batches), dedup_table.go (message ids).
//   - A group's state: group.go, lane.go, tracked_message.go, key_queue.go, ready.go, group_index.go.
//   - Priorities and filters: priority_table.go (the partition), priorities.go (a group), filter.go.
//   - A group's rate and max-leased: throttle.go, allot.go. Fetches with a min: gathering.go.
//   - Delays: delay_table.go (the partition), deferral.go (a group).
//   - Memory: memory.go.
//   - Fetching: candidates.go and lookahead.go (the leader), assign.go and assign_turns.go (every replica).
//   - Acks, nacks and expiry: settle.go, visibility.go (SQS), idempotency.go (retries of requests).
//   - Forwards, dead letters and redrives: outbox.go, redrive.go.
//   - Dropping messages: retention.go and room.go (from the front), sift.go and gaps.go (from between others).
//   - Backups and recovery: backup_pin.go, downtime.go, unclean_recovery.go.
//   - Formats: entry.go, snapshot.go, upgrade.go. The frozen rules of version 1: version1.go, version1_assign.go.
//
// Each type states its invariants, and invariants.go asserts the cheap ones after every entry.
// The scripts in testdata show the behaviour, one story to a file.
package queue
