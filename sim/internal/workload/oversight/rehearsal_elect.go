package oversight

func (r *rehearsal) electAmidLosses() { r.found() }
