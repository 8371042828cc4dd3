// Package admin serves the requests that inspect or change the cluster, its topics and their groups, and the steps of a backup.
//
// A change is confirmed only once it is in force: the node manager has committed it, this node's catalog shows
// it, and every partition concerned has taken it up (change.go). Requests that only look matter most when
// something is down, so they make do with what they can reach, and say what is missing (describe.go).
//
// Start at the table in actions.go.
package admin

import (
	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/encryption"
	"github.com/detq/detq/frontend/internal/roster"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/heartbeat"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// A Reader reads one message, decrypted. It calls done with nil if it cannot.
type Reader interface {
	ReadOne(topic *catalog.Topic, p wire.Partition, offset wire.Offset, deadline monotonic.Instant, done func(*api.Message))
}

// A Redriver serves the actions group.redrive and dlq.list.
type Redriver interface {
	Redrive(admission.Request, *api.Admin)
	List(admission.Request, *api.Admin)
}

// Config is what a [Service] works with.
type Config struct {
	Env        *machine.Env
	Limits     machine.Limits
	Heartbeats *heartbeat.Monitor
	Router     *router.Router
	Keys       *encryption.Keys
	Reader     Reader
	Redriver   Redriver
	Roster     *roster.Roster
}

// A Service serves the administrative requests of one front end.
type Service struct {
	env        *machine.Env
	heartbeats *heartbeat.Monitor
	router     *router.Router
	keys       *encryption.Keys
	reader     Reader
	redriver   Redriver
	roster     *roster.Roster
	pager      pager

	inits []pendingInit
}

// New returns a Service.
func New(cfg Config) *Service {
	return &Service{
		env: cfg.Env, heartbeats: cfg.Heartbeats, router: cfg.Router, keys: cfg.Keys, reader: cfg.Reader, redriver: cfg.Redriver,
		roster: cfg.Roster, pager: pager{payloadBytes: cfg.Limits.PayloadBytes},
	}
}

// Serve carries out an action that has passed [Permit] and [Validate].
func (s *Service) Serve(r admission.Request, req *api.Admin) {
	inner := r.Intercept(func(response api.Response) {
		if info, ok := response.(*api.ClusterInfo); ok {
			hideTopics(info, r.Grants)
		}
		r.Finish(s.pager.fit(req, response))
	})
	inner.IDs = router.BothIDs(router.AdminIDSource(r.Grants.User, req))
	actions[req.Action].serve(s, inner, req)
}

// requestID returns the id under which an action's change is logged.
func (s *Service) requestID(r admission.Request, req *api.Admin) wire.RequestID {
	return s.router.RequestID(router.AdminIDSource(r.Grants.User, req))
}

func (s *Service) redrive(r admission.Request, req *api.Admin) { s.redriver.Redrive(r, req) }

func (s *Service) listDeadLetters(r admission.Request, req *api.Admin) { s.redriver.List(r, req) }
