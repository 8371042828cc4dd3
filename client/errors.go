package client

import (
	"errors"

	"github.com/detq/detq/internal/api"
)

// The kinds of [Error].
var (
	ErrBadRequest    error = api.BadRequest
	ErrBadName       error = api.BadName
	ErrTooLarge      error = api.TooLarge
	ErrTopicNotFound error = api.TopicNotFound
	ErrGroupNotFound error = api.GroupNotFound
	ErrTopicExists   error = api.TopicExists // With other settings.
	ErrGroupExists   error = api.GroupExists // With other settings.
	ErrLimitReached  error = api.LimitReached
	ErrChangeRefused error = api.ChangeRefused // A change of replicas that the cluster cannot make now.
	ErrUnreadable    error = api.Unreadable
	ErrForbidden     error = api.Forbidden // The user lacks a grant.
	ErrClosed        error = api.Closed

	// ErrLeaseLost says that the message has gone back, or to another consumer.
	ErrLeaseLost error = api.LeaseLost
	// ErrAlreadySettled says that the message had been acked, dead-lettered or dropped before.
	ErrAlreadySettled error = api.AlreadySettled

	// The same request may succeed later after these.
	ErrTopicFull       error = api.TopicFull
	ErrDiskFull        error = api.DiskFull
	ErrTooManyRequests error = api.TooManyRequests
	ErrNoCluster       error = api.NoCluster
	ErrNoKey           error = api.NoKey // The node lacks the cluster's encryption key.
	ErrUnavailable     error = api.Unavailable
	// ErrOutcomeUnknown is the only one after which something may have changed. A publish is
	// safe to repeat if it has an ID, within the topic's dedup window; a forward always is.
	ErrOutcomeUnknown error = api.OutcomeUnknown
)

// Retryable reports whether a call that failed with err may succeed later.
func Retryable(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.Retry
}
