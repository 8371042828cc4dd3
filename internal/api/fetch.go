package api

// Most returns how many messages the fetch may get. Without Max, that is Min, or one.
func (r *Fetch) Most() int {
	if r.Max != nil {
		return *r.Max
	}
	return min(max(r.Min, 1), MaxMessages)
}
