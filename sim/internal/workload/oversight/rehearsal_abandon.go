package oversight

func (r *rehearsal) abandonTopic() { r.found() }
