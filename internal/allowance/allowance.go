// Package allowance shares out a number of bytes among tasks of a pure machine, and lets those wait that find none left.
//
// It is a semaphore without blocking: a task that has to wait is called back when others have given bytes back.
package allowance

import "fmt"

// An Allowance is some bytes that tasks take and give back. The tasks of one party get them in the order
// in which they have asked, and parties take turns.
//
// Invariant: more than the capacity is in use only while a single task has it all. Otherwise a task that is larger could never run.
type Allowance struct {
	capacity int
	used     int
	taken    int                // The part of used that is no task's.
	turns    []Party            // Those that have claims in waiting. The first has the next turn.
	waiting  map[Party][]*Claim // Oldest first. It may have claims that were released while they waited.
}

// A Party is whoever some tasks work for, such as a user.
type Party string

// A Claim is one task's part of an allowance.
type Claim struct {
	allowance *Allowance
	party     Party
	bytes     int
	granted   func() // Nil once it has been called.
	released  bool
}

// New returns an allowance of which nothing is in use.
func New(capacity int) *Allowance {
	return &Allowance{capacity: capacity, waiting: map[Party][]*Claim{}}
}

// Used returns how many bytes tasks have taken.
func (a *Allowance) Used() int { return a.used }

// SetTaken sets how many bytes are in use by something other than tasks.
func (a *Allowance) SetTaken(bytes int) {
	a.used += bytes - a.taken
	a.taken = bytes
}

// HasHalfLeftAfter reports whether half of the allowance would be free after some more bytes were taken.
func (a *Allowance) HasHalfLeftAfter(bytes int) bool {
	return len(a.waiting) == 0 && a.used+bytes <= a.capacity/2
}

// AnyWaiting reports whether some task may be waiting.
func (a *Allowance) AnyWaiting() bool { return len(a.waiting) > 0 }

// Claim returns a claim to some bytes. It takes effect with [Claim.Await].
func (a *Allowance) Claim(party Party, bytes int) *Claim {
	return &Claim{allowance: a, party: party, bytes: bytes}
}

// Await calls granted when the claim has its bytes: at once if they are free and no other task waits, and never if it is released first.
func (c *Claim) Await(granted func()) {
	a := c.allowance
	if len(a.waiting) == 0 && a.fits(c) {
		a.used += c.bytes
		granted()
		return
	}
	c.granted = granted
	if a.waiting[c.party] == nil {
		a.turns = append(a.turns, c.party)
	}
	a.waiting[c.party] = append(a.waiting[c.party], c)
}

func (a *Allowance) fits(c *Claim) bool { return a.used == 0 || a.used+c.bytes <= a.capacity }

// Release gives the claim's bytes back, or withdraws it if it still waits. It must follow [Claim.Await].
// It does nothing for nil, or for a claim that has been released. Other tasks go on only at the next [Allowance.Grant].
func (c *Claim) Release() {
	if c == nil || c.released {
		return
	}
	c.released = true
	if c.granted != nil {
		c.granted = nil
		return
	}
	c.allowance.used -= c.bytes
	if c.allowance.used < 0 {
		panic(fmt.Sprintf("allowance: releasing %d bytes leaves %d in use", c.bytes, c.allowance.used))
	}
}

// Released reports whether [Claim.Release] has been called.
func (c *Claim) Released() bool { return c.released }

// Shrink gives back all but some of the bytes of a claim that has been granted. It does nothing for nil.
func (c *Claim) Shrink(bytes int) {
	if c != nil && !c.released && bytes < c.bytes {
		c.allowance.used -= c.bytes - bytes
		c.bytes = bytes
	}
}

// Grant lets the waiting tasks go on for which there are bytes now, and reports whether there were any.
func (a *Allowance) Grant() (anyGranted bool) {
	for len(a.turns) > 0 {
		c := a.waiting[a.turns[0]][0]
		if !c.released && !a.fits(c) {
			break
		}
		a.endTurn()
		if c.released {
			continue
		}
		granted := c.granted
		c.granted = nil
		a.used += c.bytes
		granted()
		anyGranted = true
	}
	return anyGranted
}

// endTurn removes the oldest claim of the party whose turn it is.
func (a *Allowance) endTurn() {
	party := a.turns[0]
	a.turns = a.turns[1:]
	claims := a.waiting[party]
	claims[0] = nil
	if len(claims) == 1 {
		delete(a.waiting, party)
		return
	}
	a.waiting[party] = claims[1:]
	a.turns = append(a.turns, party)
}
