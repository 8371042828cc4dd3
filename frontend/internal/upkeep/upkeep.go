// Package upkeep makes the changes to groups that no client asks for. It deletes
// those that have outlived their expire-after (expiry.go), and gives filters their tags once the cluster encrypts (tags.go).
//
// Both only propose. The node manager decides against the group as it then is, so a stale catalog does no harm, and neither
// do two front ends that propose the same. A cluster whose groups need neither sends nothing, and keeps nothing here.
//
// Start at [Keeper.Follow] and [Keeper.Tick].
package upkeep

import (
	"time"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/encryption"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/metasvc"
)

// retryAfter is the pause after a partition or the node manager has failed to answer.
const retryAfter = time.Second

// A Keeper does the upkeep at one front end.
type Keeper struct {
	expirer  expirer
	tagger   tagger
	draining bool
}

// New returns a Keeper for the groups in the router's catalog.
func New(env *machine.Env, rt *router.Router, keys *encryption.Keys) *Keeper {
	k := &Keeper{expirer: newExpirer(env, rt), tagger: tagger{env: env, router: rt, keys: keys}}
	k.Follow(metasvc.News{Topics: rt.Catalog().Topics()})
	return k
}

// Follow takes a change to the catalog.
func (k *Keeper) Follow(news metasvc.News) {
	for _, topic := range news.Topics {
		k.expirer.follow(topic)
		k.tagger.follow(topic)
	}
	if news.Deletions {
		k.expirer.forgetDeletedTopics()
		k.tagger.forgetDeletedTopics()
	}
}

// Tick starts what is due.
func (k *Keeper) Tick() {
	if !k.draining {
		k.expirer.tick()
		k.tagger.tick()
	}
}

// Drain leaves the upkeep to other front ends.
func (k *Keeper) Drain() { k.draining = true }

// propose sends a command to the node manager until it is answered or some time has passed. It calls
// done with whether the command was taken, and if so only once this node's catalog shows it, or the time is up.
func propose(env *machine.Env, rt *router.Router, cmd catalog.Command, timeout time.Duration, done func(shown bool)) {
	r := admission.Internal(env.Now.Add(timeout), func(api.Response) { done(false) })
	rt.Commit(r, router.Proposal{ID: rt.NewRequestID(), Command: cmd}, done)
}

// liveTopic returns a topic unless it has been deleted.
func liveTopic(rt *router.Router, id wire.TopicID) *catalog.Topic {
	if topic := rt.Catalog().TopicByID(id); topic != nil && !topic.Deleted {
		return topic
	}
	return nil
}
