package oversight

func (r *rehearsal) reclaimSpace() { r.found() }
