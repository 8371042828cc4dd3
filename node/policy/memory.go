package policy

import "github.com/detq/detq/internal/machine"

// DefaultMemory returns the budget of a node that was given none. It takes the limit of the node's container and the memory
// of its machine, of which either is zero if it is not known. A process may take a quarter more than its budget.
func DefaultMemory(container, total uint64) int64 {
	const unknownMachine = 4 << 30
	if total == 0 {
		total = max(container, unknownMachine)
	}
	budget := total / 2
	if container > 0 && container <= total {
		budget = container / 4 * 3
	}
	return max(int64(budget), machine.MinMemory)
}

// GCPercent returns by how much Go's heap may grow between two collections, given what was live after the last and how much is in
// the tables of ids and delays. Go's default lets the heap double, which pays for the work of marking it. Those tables
// have no pointers and take no such work, so they count for only a tenth. The result moves in steps, so that it seldom changes.
func GCPercent(live, tables int64) int {
	const step = 5
	if live <= 0 {
		return 100
	}
	tables = min(tables, live)
	return int((100*(live-tables)+10*tables)/live+step-1) / step * step
}
