package cli

import (
	"context"
	"errors"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/natsconn"
)

const (
	// followWait is how long one read of --follow waits at the node.
	followWait = 20 * time.Second
	// readPollInterval is the pause between reads at a node that cannot wait.
	readPollInterval = 200 * time.Millisecond
	// growthInterval is how often --follow asks whether the topic has more partitions.
	growthInterval = 2 * time.Second
)

// A wakeUp says that a partition may have something new at its cursor, or why that cannot be known.
type wakeUp struct {
	cursor *api.Read
	err    error
}

// followFrom prints what is stored after the cursors, until --count is reached or something fails.
// All partitions wait at once, but only one at a time is read in bulk, which bounds the memory.
func (r *reader) followFrom(cursors []*api.Read) error {
	if r.left == 0 {
		return nil
	}
	ctx, cancel := context.WithCancel(r.cmd.Context())
	defer cancel()
	wakeUps := make(chan wakeUp, api.MaxPartitions) // Each partition has one at most, so no sender waits.
	watch := func(cursor *api.Read) {
		go func() { wakeUps <- wakeUp{cursor, r.awaitNews(ctx, *cursor)} }()
	}
	for _, cursor := range cursors {
		watch(cursor)
	}
	partitionCounts := make(chan int)
	if r.wholeTopic {
		go r.watchGrowth(ctx, partitionCounts)
	}
	for followed := len(cursors); r.left > 0; {
		select {
		case woken := <-wakeUps:
			if woken.err != nil {
				return woken.err
			}
			if err := r.catchUp(woken.cursor); err != nil {
				return err
			}
			watch(woken.cursor)
		case count := <-partitionCounts:
			for ; followed < count; followed++ { // All that a new partition has is newer than the start of this command.
				watch(&api.Read{Topic: r.topic, Partition: followed})
			}
		}
	}
	return nil
}

// awaitNews returns when a partition may have a message at a cursor, or has dropped some there.
func (r *reader) awaitNews(ctx context.Context, cursor api.Read) error {
	cursor.Max = new(1)
	cursor.Wait = api.Duration(followWait)
	askedAt := r.conn.Now()
	got, err := natsconn.Do[*api.Messages](ctx, r.conn, &cursor, api.MaxDelay)
	switch {
	case errors.Is(err, api.BadRequest):
		// A node of release 95f6df8 refuses the wait. If it is the read itself that is wrong, the next one without a wait says so.
	case err != nil || len(got.Messages) > 0:
		return err
	}
	r.conn.Sleep(ctx, readPollInterval-r.conn.Now().Sub(askedAt))
	return ctx.Err()
}

// watchGrowth sends the topic's number of partitions from time to time, until ctx ends.
func (r *reader) watchGrowth(ctx context.Context, counts chan<- int) {
	for ctx.Err() == nil {
		r.conn.Sleep(ctx, growthInterval)
		info, err := natsconn.Do[*api.TopicInfo](ctx, r.conn, &api.Admin{Action: api.TopicShow, Topic: r.topic}, 0)
		if err != nil {
			continue // If the failure lasts, the reads meet it too, and report it.
		}
		select {
		case counts <- info.Settings.Partitions:
		case <-ctx.Done():
		}
	}
}
