package oversight

func (r *rehearsal) admitNodes() { r.found() }
