package oversight

func (r *rehearsal) redriveDeadLetters() { r.found() }
