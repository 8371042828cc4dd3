package oversight

import (
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/plan"
)

// searchTime is how long a fetch with a request id waits for a partition without a leader, as docs/nats.md gives it.
const searchTime = 2 * time.Second

// retryAmidElection sends a fetch again while the partition that has leased to it has no leader.
// The fetch must get its first answer, though other partitions have messages to give.
func (r *rehearsal) retryAmidElection() {
	const partitions = 3
	r.found()
	r.create(r.topic, partitions, 3)
	r.createBusyGroup(r.topic, api.Unordered)
	leasing := r.client.IntN(partitions)
	r.publish(r.topic, leasing, 1)
	fetch := &api.Fetch{Topic: r.topic, Group: busyGroup, RequestID: "again"}
	first := r.messagesIn("a fetch with an id", r.mustSend(fetch), 1)[0]
	for partition := range partitions {
		r.publish(r.topic, partition, 1)
	}

	leader := r.Leaders[wire.ShardOf(r.Catalog.Topic(r.topic).ID, wire.Partition(leasing))]
	r.inject("crash", leader)
	retry := r.post(plan.Pick(r.client.RNG, r.Except(leader)...), fetch)
	const what = "a fetch that is sent again amid an election"
	again := r.messagesIn(what, r.await(retry, searchTime, what), 1)[0]
	r.expect("the receipt for "+what, again.Receipt, first.Receipt)
}
