package oversight

func (r *rehearsal) watchFigures() { r.found() }
