package client

import (
	"cmp"
	"context"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/natsconn"
)

// This file has the calls for messages that keep failing: those in a backoff, and dead letters.

func (c *Client) unblock(ctx context.Context, request api.Admin) (uint64, error) {
	unblocked, err := do[*api.Unblocked](ctx, c, &request)
	if err != nil {
		return 0, err
	}
	return unblocked.Count, nil
}

// RetryAll ends the backoff of all a group's messages, and returns how many were in one. Their attempts still count.
func (c *Client) RetryAll(ctx context.Context, topic, group string) (uint64, error) {
	return c.unblock(ctx, api.Admin{Action: api.GroupRetry, Topic: topic, Group: group})
}

// RetryKey is [Client.RetryAll] for one key, in a group with order key.
func (c *Client) RetryKey(ctx context.Context, topic, group, key string) (uint64, error) {
	return c.unblock(ctx, api.Admin{Action: api.GroupRetry, Topic: topic, Group: group, Key: &key})
}

// RetryPartition is [Client.RetryAll] for one partition.
func (c *Client) RetryPartition(ctx context.Context, topic, group string, p Partition) (uint64, error) {
	return c.unblock(ctx, api.Admin{Action: api.GroupRetry, Topic: topic, Group: group, Partition: new(int(p))})
}

// RejectKey makes a dead letter of the message whose backoff blocks a key, in a group with order key. It returns how
// many it has made, which is 0 if the key is in no backoff. If reason is "", the dead letter gets that of its last failure.
func (c *Client) RejectKey(ctx context.Context, topic, group, key, reason string) (uint64, error) {
	return c.unblock(ctx, api.Admin{Action: api.GroupReject, Topic: topic, Group: group, Key: &key, Reason: api.CleanReason(reason)})
}

// RejectPartition is [Client.RejectKey] for a group with order partition.
func (c *Client) RejectPartition(ctx context.Context, topic, group string, p Partition, reason string) (uint64, error) {
	request := api.Admin{Action: api.GroupReject, Topic: topic, Group: group, Partition: new(int(p)), Reason: api.CleanReason(reason)}
	return c.unblock(ctx, request)
}

// DeadLetterOptions choose among dead letters, as [RedriveOptions] do. The zero value lists the first 100, and counts all.
type DeadLetterOptions struct {
	Key            string    // If set, only those with this key.
	Reason         string    // If set, only those whose reason contains this.
	Since, Until   time.Time // If set, only those that became dead letters at or after Since, and before Until.
	IncludeEarlier bool      // Also those of deleted topics that had the same name.

	Max int // The most that are listed. Zero is 100.
	// Cursor goes on after an earlier result, whose Cursor it is. The counts then cover only the dead letters that are listed.
	Cursor string
}

// DeadLetters lists a group's outstanding dead letters, and counts them by reason. It changes nothing.
func (c *Client) DeadLetters(ctx context.Context, topic, group string, opts DeadLetterOptions) (*DeadLetters, error) {
	const defaultMax = 100
	choice := natsconn.Choice{
		Topic: topic, Group: group, Key: keyIfSet(opts.Key),
		Reason: opts.Reason, Since: opts.Since, Until: opts.Until, IncludeEarlier: opts.IncludeEarlier,
	}
	return choice.List(ctx, c.driver, cmp.Or(opts.Max, defaultMax), opts.Cursor)
}

func keyIfSet(key string) *string {
	if key == "" {
		return nil
	}
	return &key
}

// RedriveOptions choose among dead letters. The zero value takes all that the topic has made.
type RedriveOptions struct {
	Key   string  // If set, only those with this key.
	Count int     // If set, at most so many.
	Rate  float64 // If set, about so many a second.
	// IncludeEarlier also takes the dead letters of deleted topics that had the same name.
	IncludeEarlier bool

	Reason       string    // If set, only those whose reason contains this.
	Since, Until time.Time // If set, only those that became dead letters at or after Since, and before Until.
	DryRun       bool      // Only count them, and change nothing.
	Discard      bool      // Drop them in place of sending them back.
}

// Redrive sends a group's dead letters back to that group alone, each once, with fresh attempts. It returns how many are
// known to be on their way, also with an error. After a dry run or a discard it returns how many have matched or been dropped.
func (c *Client) Redrive(ctx context.Context, topic, group string, opts RedriveOptions) (uint64, error) {
	choice := natsconn.Choice{
		Topic: topic, Group: group, Key: keyIfSet(opts.Key),
		Reason: opts.Reason, Since: opts.Since, Until: opts.Until, IncludeEarlier: opts.IncludeEarlier,
	}
	r := natsconn.Redrive{Choice: choice, Count: opts.Count, Rate: opts.Rate, DryRun: opts.DryRun, Discard: opts.Discard}
	done, err := r.Run(ctx, c.driver, func(uint64) {})
	return done.Taken(), err
}
