package linearizability

import (
	"cmp"
	"fmt"
	"slices"
)

// A deliveryState models one message in one group. The model allows an event that no client saw only where other evidence
// makes it possible: a delivery whose reply was lost, a return together with an earlier message of its key, a dead letter, or an expiry.
type deliveryState struct {
	newest  LeaseID // The newest lease that a client saw, or zero.
	void    bool    // That lease has ended in a way that no client saw.
	settled bool
}

func (s deliveryState) String() string {
	switch {
	case s.settled:
		return "settled"
	case s.newest == 0:
		return "not settled, and under no known lease"
	case s.void:
		return fmt.Sprintf("not settled; lease %d is void", s.newest)
	default:
		return fmt.Sprintf("not settled; lease %d is the newest", s.newest)
	}
}

// A transition is all that the model knows of a mention.
type transition struct {
	lease LeaseID
	traits
}

type traits uint16

const (
	fetches     traits = 1 << iota // It is a delivery.
	restarts                       // It is a seek or a purge. With neither of these two traits, it names a receipt.
	settles                        // If it takes effect, the message is settled.
	inDoubt                        // Its outcome is unknown.
	wasOK                          // Its verdict was ok.
	wasSettled                     // Its verdict was already_settled. With none of these three traits, it was lease_lost.
	mayVanish                      // The message can be settled without an ack.
	mayBeVoid                      // Its lease can have ended in a way that no client saw.
	mayFail                        // It can get lease_lost though its lease is the newest.
	anyLease                       // The history does not say which lease it is about.
	mayBeFenced                    // A seek or a purge can have come between its fetch and itself.
)

func (t traits) has(some traits) bool { return t&some != 0 }

// when returns the traits if the condition is true, and otherwise none.
func (t traits) when(condition bool) traits {
	if condition {
		return t
	}
	return 0
}

// withResets returns a message whose mentions include the seeks and purges that can have affected it.
func (x *index) withResets(gm *groupMessage) *groupMessage {
	if len(gm.resets) == 0 || !x.spend(workPerStep*len(gm.resets)) {
		return gm
	}
	whole := *gm
	whole.mentions = slices.Clone(gm.mentions)
	for _, reset := range gm.resets {
		// The search could put a reset of unknown outcome last, so such a one matters only if it explains a delivery.
		if e := x.effectOn(gm.location, reset); e&rewinds != 0 || (e == passesOver && reset.Outcome == Done) {
			whole.mentions = append(whole.mentions, mention{Op: reset, Message: &Message{}, groupMessage: gm})
		}
	}
	slices.SortStableFunc(whole.mentions, func(a, b mention) int { return cmp.Compare(a.Call, b.Call) })
	return &whole
}

// appendTransitions appends a transition for each of some mentions of a message.
func (x *index) appendTransitions(transitions []transition, gm *groupMessage, mentions []mention) []transition {
	common := anyLease.when(!x.leasesKnown(gm))
	for _, m := range mentions {
		t := common
		switch m.Kind {
		case Fetch:
			t |= fetches | settles.when(gm.group.AtMostOnce)
		case Seek, Purge:
			t |= restarts | settles.when(x.effectOn(gm.location, m.Op) == passesOver)
		default:
			t |= x.traitsOfVerb(m)
		}
		transitions = append(transitions, transition{m.Message.Lease, t})
	}
	return transitions
}

func (x *index) traitsOfVerb(m mention) traits {
	gm := m.groupMessage
	verdict := m.Message.Verdict
	t := settles.when(m.Kind == Ack || m.Kind == Reject) |
		inDoubt.when(m.Outcome == Unknown) |
		wasOK.when(verdict == OK) |
		wasSettled.when(verdict == AlreadySettled)
	if t.has(inDoubt | wasOK) {
		return t
	}
	fetched := cmp.Or(m.fetch, &Op{Visibility: true})
	fenced := x.mayResetWithin(gm.resets, fetched.Call, m.Return)
	if t.has(wasSettled) {
		// To SQS, a message that a purge or a seek has passed over is as gone as a deleted one.
		return t | mayVanish.when(x.mayVanishBy(m)) | mayBeFenced.when(fenced && fetched.Visibility)
	}
	t |= mayBeFenced.when(fenced)
	end := x.leaseEnd(gm, m.Message.Lease)
	t |= mayBeVoid.when(precedes(end.keyReturnedAt, m.end()) || (gm.unseen(m.end()) && x.mayBeSuperseded(m, end)))
	// An extension also fails once the message has been returned, or its key has moved on.
	return t | mayFail.when(m.Kind == Extend && (precedes(end.returnedAt, m.end()) || gm.orderKey() != ""))
}

// mayBeSuperseded reports whether the attempt numbers leave room for an unseen delivery after the one that a mention names.
func (x *index) mayBeSuperseded(m mention, end leaseEnd) bool {
	if !x.hasAttempts || !x.spend(len(m.groupMessage.deliveries)) {
		return true
	}
	for _, next := range m.groupMessage.deliveries {
		if next.Message.Lease > m.Message.Lease {
			if x.mayResetWithin(m.groupMessage.resets, m.Call, next.Return) {
				return true // A seek starts the attempts again, so the next one's number says nothing of those before.
			}
			skipsAnAttempt := next.Message.Attempt > m.Message.Attempt+1
			return skipsAnAttempt || (end.mayRefund && next.Message.Attempt > m.Message.Attempt)
		}
	}
	return true
}

// apply reports whether the transition is possible in a state, and returns the state after it.
func (m transition) apply(s deliveryState) (bool, deliveryState) {
	isNewest := !s.void && s.newest == m.lease
	current := !s.settled && (m.has(anyLease) || isNewest) // Whether its receipt is still good.
	switch {
	case m.has(fetches):
		return !s.settled && (m.has(anyLease) || m.lease > s.newest), deliveryState{newest: m.lease, settled: m.has(settles)}
	case m.has(restarts):
		return true, deliveryState{newest: s.newest, void: true, settled: m.has(settles)}
	case m.has(mayBeFenced):
		return true, s
	case m.has(inDoubt | wasOK):
		s.settled = s.settled || (current && m.has(settles))
		return current || m.has(inDoubt), s
	case m.has(wasSettled):
		return s.settled || m.has(mayVanish), deliveryState{settled: true}
	case current && !m.has(mayFail|anyLease):
		s.void = true
		return m.has(mayBeVoid), s
	default:
		return !s.settled, s
	}
}

func deliveryObject(gm *groupMessage, transitions []transition) object[deliveryState] {
	o := object[deliveryState]{name: gm.String()}
	for i, m := range gm.mentions {
		o.steps = append(o.steps, step[deliveryState]{m.Op, m.Message, transitions[i].apply})
	}
	return o
}

// appendSignature appends all that the search of a message depends on: each mention's traits, and how their leases and
// events compare. Two messages with the same signature get the same verdict. For a message with
// many mentions it appends nothing, since no other would be likely to share its signature.
func appendSignature(signature []byte, gm *groupMessage, transitions []transition) []byte {
	const longest = 16
	if len(transitions) > longest {
		return signature
	}
	for i, m := range gm.mentions {
		var lower byte       // How many mentions have a lower lease.
		var overlapping byte // Mentions are sorted by call, so this count says which begin before m ends.
		for k, other := range gm.mentions {
			if transitions[k].lease < transitions[i].lease {
				lower++
			}
			if other.Call <= m.end() {
				overlapping++
			}
		}
		if transitions[i].lease != 0 {
			lower++ // The initial state has lease zero, which must stay distinct.
		}
		signature = append(signature, byte(transitions[i].traits), byte(transitions[i].traits>>8), lower, overlapping)
	}
	return signature
}
