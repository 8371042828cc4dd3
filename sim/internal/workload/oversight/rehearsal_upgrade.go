package oversight

func (r *rehearsal) holdVersion() { r.found() }
