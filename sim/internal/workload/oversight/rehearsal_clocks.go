package oversight

func (r *rehearsal) setClocks() { r.found() }
