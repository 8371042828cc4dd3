package oversight

func (r *rehearsal) repairSegments() { r.found() }
