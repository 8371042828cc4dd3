package queue

import (
	"math"
	"slices"

	"github.com/detq/detq/internal/wire"
)

// A groupIndex answers the questions that every entry asks of all groups, so that an entry
// costs time only for the groups that it changes. Whatever changes a group must call [Queue.touch] first.
//
// Invariant: the trees and bytes are up to date for every group that is not among the touched. Between entries, none is.
type groupIndex struct {
	deadlines minTree[wire.Stamp]
	floors    minTree[wire.Offset]
	cursors   minTree[wire.Offset]
	// retainingFloors leaves out the passive groups, unless there are no others.
	retainingFloors minTree[wire.Offset]
	anyActive       bool // Some group is not passive.
	anyFiltered     bool // Some group has a filter.
	bytes           int  // The memory of all groups.
	touched         []*group
}

// indexedGroup is what a [groupIndex] keeps in each group.
type indexedGroup struct {
	rank    int // The group's index among the queue's.
	bytes   int // Its share of the index's bytes.
	touched bool
}

// indexGroups builds the index anew, after the list of groups has changed.
func (q *Queue) indexGroups() {
	count := len(q.groups)
	q.index = groupIndex{
		deadlines:       newMinTree[wire.Stamp](count),
		floors:          newMinTree[wire.Offset](count),
		cursors:         newMinTree[wire.Offset](count),
		retainingFloors: newMinTree[wire.Offset](count),
		anyActive:       slices.ContainsFunc(q.groups, func(g *group) bool { return !g.config.Passive }),
	}
	for rank, g := range q.groups {
		g.indexed = indexedGroup{rank: rank}
		q.reindex(g)
	}
}

// appendGroup adds a group whose id is higher than all others.
func (q *Queue) appendGroup(g *group) {
	rank := len(q.groups)
	q.groups = append(q.groups, g)
	isFirstActive := !g.config.Passive && !q.index.anyActive
	if isFirstActive || rank == q.index.floors.ranks() {
		q.indexGroups()
		return
	}
	g.indexed.rank = rank
	q.reindex(g)
}

// touch notes that a group may change.
func (q *Queue) touch(g *group) {
	if !g.indexed.touched {
		g.indexed.touched = true
		q.index.touched = append(q.index.touched, g)
	}
}

// groupToChange returns the group with an id, which it touches, or nil if there is none.
func (q *Queue) groupToChange(id wire.GroupID) *group {
	g := q.group(id)
	if g != nil {
		q.touch(g)
	}
	return g
}

// refreshIndex brings the index in step with the groups that have been touched. They stay so until [Queue.finishTouched].
func (q *Queue) refreshIndex() {
	for _, g := range q.index.touched {
		q.reindex(g)
	}
}

// finishTouched checks the groups that an entry has touched, and brings the index in step with them.
func (q *Queue) finishTouched() {
	q.refreshIndex()
	for _, g := range q.index.touched {
		assertValid(g.checkCounts())
		g.indexed.touched = false
	}
	clear(q.index.touched)
	q.index.touched = q.index.touched[:0]
}

func (q *Queue) reindex(g *group) {
	x := &q.index
	floor := g.floor()
	x.anyFiltered = x.anyFiltered || len(g.config.Filter) > 0
	x.deadlines.set(g.indexed.rank, g.deadline())
	x.floors.set(g.indexed.rank, floor)
	x.cursors.set(g.indexed.rank, g.lowestCursor())
	if q.retains(g) {
		x.retainingFloors.set(g.indexed.rank, floor)
	}
	bytes := g.memory()
	x.bytes += bytes - g.indexed.bytes
	g.indexed.bytes = bytes
}

// retains reports whether retention waits for a group.
func (q *Queue) retains(g *group) bool { return !g.config.Passive || !q.index.anyActive }

// deadline returns when a lease or a wait of the group ends, a deferred message comes due, or its throttle changes.
func (g *group) deadline() wire.Stamp {
	_, first := g.firstTimer()
	return min(first.due, g.base().deferralDeadline(), g.throttleDeadline(), g.gatherings.deadline())
}

// A minTree has a value for each rank, and finds the low ones quickly. Item 1 is the root, the
// children of item i are 2i and 2i+1, and each item has the lower of its children's values. The second half has the ranks' own.
type minTree[T ~int64 | ~uint64] []T

// noValue is the value of a rank that has not been set. No stamp or offset is higher.
const noValue = math.MaxInt64

func newMinTree[T ~int64 | ~uint64](ranks int) minTree[T] {
	leaves := min(ranks, 1)
	for leaves < ranks {
		leaves *= 2
	}
	return slices.Repeat(minTree[T]{noValue}, 2*leaves)
}

// ranks returns how many ranks the tree has room for.
func (t minTree[T]) ranks() int { return len(t) / 2 }

func (t minTree[T]) set(rank int, value T) {
	i := t.ranks() + rank
	t[i] = value
	for i /= 2; i > 0; i /= 2 {
		t[i] = min(t[2*i], t[2*i+1])
	}
}

func (t minTree[T]) lowest() T {
	if len(t) == 0 {
		return noValue
	}
	return t[1]
}

// firstUpTo returns the first rank at or after one whose value is at most a bound. It reports false if there is none.
func (t minTree[T]) firstUpTo(bound T, from int) (int, bool) {
	leaves := t.ranks()
	if from >= leaves || t[1] > bound {
		return 0, false
	}
	i := leaves + from
	for t[i] > bound { // Go to the next subtree to the right.
		for i%2 == 1 {
			i /= 2
		}
		if i == 0 {
			return 0, false
		}
		i++
	}
	for i < leaves {
		i *= 2
		if t[i] > bound {
			i++
		}
	}
	return i - leaves, true
}

// touchUpTo touches the groups whose values in a tree are at most a bound, in the order of their ids, and calls change with each.
func touchUpTo[T ~int64 | ~uint64](q *Queue, t minTree[T], bound T, change func(*group)) {
	for rank, found := t.firstUpTo(bound, 0); found && rank < len(q.groups); rank, found = t.firstUpTo(bound, rank+1) {
		q.touch(q.groups[rank])
		change(q.groups[rank])
	}
}
