package consume

import (
	"math"

	"github.com/detq/detq/internal/wire"
)

// knowledge is what the fetches of a group know of its partitions.
type knowledge struct {
	partitions    []partitionView
	ready         []wire.Partition // Those that may have messages, in no order.
	hasSeenUrgent bool             // Some partition has had an urgency.
	obstacles     int              // How many have one.
}

// A partitionView is what is known of one partition.
type partitionView struct {
	// emptyFor is when the last call began that has proved the partition empty.
	// So it has had nothing to deliver at some moment of each fetch that was born before.
	emptyFor moment
	// surveyedFor says that the partition has answered, one way or the other, for the fetches that were born up to then.
	surveyedFor moment
	heardFrom   moment     // When the last call began that has found it empty, with or without proof.
	obstacle    wire.Cause // Why it delivered nothing then, if that was not for lack of messages.

	readySince moment // When it was last heard to have messages. It is zero unless the partition is ready.
	readyIndex int32  // Its place among the ready ones.
	trying     int32  // The fetches that are leasing from it, or are about to.
	wakeUps    int
	urgency    wire.Priority // The highest priority of its messages, as of the last survey.

	leader    wire.NodeID
	needsPoll bool
	givenUp   bool // No fetch waits for it to say whether it has leased to an earlier try. See search.go.
}

func (v *partitionView) isReady() bool { return v.readySince != 0 }

// noteReady takes the news that a partition has messages.
func (g *groupFetches) noteReady(p wire.Partition) {
	view := &g.partitions[p]
	if !view.isReady() {
		view.readyIndex = int32(len(g.ready))
		g.ready = append(g.ready, p)
	}
	view.readySince = g.now()
	g.attend(p)
}

// attend sees to it that some fetch will try a partition if that is ready.
func (g *groupFetches) attend(p wire.Partition) {
	if g.partitions[p].trying == 0 {
		g.wake(p, 1)
	}
}

// noteEmpty takes the answer, to a call that began at some moment, that a partition has nothing to deliver.
func (g *groupFetches) noteEmpty(p wire.Partition, began moment, proven bool, obstacle wire.Cause) {
	view := &g.partitions[p]
	if proven {
		view.emptyFor = max(view.emptyFor, began)
	}
	if began < view.heardFrom {
		return
	}
	view.heardFrom = began
	if view.obstacle != 0 {
		g.obstacles--
	}
	if obstacle != 0 {
		g.obstacles++
	}
	view.obstacle = obstacle
	if !view.isReady() || view.readySince > began { // Later news stands.
		return
	}
	view.readySince = 0
	last := g.ready[len(g.ready)-1]
	g.ready[view.readyIndex] = last
	g.partitions[last].readyIndex = view.readyIndex
	g.ready = g.ready[:len(g.ready)-1]
}

// needsProof reports whether a call that finds a partition empty must come from a leader that has proved that it still leads.
func (g *groupFetches) needsProof(p wire.Partition) bool {
	return g.partitions[p].emptyFor < g.lastBorn
}

// emptyFor returns a moment such that the fetches which were born up to then may be told "no messages".
func (k *knowledge) emptyFor() moment {
	lowest := moment(math.MaxUint64)
	for p := range k.partitions {
		lowest = min(lowest, k.partitions[p].emptyFor)
	}
	return lowest
}

// silentFor returns the last partition that has not been found empty for a fetch.
func (k *knowledge) silentFor(born moment) (silent wire.Partition) {
	for p := range k.partitions {
		if k.partitions[p].emptyFor < born {
			silent = wire.Partition(p)
		}
	}
	return silent
}
