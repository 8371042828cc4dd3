package admin

import (
	"cmp"
	"slices"

	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// A census is what the front ends know of a group's consumers.
type census struct {
	consumers []api.ConsumerInfo
	more      int
	silent    []string // The front ends that are down, have not answered, or cannot be asked at the cluster's version.
}

// gatherConsumers asks every front end for a group's consumers. The census is complete when the parts that it adds have ended.
func (s *Service) gatherConsumers(group wire.GroupID, parts *router.FanOut) *census {
	found := &census{consumers: []api.ConsumerInfo{}}
	for _, m := range s.router.Catalog().Members {
		switch {
		case m.ID == s.env.Self:
			found.add(m.Name, s.roster.List(group))
		case !m.Present() || !m.Roles.Has(wire.FrontendRole):
			// It serves no clients.
		case !s.heartbeats.Alive(m.ID) || s.env.Version < wire.Version2:
			found.silent = append(found.silent, m.Name)
		default:
			parts.Add()
			s.router.Start(&router.Call{
				Node: m.ID, Op: &wire.ListConsumers{Group: group}, Deadline: s.env.Now.Add(s.router.Timeout() / 4),
				Done: func(result wire.Result, err *api.Error) {
					if answer, err := router.Expect[*wire.Consumers](result, err); err == nil {
						found.add(m.Name, answer)
					} else {
						found.silent = append(found.silent, m.Name)
					}
					parts.Done()
				},
			})
		}
	}
	return found
}

func (c *census) add(node string, answer *wire.Consumers) {
	c.more += answer.More
	for _, seen := range answer.Seen {
		c.consumers = append(c.consumers, api.ConsumerInfo{Name: seen.Name, Node: node, Waiting: seen.Waiting, LastSeenSeconds: seconds(seen.Ago)})
	}
}

// addTo puts the most recent consumers into a group's description, by name.
func (c *census) addTo(info *api.GroupInfo) {
	byName := func(a, b api.ConsumerInfo) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Node, b.Node))
	}
	slices.SortFunc(c.consumers, func(a, b api.ConsumerInfo) int {
		return cmp.Or(cmp.Compare(a.LastSeenSeconds, b.LastSeenSeconds), byName(a, b))
	})
	info.Consumers = c.consumers[:min(len(c.consumers), wire.MaxConsumersListed)]
	slices.SortFunc(info.Consumers, byName)
	info.MoreConsumers = c.more + len(c.consumers) - len(info.Consumers)
	info.Silent = slices.Sorted(slices.Values(c.silent))
}
