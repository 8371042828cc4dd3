package consume

import "github.com/detq/detq/internal/wire"

// A partition delivers its higher priorities first. So that this holds for a topic too,
// a fetch goes to a partition that has the highest priority, and the others get a turn now and then.
const (
	// turnAfter is after how many messages the partitions with lower priorities get a fetch.
	turnAfter = 100
	// mostCountedOfFetch bounds what one fetch counts towards that. Otherwise large fetches would take turns evenly.
	mostCountedOfFetch = 10
	// maxPassedOver bounds the groups for which that is counted. At the bound, all begin again.
	maxPassedOver = 10_000
)

// chooseReady returns the partition that a fetch of some messages should try. Some partition must be ready.
func (g *groupFetches) chooseReady(wanted int) wire.Partition {
	c := g.consumer
	choices := g.ready
	if g.hasSeenUrgent {
		choices = g.preferUrgent(wanted)
	}
	return choices[c.env.Rand.IntN(len(choices))]
}

// preferUrgent returns the ready partitions that have the highest priority, or the others if it is their turn.
func (g *groupFetches) preferUrgent(wanted int) []wire.Partition {
	var highest wire.Priority
	for _, p := range g.ready {
		highest = max(highest, g.partitions[p].urgency)
	}
	var urgent, others []wire.Partition
	for _, p := range g.ready {
		if g.partitions[p].urgency == highest {
			urgent = append(urgent, p)
		} else {
			others = append(others, p)
		}
	}
	// The count outlasts g, or a consumer that fetches seldom would never get to the others.
	passedOver := g.consumer.passedOver
	count := passedOver[g.group.ID]
	delete(passedOver, g.group.ID)
	if len(others) == 0 {
		return urgent
	}
	if count >= turnAfter {
		return others
	}
	if len(passedOver) >= maxPassedOver {
		clear(passedOver)
	}
	passedOver[g.group.ID] = count + min(wanted, mostCountedOfFetch)
	return urgent
}
