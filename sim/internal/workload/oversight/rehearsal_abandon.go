package oversight

import (
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// abandonTopic rehearses the deletion of a topic whose forward cannot arrive. The first time the operator gives
// the forward up. The second time the operator makes room for it, and the deletion ends by itself.
func (r *rehearsal) abandonTopic() {
	r.found()
	r.createFullTopic()
	abandon := &api.Admin{Action: api.TopicAbandon, Topic: r.topic}

	r.deleteWithStuckForward()
	r.create(r.topic, 1, 1)
	r.publish(r.topic, 0, 1)
	drain := &api.Admin{Action: api.ClusterDrain, Node: r.anyHost(anyRole).Name}
	r.expectRefusal("the drain of a node that a closing topic needs", r.ask(r.anyHost(anyRole), drain), api.ChangeRefused, "topic abandon")
	r.expect("the answer to topic.abandon", r.mustSend(abandon), &api.Deleted{Name: r.topic})
	r.awaitDeletions(soon)
	r.expectStored(r.topic, 1) // The topic that has the name by now is left alone.
	r.expectOutcome("a second topic.abandon", r.ask(r.anyHost(wire.FrontendRole), abandon), api.TopicNotFound)
	r.timeDeletion(r.topic)

	r.deleteWithStuckForward()
	stored := len(r.mustSend(&api.Read{Topic: fullTopic}).(*api.Messages).Messages)
	r.mustSend(&api.Admin{Action: api.TopicUpdate, Topic: fullTopic, Settings: api.Settings{"max-bytes": "1MiB"}})
	r.awaitDeletions(time.Second + soon) // A relay rests for a second after a refusal.
	r.expectStored(fullTopic, stored+1)
}

// deleteWithStuckForward creates the rehearsal's topic, and leaves it closing. The deletion must be answered all the same.
func (r *rehearsal) deleteWithStuckForward() {
	r.create(r.topic, 2, 3)
	r.createBusyGroup(r.topic, api.Unordered)
	r.forwardOne(outgoingTo(fullTopic))
	r.timeDeletion(r.topic)
	r.Sleep(time.Second)
	r.expect("the closing topics", r.status().Closing, []string{r.topic})
	r.expect("the outbox of deleted topics", r.inspectOverview().DeletedOutbox, uint64(1))
}

func (r *rehearsal) awaitDeletions(within time.Duration) {
	r.require(within, "no deleted topic is left", func() bool { return len(r.Catalog.DeletedTopics()) == 0 && r.allReady() })
	r.expect("the closing topics", r.status().Closing, []string{})
}
