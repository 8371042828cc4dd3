package router

import (
	"fmt"

	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// A leader remembers its answer under the request's id, and gives the same answer to every repeat.
// The bytes from which ids are derived are therefore part of the format.

// NewRequestID returns an id that no other request has.
func (rt *Router) NewRequestID() wire.RequestID {
	rt.lastRequest.Serial++
	return rt.lastRequest
}

// NewTry returns the ids for one more try of a request that must take effect at most once.
func (rt *Router) NewTry(request wire.RequestID) wire.Once {
	if rt.env.Version < wire.Version2 {
		return wire.Once{Request: request}
	}
	return wire.Once{Request: request, Try: rt.NewRequestID()}
}

// An IDSource is what the id of a client's request is derived from.
type IDSource struct {
	ClientID string // The request_id that the client has chosen, or "".
	User     access.User
	Consumer string
	Content  func() []byte // Includes ClientID. It is called only if there is one.
}

// AdminIDSource returns the source of an administrative request's id.
func AdminIDSource(user access.User, req *api.Admin) IDSource {
	content := func() []byte { return append(api.MustMarshal(req), req.Action...) }
	return IDSource{ClientID: req.RequestID, User: user, Content: content}
}

// RequestID returns a new id, unless the client has chosen a request_id. Then every node derives the same id, so the client
// can retry through any of them. The user and the consumer are a part of that id, so that two clients who choose
// the same request_id never get each other's answers.
//
// At cluster version 1 they are left out: a retry may reach a node of release 95f6df8, which must derive the
// same id. A client with neither a user nor a consumer's name keeps that id at every version.
func (rt *Router) RequestID(source IDSource) wire.RequestID {
	anonymous := source.User == access.Unchecked && source.Consumer == ""
	switch {
	case source.ClientID == "":
		return rt.NewRequestID()
	case rt.env.Version < wire.Version2 || anonymous:
		return wire.RequestNamed(source.Content())
	default:
		return source.scopedID()
	}
}

// BothIDs returns the ids that a user's request has before and after the rise to cluster version 2.
// With them a leader recognises a retry whose first try came before the rise. In a cluster that has users, no request
// that begins after the rise is logged under a former id, so one user cannot get the answer of another's later request.
func BothIDs(source IDSource) wire.RequestIDs {
	if source.ClientID == "" || source.User == access.Unchecked {
		return wire.RequestIDs{}
	}
	return wire.RequestIDs{Former: wire.RequestNamed(source.Content()), Present: source.scopedID()}
}

func (s IDSource) scopedID() wire.RequestID {
	return wire.RequestNamed(fmt.Appendf(nil, "scope %q %q %s", s.User, s.Consumer, s.Content()))
}
