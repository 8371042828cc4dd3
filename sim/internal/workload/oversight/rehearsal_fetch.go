package oversight

func (r *rehearsal) waitForMessages() { r.found() }
