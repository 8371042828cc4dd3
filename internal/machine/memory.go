package machine

// MinMemory is the smallest budget that a node runs with. Its WAL, its peers' frames and its NATS server need about half of that.
const MinMemory = 256 << 20

// defaultMemory is the budget of [DefaultLimits]. A server puts the machine's own in its place.
const defaultMemory = 2 << 30

// WithMemory returns the limits with a node's memory budget divided among its uses. What they
// leave is for the messages that the last checkpoints do not have yet, for NATS, and for garbage.
func (l Limits) WithMemory(budget int) Limits {
	l.StateBytes = budget / 2
	// More of these would only make requests wait for longer.
	l.PendingBytes = min(budget/8, 160<<20)
	l.WaitingBytes = min(budget/8, 128<<20)
	l.HoldingBytes = min(budget/4, 320<<20)
	l.ReplyRoomBytes = min(budget/16, 512<<20)
	l.ReadBytes = min(budget/16, 256<<20)
	l.LogBytes = min(budget/8, 1<<30)
	return l
}

// Memory is what a node has charged to the shares of its budget, in bytes.
type Memory struct {
	State int // Partitions and the catalog.
	// Tables is the part of State that is in the tables of ids and delays, which cost the garbage collector nothing.
	Tables   int
	Requests int
	Replies  int
	Reads    int
}
