package machine

import "time"

// Limits are the sizes that a node works with. The simulator shrinks them, so
// that what is rare in production happens in every run. Those marked "replicated"
// shape the state of a partition, and must be equal on all nodes.
type Limits struct {
	SectorBytes  int // The unit that a power cut keeps or loses whole. Fixed when a folder is made.
	WALBytes     int // Each of the two WAL files. When one fills, a checkpoint starts.
	SegmentBytes int // A segment is sealed once it has this many.
	IndexBytes   int // A segment's index has one entry per this many.
	ChunkBytes   int // One step of a snapshot's transfer.

	BatchBytes   int // A producer's batch closes at this size.
	ReplyBytes   int // A fetch or read returns no more, except that it returns at least one message.
	PendingBytes int // Requests at a front end. Past it they are refused with too_many_requests.

	DedupIDs  int // Replicated. Ids in a partition's window. Past it, batches with new ids are refused.
	Unsettled int // Replicated. Delivered, unsettled messages of a group in a partition. Past it, only those are delivered.

	RecentChanges int           // Catalogue changes kept for peers. One that is further behind gets the whole.
	Patience      time.Duration // How long a front end holds and retries a request.
}

// DefaultLimits returns the limits of production.
func DefaultLimits() Limits {
	return Limits{
		SectorBytes:   4096,
		WALBytes:      16 << 20,
		SegmentBytes:  64 << 20,
		IndexBytes:    32 << 10,
		ChunkBytes:    1 << 20,
		BatchBytes:    256 << 10,
		ReplyBytes:    1 << 20,
		PendingBytes:  128 << 20,
		DedupIDs:      4_000_000,
		Unsettled:     100_000,
		RecentChanges: 256,
		Patience:      4 * time.Second, // NATS clients give up after five.
	}
}
