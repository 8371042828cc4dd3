package sqs_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	edge "github.com/detq/detq/frontend/sqs"
	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
)

// A fakeNode stands behind the edge where a test needs what a real node will not give:
// labels that an earlier release has stored, or another time of day. It has one queue, which stays empty.
type fakeNode struct {
	mu      sync.Mutex
	queue   api.Definition
	ahead   time.Duration // Of the node's clock.
	secrets map[access.User]string
	bundles []*api.Bundle // All that it was asked to publish.
}

func (n *fakeNode) start(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	listening := httptest.NewServer(edge.New(edge.Config{
		Account: "123456789012", Ask: n.ask, Now: n.now, Secrets: func() map[access.User]string { return n.secrets },
	}))
	t.Cleanup(listening.Close)
	r := &rig{t: t, ctx: t.Context(), url: listening.URL}
	return r.as("any", "key", http.DefaultClient)
}

func (n *fakeNode) locked(do func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	do()
}

func (n *fakeNode) now() time.Time {
	n.mu.Lock()
	defer n.mu.Unlock()
	return time.Now().Add(n.ahead)
}

func (n *fakeNode) ask(_ context.Context, _ access.User, requests ...api.Request) (responses []api.Response) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, request := range requests {
		responses = append(responses, n.answer(request))
	}
	return responses
}

func (n *fakeNode) answer(request api.Request) api.Response {
	switch request := request.(type) {
	case *api.Lookup:
		return &api.Definitions{Queues: []api.Definition{n.queue}}
	case *api.Define:
		n.queue.Labels = request.Labels
		return &api.TopicInfo{}
	case *api.Admin:
		return &api.GroupInfo{}
	case *api.Bundle:
		n.bundles = append(n.bundles, request)
		stored := &api.Bundled{}
		for range request.Records {
			stored.Results = append(stored.Results, &api.Published{})
		}
		return stored
	default:
		return api.BadRequest.Errorf("the fake node takes no %T", request)
	}
}
