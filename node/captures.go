package node

import (
	"slices"

	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/metasvc"
)

// NATS drops a message that nobody subscribes to, and tells a sender that asks for no reply nothing.
// So a change to a topic's subjects must be in force on every node before its client hears that it is done.
//
//  1. A node whose catalog shows other subjects has its driver subscribe to them.
//  2. Until the driver has done so, the node's heartbeats do not announce that revision of the catalog.
//  3. The node that has the client's request holds the reply until every live front end has announced the revision.

// maxSubjectChanges bounds the changes to subjects that are open on a node. The front end's pools do not cover a reply that is held.
const maxSubjectChanges = 256

// capturing is what a node knows of the subjects that topics capture.
type capturing struct {
	enabled    bool // See [Config.Subscribes].
	wanted     *machine.Captures
	byTopic    map[wire.TopicID]api.Subjects // The same subjects.
	subscribed machine.Subscribed            // The driver's latest word.
	changes    []*subjectChange              // Oldest first.
}

// A subjectChange is an open request that may change which subjects are captured.
type subjectChange struct {
	caller   machine.Caller
	subjects api.Subjects // Those that it gives its topic.
	deadline monotonic.Instant

	response api.Response  // Nil until the front end has answered that the change is made.
	revision wire.Revision // From then on, what the nodes must have subscribed to.
}

// Captures returns the subjects that the node's edges are to capture. The pointer changes when they do, and is nil while there have been none.
func (n *Node) Captures() *machine.Captures { return n.capturing.wanted }

func (c *capturing) revision() wire.Revision {
	if c.wanted == nil {
		return 0
	}
	return c.wanted.Revision
}

func (c *capturing) isSubscribed() bool { return c.subscribed.Revision >= c.revision() }

func subjectsOf(topic *catalog.Topic) api.Subjects {
	if topic == nil || topic.Deleted {
		return ""
	}
	return topic.Settings.Subjects
}

// followCaptures acts on a change of the catalog. Most changes concern no subjects, and must not cost a pass over all topics.
func (n *Node) followCaptures(news metasvc.News) {
	known := n.capturing.byTopic
	differs := func(topic *catalog.Topic) bool { return subjectsOf(topic) != known[topic.ID] }
	if news.Deletions && len(known) > 0 || slices.ContainsFunc(news.Topics, differs) {
		n.collectCaptures()
	}
}

// collectCaptures takes the subjects from the catalog.
func (n *Node) collectCaptures() {
	c := &n.capturing
	if !c.enabled {
		return
	}
	cat := n.catalogs.Catalog()
	next := &machine.Captures{Revision: cat.Revision}
	c.byTopic = map[wire.TopicID]api.Subjects{}
	for _, topic := range cat.Topics() {
		if subjects := subjectsOf(topic); subjects != "" {
			next.Topics = append(next.Topics, machine.Capture{Topic: topic.Name, Subjects: subjects})
			c.byTopic[topic.ID] = subjects
		}
	}
	var previous []machine.Capture
	if c.wanted != nil {
		previous = c.wanted.Topics
	}
	if !slices.Equal(next.Topics, previous) {
		c.wanted = next
	}
}

// serve gives a request to the front end. If it may change which subjects are captured, the node watches for its reply.
func (n *Node) serve(r machine.Request, grants *access.Grants) {
	c := &n.capturing
	if subjects, changes := n.changesSubjects(r.Request); changes {
		if len(c.changes) >= maxSubjectChanges {
			n.env.Reply(r.Caller, api.TooManyRequests.Errorf(
				"%d changes to the subjects of topics are open on this node; wait for replies, then send again", len(c.changes)))
			return
		}
		deadline := n.env.Now.Add(n.limits.RequestTimeout)
		c.changes = append(c.changes, &subjectChange{caller: r.Caller, subjects: subjects, deadline: deadline})
	}
	n.frontend.Request(r, grants)
}

// changesSubjects reports whether a request sets a topic's subjects, or deletes a topic that has some. It returns those that it sets.
func (n *Node) changesSubjects(request api.Request) (api.Subjects, bool) {
	admin, _ := request.(*api.Admin)
	switch {
	case admin == nil || !n.capturing.enabled:
		return "", false
	case admin.Action == api.TopicDelete:
		return "", subjectsOf(n.Catalog().Topic(admin.Topic)) != ""
	case admin.Action == api.TopicCreate:
		subjects, _ := admin.Settings.Subjects()
		return subjects, subjects != ""
	case admin.Action == api.TopicUpdate:
		return admin.Settings.Subjects()
	default:
		return "", false
	}
}

// holdSubjectChanges takes the replies to changes of subjects out of the step's effects, and adds those that have waited enough.
func (n *Node) holdSubjectChanges() {
	c := &n.capturing
	if len(c.changes) == 0 {
		return
	}
	n.env.Out.Replies = slices.DeleteFunc(n.env.Out.Replies, c.hold)
	c.changes = slices.DeleteFunc(c.changes, n.finishChange)
}

// hold keeps a reply if it says that a change of subjects is made, and reports whether it has.
// If a client has open requests with equal callers, it may keep the wrong one. That client could not tell the replies apart either.
func (c *capturing) hold(reply machine.Reply) bool {
	i := slices.IndexFunc(c.changes, func(change *subjectChange) bool { return change.response == nil && change.caller == reply.Caller })
	if i < 0 {
		return false
	}
	if _, failed := reply.Response.(*api.Error); failed {
		c.changes = slices.Delete(c.changes, i, i+1)
		return false
	}
	c.changes[i].response = reply.Response
	c.changes[i].revision = c.revision()
	return true
}

// heldReplies counts the requests that the front end has answered, and whose clients have yet to be.
func (c *capturing) heldReplies() (count int) {
	for _, change := range c.changes {
		if change.response != nil {
			count++
		}
	}
	return count
}

// finishChange answers a change if it is in force, or can wait no longer. It reports whether it has.
func (n *Node) finishChange(change *subjectChange) bool {
	if change.response == nil {
		return false
	}
	behind := n.frontendBehind(change.revision)
	if behind != "" && n.env.Now < change.deadline && n.lifecycle.phase < draining {
		return false
	}
	response := change.response
	_, isDeletion := response.(*api.Deleted)
	switch denied := n.capturing.firstDenied(change.subjects); {
	case isDeletion: // A node that still subscribes stores nothing, and a second try would find no topic.
	case behind != "":
		response = api.OutcomeUnknown.Errorf("the change is committed, but node %s has not taken up the subjects; "+
			"run the same command again", behind)
	case denied != "":
		response = api.OutcomeUnknown.Errorf("the change is committed, but the NATS server does not let node %s subscribe to %s, "+
			"so nothing on it is stored; let the nodes' NATS user subscribe to it, and run the same command again", n.Name(), api.Quote(denied))
	}
	n.env.Reply(change.caller, response)
	return true
}

// frontendBehind returns the name of a front end that has yet to subscribe to the subjects of a revision, or "".
// It passes over those that are down, and those whose disks have stalled, since they announce only revisions that are on disk.
func (n *Node) frontendBehind(revision wire.Revision) string {
	if n.capturing.subscribed.Revision < revision {
		return n.Name()
	}
	for _, member := range n.Catalog().Members {
		isAwaited := member.ID != n.env.Self && member.Roles.Has(wire.FrontendRole) &&
			n.heartbeats.Alive(member.ID) && !n.heartbeats.Stalled(member.ID)
		if isAwaited && n.heartbeats.Revision(member.ID) < revision {
			return member.Name
		}
	}
	return ""
}

// firstDenied returns one of some patterns to which the NATS server does not let the node subscribe, or "".
func (c *capturing) firstDenied(subjects api.Subjects) string {
	for _, pattern := range subjects.Patterns() {
		if slices.Contains(c.subscribed.Denied, pattern) {
			return pattern
		}
	}
	return ""
}
