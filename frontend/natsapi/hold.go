package natsapi

import (
	"maps"
	"slices"

	"github.com/detq/detq/frontend/edge"
	"github.com/detq/detq/internal/allowance"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
)

// A client that asks for no replies can publish faster than a node stores, and would not hear of a refusal. So the
// edge gives the node only a window of such publishes, holds the rest, and has the NATS server slow their senders down.
// It does that for each topic by itself, so that nobody on another topic waits.

const (
	// heldOverheadBytes is what a request that is held takes besides its size.
	heldOverheadBytes = 256
	// A topic may have half of the window, and seven eighths of the room for holding.
	windowGreed, holdingGreed = 1, 7
	// A topic's senders are slowed once it has a 64th of the room for holding. A shorter burst is not worth what slowing costs.
	burstsPerRoom = 64
)

// A Room bounds the publishes without reply subjects that all the edges of a node have passed on, and those that they hold.
type Room struct {
	windowBytes, holdingBytes int

	lock       edge.Lock // Guards the fields below.
	unanswered int
	held       int
}

// NewRoom returns an empty room.
func NewRoom(lock edge.Lock, limits machine.Limits) *Room {
	// The window is half of the front end's pool for publishes, so the front end has no cause to refuse them.
	return &Room{lock: lock, windowBytes: limits.PendingBytes / 5, holdingBytes: limits.HoldingBytes}
}

// A flow is the publishes to one topic that have no reply subject and no response yet, and all that are held behind those.
// It is named by the subject <prefix>.pub.<topic>. Publishes on the subjects that the topic captures are in it too, and so keep their order.
//
// Invariant: while any request is held, a release is under way, or else some publish is unanswered and its response will begin one.
type flow struct {
	unanswered int
	held       []heldRequest // Oldest first.
	heldBytes  int
	releasing  bool
	slowed     []string // The subjects and patterns whose senders it has had slowed.
}

type heldRequest struct {
	machine.Request
	size int
}

func (r heldRequest) cost() int { return r.size + heldOverheadBytes }

// enterWindow charges a request to the window, unless it must wait. One that gets a reply costs nothing there.
func (r *Room) enterWindow(f *flow, caller machine.Caller) bool {
	size := windowSize(caller)
	r.lock.Lock()
	defer r.lock.Unlock()
	if size > 0 && f.unanswered > 0 && !allowance.IsFair(f.unanswered+size, r.unanswered+size, r.windowBytes, windowGreed) {
		return false
	}
	f.unanswered += size
	r.unanswered += size
	return true
}

func (r *Room) leaveWindow(f *flow, size int) {
	r.lock.Lock()
	defer r.lock.Unlock()
	f.unanswered -= size
	r.unanswered -= size
}

// hold adds a request to those that a flow holds, and reports whether there was room.
func (r *Room) hold(f *flow, request heldRequest) bool {
	r.lock.Lock()
	defer r.lock.Unlock()
	if !allowance.IsFair(f.heldBytes+request.cost(), r.held+request.cost(), r.holdingBytes, holdingGreed) {
		return false
	}
	f.held = append(f.held, request)
	f.heldBytes += request.cost()
	r.held += request.cost()
	return true
}

// takeHeld removes a flow's oldest request.
func (r *Room) takeHeld(f *flow) heldRequest {
	r.lock.Lock()
	defer r.lock.Unlock()
	oldest := f.held[0]
	f.held[0] = heldRequest{}
	f.held = f.held[1:]
	f.heldBytes -= oldest.cost()
	r.held -= oldest.cost()
	return oldest
}

// submitPublish passes a publish on to the node, unless it has to wait its turn.
func (e *Edge) submitPublish(subject string, submitted machine.Request, size int) {
	if !HasReplySubject(submitted.Caller) {
		submitted.Caller = withWindowSize(inFlow(submitted.Caller, subject), size)
	}
	request := heldRequest{submitted, size}
	passes, refusal := e.passOrHold(subject, request)
	switch {
	case passes:
		e.cfg.Host.Submit(request.Request, request.size)
	case refusal != nil:
		e.cfg.QueueReply(machine.Reply{Caller: withWindowSize(request.Caller, 0), Response: refusal})
	}
}

func (e *Edge) passOrHold(subject string, request heldRequest) (passes bool, refusal *api.Error) {
	e.lock.Lock()
	defer e.lock.Unlock()
	f := e.flows[subject]
	if f == nil && HasReplySubject(request.Caller) {
		return true, nil
	}
	if f == nil {
		f = &flow{}
		e.flows[subject] = f
	}
	room := e.cfg.Room
	if len(f.held) == 0 && !f.releasing && room.enterWindow(f, request.Caller) {
		return true, nil
	}
	if !room.hold(f, request) {
		return false, api.TooManyRequests.Errorf("publishes that ask for no reply come faster than this topic stores them, "+
			"and %d are waiting; send them as requests, and wait for the replies", len(f.held))
	}
	if f.slowed == nil && f.heldBytes > room.holdingBytes/burstsPerRoom {
		e.slow(f, append([]string{subject}, e.captures.byFlow[subject]...))
	}
	return false, nil
}

// slow has the senders on some subjects slowed for a flow. A pattern that
// has just moved to another topic may be wanted by two flows. The lock must be held.
func (e *Edge) slow(f *flow, patterns []string) {
	f.slowed = patterns
	for _, pattern := range patterns {
		e.slowedBy[pattern]++
		if e.slowedBy[pattern] == 1 {
			e.cfg.Conn.SetSlowed(pattern, true)
		}
	}
}

// stopSlowing is the reverse of [Edge.slow]. The lock must be held.
func (e *Edge) stopSlowing(f *flow) {
	for _, pattern := range f.slowed {
		e.slowedBy[pattern]--
		if e.slowedBy[pattern] == 0 {
			delete(e.slowedBy, pattern)
			e.cfg.Conn.SetSlowed(pattern, false)
		}
	}
	f.slowed = nil
}

// noteAnswered makes room in the window for a publish without a reply subject.
func (e *Edge) noteAnswered(caller machine.Caller) {
	e.lock.Lock()
	defer e.lock.Unlock()
	subject := flowOf(caller)
	f := e.flows[subject]
	if f == nil { // The edge has been closed.
		return
	}
	e.cfg.Room.leaveWindow(f, windowSize(caller))
	if len(f.held) > 0 && !f.releasing {
		f.releasing = true
		e.cfg.Host.After(0, func() { e.release(subject, f) }) // Submitting may block, which a reply must not.
	}
	e.tidy(subject, f)
}

// release submits the requests that a flow holds, as far as the window allows.
func (e *Edge) release(subject string, f *flow) {
	for {
		request, found := e.nextToRelease(subject, f)
		if !found {
			return
		}
		e.cfg.Host.Submit(request.Request, request.size)
	}
}

// nextToRelease takes a flow's oldest request if it may pass, and otherwise ends the release.
func (e *Edge) nextToRelease(subject string, f *flow) (heldRequest, bool) {
	e.lock.Lock()
	defer e.lock.Unlock()
	if len(f.held) > 0 && e.cfg.Room.enterWindow(f, f.held[0].Caller) {
		return e.cfg.Room.takeHeld(f), true
	}
	f.releasing = false
	e.tidy(subject, f)
	return heldRequest{}, false
}

// tidy lets a flow's senders go at full speed once it holds nothing, and forgets a flow that is over. The lock must be held.
func (e *Edge) tidy(subject string, f *flow) {
	if len(f.held) == 0 {
		e.stopSlowing(f)
	}
	if f.unanswered == 0 && len(f.held) == 0 && !f.releasing {
		delete(e.flows, subject)
	}
}

// Holds reports whether the edge has publishes that it has yet to submit.
func (e *Edge) Holds() bool {
	e.lock.Lock()
	defer e.lock.Unlock()
	for _, subject := range slices.Sorted(maps.Keys(e.flows)) {
		if f := e.flows[subject]; len(f.held) > 0 || f.releasing {
			return true
		}
	}
	return false
}

// abandonFlows gives back all that the edge has of the room, and returns the callers of the requests that it held.
func (e *Edge) abandonFlows() (callers []machine.Caller) {
	e.lock.Lock()
	defer e.lock.Unlock()
	room := e.cfg.Room
	for _, subject := range slices.Sorted(maps.Keys(e.flows)) {
		f := e.flows[subject]
		for len(f.held) > 0 {
			callers = append(callers, withWindowSize(room.takeHeld(f).Caller, 0))
		}
		room.leaveWindow(f, f.unanswered)
		e.tidy(subject, f)
	}
	clear(e.flows)
	return callers
}
