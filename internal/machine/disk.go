package machine

import "errors"

// The kinds of error that a [Disk] tells apart, besides fs.ErrNotExist. An error of no
// kind, such as a denied permission, says nothing about the disk or the data on it.
var (
	// ErrNoSpace is the kind of error of a change that the disk had no space for. The change may be
	// tried again. A failed sync is never of this kind, whatever its cause.
	ErrNoSpace = errors.New("the disk is full")

	// ErrShortage is that of an operation for which the system lacked descriptors or memory.
	// It may be tried again. A failed sync is never of this kind either.
	ErrShortage = errors.New("the system is short of resources")

	// ErrIO is that of a fault that the device or its file system reports, such as a bad sector.
	ErrIO = errors.New("the disk reports a fault")

	// ErrReplaced is the error of a sync whose writes are not in the file that has their name now.
	ErrReplaced = errors.New("another program has deleted, replaced or truncated the file")

	// ErrLockLost means that the data directory's path no longer leads to the directory that this
	// process has locked. What is there now may belong to another process, and must not be changed.
	ErrLockLost = errors.New("it, or its file \"lock\", was deleted, moved or replaced while the node ran")
)

// An IOQueue is a queue of disk jobs. Jobs in one queue run one at a time, in order;
// queues do not wait for each other.
type IOQueue uint8

// The I/O queues of a node.
const (
	LogQueue IOQueue = iota // Writes and syncs of the WAL, for which clients wait.
	CheckpointQueue
	ReadQueue       // Reads of messages for fetches and for peers.
	BackgroundQueue // Scrubbing and measuring, which nothing should wait behind.
	ComputeQueue    // Work that needs no disk. See [Computation].
	IOQueues        // Their number.
)

// A Job is disk work, run outside the node's step. It touches only the disk and
// its own fields, where it also leaves its result.
type Job interface {
	Queue() IOQueue
	Run(disk Disk) error
}

// Disk is a node's data directory. Names are relative to it, with slashes; "." is
// the directory itself. A missing name gives an error that matches fs.ErrNotExist.
//
// A power cut may undo any write to a file since its Sync, and any change to a
// directory's entries since its SyncDir.
type Disk interface {
	// ReadAt returns size bytes of a file from a position, or fewer at its end. The caller must not change them.
	ReadAt(name string, at int64, size int) ([]byte, error)
	// WriteAt writes to a file, and creates it if need be. It does not keep data.
	WriteAt(name string, at int64, data []byte) error
	// Allocate makes a file take up at least size bytes of the disk, with any content.
	Allocate(name string, size int64) error
	// Free returns how many more bytes the disk can take.
	Free() (int64, error)
	// Size returns the length of a file, or 0 for a directory.
	Size(name string) (int64, error)
	// Sync makes a file's content durable. If it succeeds, the file that has the name
	// now is the one that took all writes since the last Sync.
	Sync(name string) error
	// Release closes a WAL file, which otherwise stays open after its syncs. What has been written since the last is not wanted.
	Release(name string)
	// SyncDir makes the creation, renaming and removal of a directory's entries durable.
	SyncDir(name string) error
	// Mkdir makes a directory, unless it exists. Its parent must exist.
	Mkdir(name string) error
	// Rename gives a file or a directory another name, atomically. Only a file can replace another.
	Rename(from, to string) error
	// Remove deletes a file, or a directory with its content, if it exists.
	Remove(name string) error
	// List returns the names in a directory, sorted.
	List(name string) ([]string, error)
}
