package oversight

func (r *rehearsal) pageThroughLists() { r.found() }
