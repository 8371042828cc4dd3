package queue

import "github.com/detq/detq/internal/wire"

// A messageState is the state of a tracked message.
type messageState uint8

// The numbers are part of the format.
const (
	stateLeased       messageState = iota // A consumer has the message, until its due time.
	stateWaiting                          // It was nacked or is delayed, and waits until its due time.
	stateLeaseExpired                     // It is ready because its lease ran out.
	stateReady                            // It is ready for any other reason.
	stateExhausted                        // Its last visibility timeout ran out. The next fetch makes it a dead letter.
)

// hasTimer reports whether the state ends by itself, at the message's due time.
func (s messageState) hasTimer() bool { return s == stateLeased || s == stateWaiting }

// awaitsConsumer reports whether the consumer that last got the message has neither nacked nor released it.
func (s messageState) awaitsConsumer() bool {
	return s == stateLeased || s == stateLeaseExpired || s == stateExhausted
}

// A trackedMessage is the state of an unsettled message that is behind the cursor and not parked.
type trackedMessage struct {
	key   KeyHash
	lease wire.LeaseID // The lease whose receipt counts, or zero if none does.
	// due is when the lease or the wait ends. For a returned message that is ready,
	// it is when the message came back, which decides when it has its turn.
	due     wire.Stamp
	attempt wire.Attempt // How many attempts count against the message.
	// extra makes the entry stand for a run: this message and that many after it. A large batch with
	// one delay thus takes one entry. Only messages with no key and no attempt form runs.
	extra      uint32
	state      messageState
	suspect    bool // A lease on the message has run out, so it may be what crashes its consumers.
	visibility bool // Its newest lease is a visibility timeout.
}

// maxRunLength bounds how many messages are added to a run, so that [trackedMessage.extra] cannot overflow.
const maxRunLength = 1 << 30

// count returns how many messages the entry stands for.
func (m trackedMessage) count() int { return int(m.extra) + 1 }

// isInBackoff reports whether the message waits for a time since a consumer has given it back.
func (m trackedMessage) isInBackoff() bool { return m.state == stateWaiting && m.lease != 0 }
