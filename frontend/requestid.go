package frontend

import (
	"fmt"

	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/wire"
)

// scopedID is [Frontend.requestID] for a name that belongs to one user and one consumer, so
// that clients which choose the same name never get each other's answers.
//
// At version 1 a retry may reach a node of release 95f6df8, which knows no scopes and must give the
// request the same id. A client with neither user nor name keeps that id at every version.
func (f *Frontend) scopedID(r request, consumer, name string, content func() []byte) wire.RequestID {
	return f.requestID(name, func() []byte {
		user := r.grants.User
		if f.env.Version < wire.Version2 || user == access.Unchecked && consumer == "" {
			return content()
		}
		return fmt.Appendf(nil, "scope %q %q %s", user, consumer, content())
	})
}

// formerID returns the id that a user's named request had at version 1, or zero if it has no other now.
// Where there are users, nothing is logged under such an id after the rise, so it finds only tries from before.
func (f *Frontend) formerID(r request, name string, content func() []byte) wire.RequestID {
	if name == "" || f.env.Version < wire.Version2 || r.grants.User == access.Unchecked {
		return wire.RequestID{}
	}
	return f.requestID(name, content)
}
