// Package store keeps every shard of a node in one data directory: each shard's Raft state,
// its state machine's snapshot, and a partition's messages.
//
// What has been saved survives a power cut once [Store.Durable] has reached the LSN that the save
// returned. What was durable and is later missing or changed is reported as [ErrDamaged], and is never served.
//
// The store does no I/O in a node's step. It submits jobs to the node's I/O queues, and hears of their
// results in [Store.Step]. Only [Open], and the tools for a directory that no node is running on, use the disk directly.
//
// # Files
//
//	identity                    the format, the node's name, the directory's id and the WAL's sizes, as JSON
//	checkpoint                  the manifest: which state files count, and where in the WAL replay starts
//	wal/0.wal, wal/1.wal        the write-ahead log of all shards, in two files that are used in turn
//	wal/<n>.wal                 takes the place of one that has been kept for its messages; the manifest says which two are in use
//	state/<n>.state             the shards that changed before checkpoint n
//	state/<n>.parts             large pieces of their states, which later checkpoints need not write again
//	part/<shard>/<offset>.seg   a partition's messages from that offset on, with a sparse index
//	part/shared/<n>.seg         the segments whose messages are in the kept file wal/<n>.wal
//	reserve                     space that is given back when the disk is full
//	restoring/                  is present until a restore has finished
//	condemned/                  is present once a quarantine has been requested, until it is done
//	damaged-<n>/                the files of a quarantined data directory, kept until its replicas are rebuilt
//
// All but the identity and the part files consist of blocks: a checksum, a size, and that many bytes.
//
// # The WAL
//
// A WAL file has two sectors for sync markers, and then frames. A frame has all the records that
// were saved since the frame before, of any shard, so one sync serves every shard. Its number is its LSN.
//
//	sync marker:  checksum u32 | size u32 | LSN u64
//	frame:        checksum u32 | size u32 | directory id u64 | generation u64 | LSN u64 | records | padding
//
// After a frame has been synced, a sync marker records its LSN. That is how recovery tells the two kinds of
// broken frame apart. One past the marker was torn by a crash, and nobody was told that it was durable.
// One at or before the marker is damage: Raft state that the node has acknowledged is lost.
//
// # What is durable when
//
//   - Raft entries, votes and snapshots ([Store.Save], [Store.SaveBase]) go to the WAL, and are durable when their frame is synced.
//   - Messages from applied entries ([Store.Append]) stay in memory, and are written only by a checkpoint.
//     Until then, recovery gets them back by applying those entries again.
//   - Messages that come with a snapshot ([Store.Backfill]) have no such entries, so they go to the WAL.
//   - When a WAL file is full, writing moves to the other file, and a checkpoint begins. It copies the messages into
//     segments, writes the states of the shards that changed, and then replaces the manifest. Only that rename makes
//     it count, and frees the full WAL file. So restarting takes time in proportion to the WAL, and not to the backlog.
//   - Under heavy load the checkpoint does not copy the messages. It keeps the full file, and segments refer into that (keep.go).
//
// # Gaps
//
// Messages that a partition has dropped from between others are freed by checkpoints. See compact.go.
//
// # Damage
//
// A damaged segment is repaired with messages from other replicas (repair_segment.go). Any other file that is
// found damaged while the node runs is written again from memory (scrub.go, repair_wal.go). A WAL, manifest or state
// file that is found damaged at a start cannot be repaired. The node can then no longer prove what it has acknowledged,
// so the files are quarantined (quarantine.go), or an operator cuts off the WAL with [Salvage].
//
// Start at [Open], then read [Store.Flush], wal.go, checkpoint.go and capture.go.
package store
