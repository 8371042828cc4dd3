package oversight

import (
	"io"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/node/backup"
	"github.com/detq/detq/sim/internal/cluster"
)

// abandonTopic rehearses the deletion of a topic whose forward cannot arrive. The first time the operator gives
// the forward up. The second time the operator makes room for it, and the deletion ends by itself. The third time is amid a backup.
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

	r.deleteAmidBackup()
}

// deleteAmidBackup deletes a topic after a backup has copied the state of its forward's target. The topic must outlast
// the backup, or a restore would have the forward in neither topic. If it is abandoned, the backup must fail, and the next succeed.
func (r *rehearsal) deleteAmidBackup() {
	setMaxBytes := func(size api.SettingValue) {
		r.mustSend(&api.Admin{Action: api.TopicUpdate, Topic: fullTopic, Settings: api.Settings{"max-bytes": size}})
	}
	setMaxBytes("1KiB")
	r.create(r.topic, 1, 3)
	r.createBusyGroup(r.topic, api.Unordered)
	r.forwardOne(outgoingTo(fullTopic))
	r.create("last", 1, 1) // The backup renews its pins before it copies this topic, and lets go of those that it needs no more.
	r.publish("last", 0, 1)
	source := &backupSource{rehearsal: r}
	_, err := backup.Take(source, 1, io.Discard, func(done, total uint64) {
		source.ahead += wire.BackupLease / 4
		if done == total {
			r.timeDeletion(r.topic)
			setMaxBytes("1MiB")
			r.Sleep(time.Second + soon)
			r.expect("the closing topics amid a backup", r.status().Closing, []string{r.topic})
			r.mustSend(&api.Admin{Action: api.TopicAbandon, Topic: r.topic})
			r.awaitDeletions(soon)
		}
	})
	if err == nil || !strings.Contains(err.Error(), "take the backup again") {
		r.Abort(cluster.Restored, "a backup that lacks a forward must be refused, and ends with: %v", err)
	}
	if _, err := backup.Take(source, 2, io.Discard, func(_, _ uint64) {}); err != nil {
		r.Abort(cluster.Restored, "a backup after a deletion ends with: %v", err)
	}
}

// A backupSource is a stage, as a backup sees it.
type backupSource struct {
	rehearsal *rehearsal
	ahead     time.Duration // How far the backup's own clock has leapt.
}

// Do implements [backup.Cluster].
func (s *backupSource) Do(requests []*api.BackupRequest) (responses []api.Response) {
	r := s.rehearsal
	for _, req := range requests {
		responses = append(responses, r.ask(r.anyHost(wire.FrontendRole), req))
	}
	return responses
}

// Now implements [backup.Cluster].
func (s *backupSource) Now() monotonic.Instant {
	return monotonic.Instant(0).Add(s.rehearsal.Now() + s.ahead)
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
