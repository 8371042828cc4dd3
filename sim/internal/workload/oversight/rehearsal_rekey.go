package oversight

func (r *rehearsal) changeKeys() { r.found() }
