package linearizability

import "fmt"

// A jobState models one message in one group. What no client saw, it allows where other
// evidence does: a delivery whose reply was lost, a return with its key, a dead letter.
type jobState struct {
	newest  LeaseID
	void    bool // The newest lease that a client saw no longer counts.
	settled bool
}

func (s jobState) String() string {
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

// A move is all that the model knows of a mention.
type move struct {
	lease LeaseID
	traits
}

type traits uint16

const (
	fetches traits = 1 << iota
	settles
	inDoubt
	wasOK
	wasSettled
	mayVanish
	mayBeVoid
	mayFail
	anyLease // The history does not say which.
)

func (t traits) has(some traits) bool { return t&some != 0 }

func (t traits) when(holds bool) traits {
	if holds {
		return t
	}
	return 0
}

func (x *index) appendMoves(moves []move, j *job) []move {
	common := mayVanish.when(j.mayVanish()) | anyLease.when(!x.numbered(j))
	for _, m := range j.mentions {
		t := common | fetches | settles.when(j.group.AtMostOnce)
		if m.Kind != Fetch {
			t = common | x.traitsOfVerb(m)
		}
		moves = append(moves, move{m.Message.Lease, t})
	}
	return moves
}

func (x *index) traitsOfVerb(m mention) traits {
	j, verdict := m.job, m.Message.Verdict
	t := settles.when(m.Kind == Ack || m.Kind == Reject) | inDoubt.when(m.Outcome == Unknown) | wasOK.when(verdict == OK) | wasSettled.when(verdict == AlreadySettled)
	if t.has(inDoubt | wasOK | wasSettled) {
		return t
	}
	end := x.ending(j, m.Message.Lease)
	t |= mayBeVoid.when(precedes(end.sentBackAt, m.end()) || j.unseen(m.end()) && x.mayBeSuperseded(m, end))
	// An extension also fails once the message has been returned, or its key has moved on.
	return t | mayFail.when(m.Kind == Extend && (precedes(end.returnedAt, m.end()) || j.lane() != ""))
}

// mayBeSuperseded reports whether the attempts leave room for an unseen delivery after a mention's.
func (x *index) mayBeSuperseded(m mention, end ending) bool {
	if !x.hasAttempts || !x.spend(len(m.job.deliveries)) {
		return true
	}
	for _, next := range m.job.deliveries {
		if next.Message.Lease > m.Message.Lease {
			return next.Message.Attempt > m.Message.Attempt+1 || end.mayRefund && next.Message.Attempt > m.Message.Attempt
		}
	}
	return true
}

func (m move) apply(s jobState) (bool, jobState) {
	current := !s.settled && (m.has(anyLease) || !s.void && s.newest == m.lease)
	switch {
	case m.has(fetches):
		return !s.settled && (m.has(anyLease) || m.lease > s.newest), jobState{newest: m.lease, settled: m.has(settles)}
	case m.has(inDoubt | wasOK):
		s.settled = s.settled || current && m.has(settles)
		return current || m.has(inDoubt), s
	case m.has(wasSettled):
		return s.settled || m.has(mayVanish), jobState{settled: true}
	case current && !m.has(mayFail|anyLease):
		s.void = true
		return m.has(mayBeVoid), s
	default:
		return !s.settled, s
	}
}

func jobObject(j *job, moves []move) object[jobState] {
	o := object[jobState]{name: j.String()}
	for i, m := range j.mentions {
		o.steps = append(o.steps, step[jobState]{m.Op, m.Message, moves[i].apply})
	}
	return o
}

// appendStory writes down all that a search of a job depends on: the traits, and how
// leases and events compare. It writes nothing for a long story, which would not come again.
func appendStory(story []byte, j *job, moves []move) []byte {
	const longest = 16
	if len(moves) > longest {
		return story
	}
	for i, m := range j.mentions {
		var lower byte       // How many have a lower lease.
		var overlapping byte // Mentions are in order of their calls, so this says which begin before it ends.
		for k, other := range j.mentions {
			if moves[k].lease < moves[i].lease {
				lower++
			}
			if other.Call <= m.end() {
				overlapping++
			}
		}
		if moves[i].lease != 0 {
			lower++ // Zero is the lease of the first state.
		}
		story = append(story, byte(moves[i].traits), byte(moves[i].traits>>8), lower, overlapping)
	}
	return story
}
