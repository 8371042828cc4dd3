package machine

// A Worklist is a set that keeps the order of arrival, so that working through it
// is deterministic. The zero Worklist is empty.
type Worklist[T comparable] struct {
	items []T
	has   map[T]struct{}
}

// Add puts an item on the list, unless it is there.
func (w *Worklist[T]) Add(item T) {
	if _, ok := w.has[item]; ok {
		return
	}
	if w.has == nil {
		w.has = map[T]struct{}{}
	}
	w.has[item] = struct{}{}
	w.items = append(w.items, item)
}

// Take empties the list and returns what was on it.
func (w *Worklist[T]) Take() []T {
	items := w.items
	w.items = nil
	for _, item := range items {
		delete(w.has, item) // Unlike clear, this does not cost as much as the map once held.
	}
	return items
}
