package oversight

func (r *rehearsal) countCosts() { r.found() }
