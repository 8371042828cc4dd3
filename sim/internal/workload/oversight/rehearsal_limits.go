package oversight

func (r *rehearsal) reachLimits() { r.found() }
