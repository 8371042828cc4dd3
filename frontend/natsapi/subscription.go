package natsapi

import "github.com/detq/detq/internal/api"

// A Subscription says which requests a node takes from NATS.
type Subscription uint8

// The subscriptions.
const (
	NoRequests  Subscription = iota
	OnlyInit                 // Only "cluster init", which goes to [Edge.ReceiveInit].
	OnlyCluster              // Only the actions that concern the nodes, such as "cluster status".
	AllRequests
)

// A Standing is what a node can do for clients at present.
type Standing struct {
	HasCatalog bool // It is in a cluster, or has been.
	Active     bool // It is a member, and is not stopping.
	Serves     bool // It is active, and a front end that has its keys.
}

// SharedSubscription returns the subscription of a node that shares an external NATS server with others.
//
// There NATS chooses the node for each request, so a node that cannot serve must leave requests to those
// that can. It still takes those about the cluster, or an operator could not recover one that has lost all its front ends.
// One that has no catalog is in no cluster yet, and must hear the request that creates one.
func SharedSubscription(node Standing) Subscription {
	switch {
	case node.Serves:
		return AllRequests
	case node.Active:
		return OnlyCluster
	case !node.HasCatalog:
		return OnlyInit
	default:
		return NoRequests
	}
}

// Subject returns what to subscribe to, or "" for nothing. [AllRequests] is a single
// wildcard, because NATS keeps a client's order only within one subscription.
func (s Subscription) Subject(prefix string) string {
	switch s {
	case AllRequests:
		return prefix + ".>"
	case OnlyCluster:
		return AdminSubject(prefix, "cluster.>")
	case OnlyInit:
		return AdminSubject(prefix, api.ClusterInit)
	default:
		return ""
	}
}

// AdminSubject returns the subject of an administrative action.
func AdminSubject(prefix string, action api.Action) string {
	return prefix + ".admin." + string(action)
}
