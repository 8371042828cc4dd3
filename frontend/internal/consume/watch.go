package consume

import (
	"slices"
	"time"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// A watchingRead is a read that has found its partition's end, and waits for a message. It holds no room meanwhile.
// It reads again when the leader wakes it, and once in a while, since a wake-up can be lost.
type watchingRead struct {
	admission.Request
	consumer *Consumer
	req      api.Read
	topic    wire.TopicID // Zero until its first try.

	waitUntil monotonic.Instant
	pollAt    monotonic.Instant
	last      *api.Messages // The answer to its last try. It is nil while one is under way.
	isWoken   bool          // A wake-up has come during the present try, and may have overtaken its answer.
}

func (c *Consumer) readOrWait(r admission.Request, req *api.Read) {
	w := &watchingRead{Request: r, consumer: c, req: *req, waitUntil: c.env.Now.Add(time.Duration(req.Wait))}
	w.try()
}

func (w *watchingRead) shard() wire.Shard {
	return wire.ShardOf(w.topic, wire.Partition(w.req.Partition))
}

func (w *watchingRead) try() {
	c := w.consumer
	w.last = nil
	w.isWoken = false
	r := w.Intercept(w.tried)
	r.Deadline = c.env.Now.Add(c.router.Timeout())
	c.router.Resolve(r, w.req.Topic, "", func(topic *catalog.Topic) {
		if w.topic != 0 && w.topic != topic.ID {
			r.Finish(api.Unavailable.Errorf("topic %q has been deleted and created again while the read waited; read it from its start", topic.Name))
			return
		}
		if err := c.stillPermitted(w.Grants.User, topic); err != nil {
			r.Finish(err)
			return
		}
		if w.topic == 0 {
			w.topic = topic.ID
			others, _ := c.watching.Get(w.shard())
			c.watching.Set(w.shard(), append(others, w))
		}
		c.read(r, &w.req, topic)
	})
}

func (w *watchingRead) tried(response api.Response) {
	c := w.consumer
	got, isAnswer := response.(*api.Messages)
	if !isAnswer || len(got.Messages) > 0 || w.waitIsOver() {
		w.end(response)
		return
	}
	if w.req.From.Offset == api.End || w.req.From.Since != 0 { // "latest" means the end as it was when the read came.
		w.req.From.Offset = got.Next
	}
	w.last = got
	w.pollAt = c.env.Now.Add(pollInterval)
	if c.env.Version < wire.Version2 { // No leader wakes it.
		w.pollAt = c.env.Now.Add(pollInterval / 4)
	}
	if w.isWoken {
		w.try()
	}
}

func (w *watchingRead) waitIsOver() bool {
	return w.consumer.env.Now >= w.waitUntil || w.consumer.draining
}

func (w *watchingRead) end(response api.Response) {
	watching := &w.consumer.watching
	all, _ := watching.Get(w.shard())
	if i := slices.Index(all, w); i >= 0 && len(all) > 1 {
		watching.Set(w.shard(), slices.Delete(all, i, i+1))
	} else if i >= 0 {
		watching.Delete(w.shard())
	}
	w.Finish(response)
}

// wakeReads has the reads that wait for a partition try again.
func (c *Consumer) wakeReads(shard wire.Shard) {
	waiting, _ := c.watching.Get(shard)
	for _, w := range slices.Clone(waiting) {
		w.isWoken = true
		if w.last != nil {
			w.try()
		}
	}
}

// pollReads ends the reads whose wait is over, and has those try again that have long not.
func (c *Consumer) pollReads() {
	for _, w := range slices.Concat(c.watching.Values()...) {
		switch {
		case w.last == nil:
		case w.waitIsOver():
			w.end(w.last)
		case c.env.Now >= w.pollAt:
			w.try()
		}
	}
}
