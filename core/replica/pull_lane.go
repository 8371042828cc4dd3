package replica

import (
	"github.com/detq/detq/internal/machine"
)

// A pullLane lets a node pull only a few snapshots at once. The others wait their turn, in the order of their offers.
//
// Invariant: count is at most Limits.Pulls, and stateBytes exceeds Limits.LogBytes only while there is a single pull.
type pullLane struct {
	count      int
	stateBytes int
	waiting    []*pull // Some may have ended.
}

// admit lets the waiting pulls begin for which there is room now.
func (l *pullLane) admit(limits machine.Limits) {
	for len(l.waiting) > 0 {
		p := l.waiting[0]
		r := p.replica
		fits := l.count == 0 || l.count < limits.Pulls && l.stateBytes+p.StateBytes <= limits.LogBytes
		if r.pull == p && !fits {
			return
		}
		l.waiting[0] = nil
		l.waiting = l.waiting[1:]
		if r.pull != p {
			continue
		}
		l.count++
		l.stateBytes += p.StateBytes
		p.admitted = true
		p.progressAt = r.host.env.Now
		r.continuePull()
	}
}

// leave gives up the place of a pull that has ended.
func (l *pullLane) leave(p *pull) {
	if !p.admitted {
		return
	}
	l.count--
	l.stateBytes -= p.StateBytes
	if l.count < 0 {
		p.replica.panicf("ending a pull while the host counts none of its kind")
	}
}
