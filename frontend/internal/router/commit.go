package router

import (
	"encoding/json"
	"slices"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// A Proposal is a change to the catalog, for the node manager to commit.
type Proposal struct {
	ID      wire.RequestID
	Command catalog.Command
	Node    wire.NodeID // In an unclean recovery, the node that is to start the node manager anew. Otherwise 0.
}

// Propose sends a proposal to the node manager on behalf of a request, and calls committed with the answer.
// If the node manager refuses or is silent, Propose finishes the request instead.
func (rt *Router) Propose(r admission.Request, p Proposal, committed func(*wire.AdminDone)) {
	rt.Start(&Call{
		Node: p.Node, Op: &wire.Admin{Request: p.ID, Command: api.MustMarshal(p.Command)},
		IDs: r.IDs, Changes: true, Deadline: r.Deadline,
		Done: func(result wire.Result, err *api.Error) {
			answer, err := Expect[*wire.AdminDone](result, err)
			if err == nil && answer.Refusal != nil {
				err = api.BadRequest.Errorf("the node manager refused, for a reason that this node cannot read; upgrade it")
				_ = json.Unmarshal(answer.Refusal, err) // On failure the text above stands.
			}
			if err != nil {
				r.Finish(rt.blameDeletion(p.Command.Topic, err))
				return
			}
			committed(answer)
		},
	})
}

// Commit is [Router.Propose], and then waits for this node's own catalog to show the change, so that the client's
// next request finds what it has made. The callback gets true once the catalog shows the change, or false
// if the request's deadline comes first. The change is committed in both cases.
func (rt *Router) Commit(r admission.Request, p Proposal, then func(visible bool)) {
	rt.Propose(r, p, func(answer *wire.AdminDone) { rt.AwaitRevision(answer.Revision, r.Deadline, then) })
}

// CommitToTopic is [Router.Commit] for a command after which its topic exists. It calls then with the
// topic as this node's catalog shows it after the change, or else finishes the request with an error.
func (rt *Router) CommitToTopic(r admission.Request, p Proposal, then func(*catalog.Topic)) {
	group := p.Command.Group // The one that must exist afterwards.
	if p.Command.Action == api.GroupDelete {
		group = ""
	}
	rt.Propose(r, p, func(answer *wire.AdminDone) {
		rt.AwaitRevision(answer.Revision, r.Deadline, func(visible bool) {
			topic := rt.Catalog().TopicByID(answer.Topic)
			switch {
			case !visible:
				r.Finish(api.OutcomeUnknown.Errorf("the change is committed, but has not reached this node; run the same command again"))
			case !hasGroup(topic, group) || topic.Deleted:
				r.Finish(api.OutcomeUnknown.Errorf("%s was deleted just after this change; run the command again if it should exist",
					NameOf(p.Command.Topic, p.Command.Group)))
			default:
				then(topic)
			}
		})
	})
}

// blameDeletion replaces a bare timeout if its cause is a deleted topic that still has the name. Any other error is returned as it is.
func (rt *Router) blameDeletion(topic string, err *api.Error) *api.Error {
	holder := rt.Catalog().NameOwner(topic)
	if err.Name != api.OutcomeUnknown || holder == nil || !holder.Deleted {
		return err
	}
	var replicas []wire.ReplicaID
	for _, assignment := range holder.Placement {
		replicas = append(replicas, assignment.All()...)
	}
	down := rt.NodesDown(replicas)
	slices.Sort(down)
	return api.OutcomeUnknown.Errorf("topic %q is being deleted, and keeps its name until most replicas of each partition "+
		"know of that; start the nodes that are down: %q", topic, slices.Compact(down))
}
