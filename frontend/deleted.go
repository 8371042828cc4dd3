package frontend

import (
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// abandonDeleted ends the requests that were routed to topics which are now deleted.
// This node may have been behind, so the name may have had a new topic all along:
// "not found" is said only once a fresh catalogue agrees.
func (f *Frontend) abandonDeleted() {
	var inUse machine.Worklist[*catalog.Topic]
	for _, w := range f.watches.Values() {
		inUse.Add(w.topic)
	}
	for _, o := range f.outlets.Values() {
		inUse.Add(o.topic)
	}
	for _, c := range f.calls.Values() {
		inUse.Add(c.topic)
	}
	for _, topic := range inUse.Take() {
		if topic == nil || !f.meta.Catalog().Tombstones.Has(topic.ID) {
			continue
		}
		f.sync(f.env.Now.Add(f.limits.Patience/2), func(fresh bool) {
			_, err := f.find(topic.Name, "", fresh)
			if err == nil {
				err = api.Unavailable.Errorf("topic %q has been deleted and created again; nothing was changed. Send the request again", topic.Name)
			}
			f.abandon(topic.ID, err)
		})
	}
}

func (f *Frontend) abandon(id wire.TopicID, err *api.Error) {
	for _, w := range f.watches.Values() {
		for w.topic.ID == id && len(w.fetches) > 0 {
			w.fetches[0].end(err)
		}
	}
	if o, found := f.outlets.Delete(id); found {
		for _, p := range o.producers {
			for p != nil && len(p.queued) > 0 {
				p.fail(p.dequeue(), err)
			}
		}
	}
	for _, c := range f.calls.Values() {
		if c.topic == nil || c.topic.ID != id {
			continue
		}
		if _, publish := c.op().(*wire.Publish); publish && c.sends > 0 {
			f.end(c, nil, api.OutcomeUnknown.Errorf("topic %q was deleted while the message was on its way; %s", c.topic.Name, retryAdvice))
		} else {
			f.end(c, nil, err)
		}
	}
}
