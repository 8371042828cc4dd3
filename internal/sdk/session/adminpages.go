package session

import (
	"math"
	"slices"

	"github.com/detq/detq/internal/api"
)

// adminPages gathers the reply to an admin request, which may come in pages.
//
// It asks for pages only after the whole reply has proved too large, since nodes of release 95f6df8 refuse a request for pages.
type adminPages struct {
	call     *Call
	current  *api.Admin
	tooLarge *api.Error   // The reply that made it ask for pages, or nil.
	joined   api.Response // The pages so far, as one response.
}

// request gives each try a new idempotency key, since the cluster may remember a refusal under the
// old one. Once a try is in doubt the key stays, so that the request takes effect at most once.
func (p *adminPages) request() api.Request {
	if !p.call.inDoubt {
		p.current = new(*p.current)
		p.current.RequestID = p.call.session.newRequestID()
	}
	return p.current
}

// collect implements [Call.collect].
func (p *adminPages) collect(response api.Response) api.Response {
	next := &api.Admin{Action: p.current.Action, Topic: p.current.Topic, Max: new(math.MaxInt32)}
	switch page := response.(type) {
	case *api.Error:
		if page.Name == api.BadRequest && p.tooLarge != nil {
			return p.tooLarge // The node is too old to have pages.
		}
		if page.Name != api.TooLarge || !p.current.Action.HasPages() || p.current.WantsPages() {
			return page
		}
		p.tooLarge = page
	case *api.Topics:
		next.Cursor = page.Cursor
		if before, ok := p.joined.(*api.Topics); ok {
			page.Topics = joinTopics(before.Topics, page.Topics)
			page.Silent = joinNames(before.Silent, page.Silent)
			page.Stale = page.Stale || before.Stale
		}
		p.joined = page
	case *api.Groups:
		next.Cursor = page.Cursor
		if before, ok := p.joined.(*api.Groups); ok {
			page.Groups = append(before.Groups, page.Groups...)
			page.Silent = joinNames(before.Silent, page.Silent)
			page.Stale = page.Stale || before.Stale
		}
		p.joined = page
	case *api.TopicInfo:
		// A change to a topic gets this reply too. Its further pages must not repeat the change.
		next.Action = api.TopicShow
		next.Cursor = page.Cursor
		if before, ok := p.joined.(*api.TopicInfo); ok {
			if !page.Created.Equal(before.Created) {
				return api.Unavailable.Errorf("topic %q was deleted and created again between two pages of its description; try again", page.Name)
			}
			page.Groups = slices.Insert(page.Groups, 0, before.Groups...)
			page.Partitions = append(before.Partitions, page.Partitions...)
			page.Stale = page.Stale || before.Stale
		}
		p.joined = page
	default:
		return response
	}
	if p.joined != nil && next.Cursor == "" {
		return p.joined
	}
	p.current = next
	return nil
}

// joinTopics appends a page to a list. A topic that ends the list and begins the page has some of its groups in each.
func joinTopics(list, page []api.TopicInfo) []api.TopicInfo {
	last := len(list) - 1
	if last >= 0 && len(page) > 0 && list[last].Name == page[0].Name {
		list[last].Groups = append(list[last].Groups, page[0].Groups...)
		page = page[1:]
	}
	return append(list, page...)
}

// joinNames returns the names that are in either of two lists, sorted.
func joinNames(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
