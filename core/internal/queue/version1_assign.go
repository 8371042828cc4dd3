package queue

// This file chooses the messages of a lease assignment at version 1. Like all rules of that version, it is frozen.

// assignByOffset delivers the lowest offsets first, whatever their keys and attempts.
func (a *assigner) assignByOffset() {
	for i := range a.cmd.Messages {
		goOn := a.assignOne(&a.cmd.Messages[i])
		if !goOn {
			return
		}
	}
	a.result.WantsMore = a.hasOpenSlot()
}

// assignOne delivers, parks, delays or drops one message, and reports whether later ones are worth a look.
func (a *assigner) assignOne(meta *MessageMeta) bool {
	l := a.lane
	now := l.queue.now
	c := l.locate(meta)
	switch {
	case c.location == unavailable:
		return true
	case meta.Foreign || meta.expired(now):
		a.drop(c)
		return true
	case c.location == atCursor && l.unsettledCapacity() <= 0:
		return false
	}
	isDue := meta.Due <= now
	if isDue && !a.fits(c) {
		a.nextSlot()
	}
	inOrder := a.isNextOfKey(c)
	switch {
	case isDue && !a.hasOpenSlot():
		return false
	case !inOrder && c.location != atCursor: // It stays in its key queue.
	case !inOrder && l.config.Order == ByPartition:
		return false
	case !inOrder:
		a.parkBehindKey(c)
	case !isDue:
		a.delay(c)
	default:
		a.deliver(c)
	}
	return true
}
