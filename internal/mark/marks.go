package mark

// Storage.
var (
	TornTail        = define("torn-tail", "recovery finds a frame of the WAL that was begun and never finished")
	Swept           = define("swept", "recovery removes files that an interrupted checkpoint has left")
	SetAside        = define("set-aside", "a node finds that its folder has lost promises, and starts empty")
	CheckpointBegun = define("checkpoint-begun", "a checkpoint starts")
	WALStalled      = define("wal-stalled", "writes wait for a slow checkpoint")
	WALRenewed      = define("wal-renewed", "a running node replaces a damaged WAL file")
	Rewritten       = define("rewritten", "damaged files are written again from memory")
	MergeUnreadable = define("merge-unreadable", "a checkpoint cannot read the states that it is to merge")
	Starved         = define("starved", "a write finds the disk full")
	SegmentMended   = define("segment-mended", "a damaged segment is replaced")
	DiskStalled     = define("disk-stalled", "a node gives up its leads, since its disk does not answer")
)

// Replication.
var (
	Voted             = define("voted", "a replica votes")
	Elected           = define("elected", "a replica begins to serve as leader")
	LogOverwritten    = define("log-overwritten", "a follower replaces entries that were never committed")
	ProposalDropped   = define("proposal-dropped", "Raft drops a partition's entry")
	SnapshotOffered   = define("snapshot-offered", "a leader freezes its state for a follower")
	SnapshotStalled   = define("snapshot-stalled", "a leader gives up a transfer")
	SnapshotSkipped   = define("snapshot-skipped", "a transfer passes over messages that were trimmed meanwhile")
	SnapshotInstalled = define("snapshot-installed", "a follower replaces its state")
	RosterChanged     = define("roster-changed", "a replica applies a change of its shard's members")
	CommitFromVote    = define("commit-from-vote", "a replica learns from an election that a change of members is committed")
	BarrierRepeated   = define("barrier-repeated", "a read is confirmed anew after a change of members")
	LeadReturned      = define("lead-returned", "a partition goes back to its preferred leader")
	MendRefused       = define("mend-refused", "a peer cannot supply what a damaged segment held")
	Forced            = define("forced", "a replica goes on without its majority, on an operator's word")
)

// The cluster.
var (
	Pledged           = define("pledged", "an empty node accepts another's charter")
	Succeeded         = define("succeeded", "a new folder takes the place of a node's old one")
	TopicForgotten    = define("topic-forgotten", "the node manager frees a deleted topic's name")
	CatalogueReplaced = define("catalogue-replaced", "a node that is far behind takes the whole catalogue")
	Renominated       = define("renominated", "the node manager asks a second replica to lead")
	ClockSetBack      = define("clock-set-back", "a node notices that a peer's clock has jumped back")
	ManagerRescued    = define("manager-rescued", "the node manager starts anew, on an operator's word")
)

// The queue.
var (
	BatchRepeated      = define("batch-repeated", "a batch is in the log twice")
	BatchOvertook      = define("batch-overtook", "a batch arrives ahead of an earlier one")
	DuplicateID        = define("duplicate-id", "a message id is found in the dedup window")
	DedupFull          = define("dedup-full", "a message is refused, since the dedup table is full")
	SettleRepeated     = define("settle-repeated", "an ack or its like is in the log twice")
	DealRepeated       = define("deal-repeated", "a fetch that has been answered is in a later deal")
	LastAttemptAlone   = define("last-attempt-alone", "a message goes out alone, since it may be what kills its consumers")
	LateSettle         = define("late-settle", "a receipt is honoured after its lease has ended")
	KeyMovedOn         = define("key-moved-on", "an extension fails, since its key has gone to another consumer")
	ExpiredWhileLeased = define("expired-while-leased", "a message comes back after its topic has dropped it")
	DeadLettered       = define("dead-lettered", "a message enters the outbox as a dead letter")
	OutboxFull         = define("outbox-full", "a forward is refused, since the outbox is full")
	ShipmentRepeated   = define("shipment-repeated", "a target has some of a shipment already")
	OutboxFrozen       = define("outbox-frozen", "a backup holds a partition's outbox still")
	ClearDeferred      = define("clear-deferred", "letters stay in a frozen outbox, though their target has them")
	Shed               = define("shed", "settled messages go early, since a disk is full")
)

// Brokers and front ends.
var (
	DLQRequested      = define("dlq-requested", "a leader asks for a dead-letter topic")
	Shipped           = define("shipped", "letters leave the outbox")
	ShipmentConfirmed = define("shipment-confirmed", "their target has confirmed them, and they are not yet cleared")
	FetchRepeated     = define("fetch-repeated", "a fetch gets its logged answer")
	EmptyRepeated     = define("empty-repeated", "a late copy of a fetch is told again that there was nothing")
	CallParked        = define("call-parked", "a call waits for a leader to learn of a change to its topic")
	Redirected        = define("redirected", "a front end follows a replica's word on who leads")
	PublishHeld       = define("publish-held", "a publish waits to learn whether its topic exists")
	DeletedInFlight   = define("deleted-in-flight", "a topic is deleted while a message is on its way to it")
	RingProposed      = define("ring-proposed", "a front end begins encryption, or rotates its key")
	KeyAwaited        = define("key-awaited", "a front end meets a message whose key it has yet to hear of")
	Transferred       = define("transferred", "a transfer has forwarded a message")
	Overloaded        = define("overloaded", "a front end refuses a request, since it holds too many")
)
