package reference

import (
	"time"

	"github.com/detq/detq/internal/wire"
)

// IdleSince returns since when some partition has had a message for a group, and has logged
// no lease assignment for it. It reports false if no partition has one, or if the model cannot tell.
func (k *Checker) IdleSince(topicName, group string) (since time.Duration, found bool) {
	topic := k.cluster.Catalog.Topic(topicName)
	if topic == nil || !k.applies() {
		return 0, false
	}
	for i := range topic.Placement {
		g := groupNamed(k.model.Partition(wire.ShardOf(topic.ID, wire.Partition(i))), group)
		if g != nil && g.LastIdle.From != 0 && (!found || g.LastIdle.From < since) {
			since = g.LastIdle.From
			found = true
		}
	}
	return since, found
}
