package machine

import (
	"time"

	"github.com/detq/detq/internal/api"
)

// Limits are the sizes that a node works with. The simulator shrinks them, so
// that what is rare in production happens in every run. Those marked "replicated"
// shape the state of a partition, and must be equal on all nodes.
type Limits struct {
	SectorBytes      int // The unit that a power cut keeps or loses whole. Fixed when a directory is made.
	WALBytes         int // Each of the two WAL files. When one fills, a checkpoint starts.
	BulkBytes        int // A full WAL file with this many bytes of messages is kept, so that those need no copy.
	BulkFrameBytes   int // That is only if its frames have this many on average. Smaller ones need the quick syncs of a reused file.
	SegmentBytes     int // A segment is sealed once it has this many.
	IndexBytes       int // A segment's index has one entry per this many.
	ChunkBytes       int // One step of a snapshot's transfer, and of writing a segment.
	Pulls            int // The snapshots that a node pulls at once for voters, and again for new replicas.
	UncommittedBytes int // Of one shard's log. Past it, proposals are dropped and their callers retry.

	// PendingBytes is divided into pools: two fifths for publishes, and one each for fetches, acks and the rest.
	BatchBytes   int // A producer's batch closes at this size.
	ReplyBytes   int // A fetch or read returns no more, except that it returns at least one message.
	PendingBytes int // The requests that a front end keeps. Past it they are refused with too_many_requests.
	WindowBytes  int // The batches that a front end has on their way to leaders. Past it, topics take turns.
	PayloadBytes int // The largest reply that reaches a client, or 0 for any. A message that would not fit in one is refused.

	// These are shares of the node's memory, as PendingBytes is. See [Limits.WithMemory].
	StateBytes     int // Partitions and the catalog. Near it, what would take more is refused.
	HoldingBytes   int // Publishes without a reply subject that wait their turn. Past it, they are dropped.
	WaitingBytes   int // One user's requests that have arrived while the node is busy. Past it, they are refused.
	ReplyRoomBytes int // Replies with messages, from before those are leased or read until the reply has left. Past it, fetches and reads wait.
	ReadBytes      int // Messages that leaders have read for calls. Past it, calls wait.
	LogBytes       int // Entries that are kept for followers which are getting a snapshot, and also the states that a node pulls at once.

	// Replicated, for each partition, and only at cluster version 1.
	DedupIDs  int // Ids in the dedup window. Past it, messages with new ids are refused.
	Decisions int // Forwards, seeks, purges and steps of redrives in the dedup window. Past it, they are refused.
	Delayed   int // Messages that are not yet due. Past it, more such are refused.

	// Replicated, for each partition.
	PartRuns    int // The runs in one part of the table of delays, and so the unit of the work on that table.
	OutboxBytes int // Forwarded and redriven messages on their way out. Past it, more are refused.
	Producers   int // Those that have neither closed nor been silent for an hour. Past it, new ones must wait.
	Spans       int // The resolution of retention. Past it, spans are merged.

	// Replicated, for each group in each partition.
	Leased    int // Messages with consumers, and also dead letters on their way out. Past it, fetches are refused.
	Unsettled int // Unsettled messages before the cursor. Past it, only those are delivered.

	// Settled messages behind unsettled ones are looked for at this interval, and sooner once this many bytes have been stored.
	SiftEvery time.Duration
	SiftBytes int

	RecentChanges  int           // Catalog changes kept for peers. One that is further behind gets the whole.
	FiguresPerStep int           // The partitions, and the groups in them, whose figures one step adds to a report.
	ImagesPerStep  int           // The shards whose states one step takes for a checkpoint.
	RequestTimeout time.Duration // How long a front end keeps and retries a request.

	MoveRate     int           // Bytes a second at which a node copies in the backlogs of its new replicas.
	ScrubRate    int           // Bytes a second at which a node reads its own files back.
	ScrubRest    time.Duration // From the end of one such scrub to the start of the next.
	StallAfter   time.Duration // A disk job that takes longer makes the node give up its leaderships.
	SteadyAfter  time.Duration // A node that has been up this long gets its leaderships back.
	RebuildAfter time.Duration // A node that has been down this long has its replicas rebuilt on others.
}

// DefaultLimits returns the limits of production.
func DefaultLimits() Limits {
	return Limits{
		SectorBytes:      4096,
		WALBytes:         16 << 20,
		BulkBytes:        10 << 20,
		BulkFrameBytes:   64 << 10,
		SegmentBytes:     64 << 20,
		IndexBytes:       32 << 10,
		ChunkBytes:       1 << 20,
		Pulls:            16,
		UncommittedBytes: 64 << 20,
		BatchBytes:       api.UsualBatchBytes,
		ReplyBytes:       1 << 20,
		WindowBytes:      4 << 20,
		DedupIDs:         4_000_000,
		Decisions:        4_000_000,
		Delayed:          2_000_000,
		PartRuns:         4096,
		OutboxBytes:      16 << 20,
		Producers:        1_000_000,
		Spans:            384,
		Leased:           100_000,
		Unsettled:        4_000_000,
		SiftEvery:        time.Minute,
		SiftBytes:        8 << 20,
		RecentChanges:    256,
		FiguresPerStep:   4096,
		ImagesPerStep:    128,
		RequestTimeout:   4 * time.Second, // NATS clients give up after five.
		MoveRate:         64 << 20,
		ScrubRate:        8 << 20,
		ScrubRest:        time.Hour,
		StallAfter:       2 * time.Second,
		SteadyAfter:      10 * time.Second,
		RebuildAfter:     10 * time.Minute,
	}.WithMemory(defaultMemory)
}
