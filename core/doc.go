// Package core is the broker: the role that hosts replicas of partitions, and serves
// front ends' calls for the partitions that this node leads.
//
// What a partition decides is in its [queue.Queue], which every replica has. This package does what only the
// leader does: it batches calls into log entries, reads messages' bodies from the store, ships the
// outbox, and routes answers to their callers. All of that is in memory, and is lost with the leadership.
//
// The promise is that a call which changes a partition is answered with its result only after its entry
// has been applied, and so synced on a majority. There is no promise that a call is answered at all. Front
// ends repeat whatever goes unanswered, and a request's id makes the repeat take effect once.
//
// # Where to start
//
// Follow a publish. [Broker.Step] passes it to leader.serve in calls.go, which adds a command to the leader's batch.
// [Broker.Flush] has leader.flush propose the batch as one entry. When Raft has committed that, partition.Apply steps
// the queue, stores the messages, and hands the result to leader.answered. Then, by subject:
//
//	publish.go               publishes, and shipments from other partitions
//	fetch.go, dispatcher.go  fetches, and the rounds that lease messages to them
//	survey.go                which partitions have messages for a group
//	bodies.go, read.go       reading messages from the store
//	read_allowance.go        the memory for that
//	relay.go                 shipping forwards and dead letters to other partitions
//	configure.go             a topic's settings and groups
//	admin.go                 seeks and redrives
//	backup.go                a partition's part in a backup
//	closing.go               a deleted topic
//	sift.go                  freeing settled messages behind unsettled ones
//	diskpressure.go          full disks
//	memory.go                nodes that are short of memory
//	version.go               a rise of the cluster's version
//	stats.go, report.go      figures for operators
//
// The transcripts in testdata show each of these at work.
package core
