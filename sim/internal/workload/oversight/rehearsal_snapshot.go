package oversight

func (r *rehearsal) catchUpBySnapshot() { r.found() }
