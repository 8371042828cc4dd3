package reference

import (
	"fmt"
	"strings"
	"time"

	"github.com/detq/detq/core/queuetest"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// This file checks the fetches that a partition refuses: one is told of a limit exactly if that limit is in its way.

// checkRefusedFetch requires that an error which names one of a group's obstacles has its cause.
func (k *Checker) checkRefusedFetch(r *request, req *api.Fetch, err *api.Error) string {
	limits := k.cluster.Plan.Limits
	switch says := func(words string) bool { return strings.Contains(err.Description, words) }; {
	case says("leased, which is the limit"):
		return k.checkLimit(r, req, err, wire.LeasesFull, limits.Leased)
	case says("queued behind their keys"):
		return k.checkLimit(r, req, err, wire.UnsettledFull, limits.Unsettled)
	case says("dead-letter topic has yet to take"):
		return k.checkLimit(r, req, err, wire.DeadLettersFull, limits.Leased)
	case says("short of memory"):
		return k.checkReached(r, req, wire.MemoryFull)
	case says("still reading past"):
		return k.checkStillLooking(r, req, err)
	default:
		return ""
	}
}

func (k *Checker) checkLimit(r *request, req *api.Fetch, err *api.Error, limit wire.Cause, value int) string {
	if err.Name != api.TooManyRequests || !strings.Contains(err.Description, fmt.Sprintf(" %d ", value)) {
		return fmt.Sprintf("that limit is %d, and its error is %s", value, api.TooManyRequests)
	}
	return k.checkReached(r, req, limit)
}

func (k *Checker) checkReached(r *request, req *api.Fetch, limit wire.Cause) string {
	since := r.moment
	if !k.calmThroughout(r) { // A deposed leader may have answered, from an earlier state.
		since = 0
	}
	if !k.anyGroupMay(req, func(g *queuetest.Group) bool { return g.ReachedSince(limit, since) }) {
		return "the group has not been at that limit meanwhile"
	}
	return ""
}

// checkStillLooking requires that a fetch gives up on a blocked backlog only when a good part of its time has gone into that.
func (k *Checker) checkStillLooking(r *request, req *api.Fetch, err *api.Error) string {
	if err.Name != api.Unavailable {
		return fmt.Sprintf("the error for that is %s", api.Unavailable)
	}
	if req.RequestID != "" { // It may have taken the place of an earlier try.
		return ""
	}
	least := k.cluster.Plan.Limits.RequestTimeout / 4
	if waited := k.cluster.Now() - r.At; waited < least {
		return fmt.Sprintf("it has looked for only %s", waited.Round(time.Microsecond))
	}
	if k.calmThroughout(r) && !k.anyGroupMay(req, func(g *queuetest.Group) bool { return g.PassedOverAt > r.moment }) {
		return "the group has passed over no message meanwhile"
	}
	return ""
}

// anyGroupMay reports whether something may hold of a fetch's group in some partition.
// The model forgets a deleted group, so anything may once a group or the topic has been deleted.
func (k *Checker) anyGroupMay(req *api.Fetch, holds func(*queuetest.Group) bool) bool {
	topics := k.byName[req.Topic]
	if len(topics) != 1 {
		return true
	}
	for _, p := range k.partitionsOf(topics[0]) {
		if p == nil {
			continue
		}
		if g := groupNamed(p, req.Group); g == nil || p.HasLostGroup || holds(g) {
			return true
		}
	}
	return false
}

// checkNotHeldBack requires that a fetch is not told "empty" while a limit keeps it from a message.
func (k *Checker) checkNotHeldBack(r *request, req *api.Fetch, t *catalog.Topic) string {
	if !k.calmThroughout(r) { // The last word may be that of a deposed leader.
		return ""
	}
	for i, p := range k.partitionsOf(t) {
		if g := groupNamed(p, req.Group); g != nil && g.HeldBackSince != 0 && g.HeldBackSince <= r.moment {
			return fmt.Sprintf("a limit has kept it from a message in partition %d all the while, so an error is due", i)
		}
	}
	return ""
}

// calmThroughout reports whether the cluster has been calm since before a request came.
func (k *Checker) calmThroughout(r *request) bool { return k.calmFor() > k.cluster.Now()-r.At }
