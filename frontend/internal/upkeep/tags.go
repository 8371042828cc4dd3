package upkeep

import (
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/detq/detq/frontend/internal/encryption"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/vault"
	"github.com/detq/detq/internal/wire"
)

// FilterTags returns the [catalog.Group.FilterTags] of a filter. Without a vault there are none.
func FilterTags(v *vault.Vault, filter api.Subjects) api.Subjects {
	if v == nil {
		return ""
	}
	patterns := filter.Patterns()
	for i, pattern := range patterns {
		patterns[i] = v.SubjectTag(pattern)
	}
	return api.Subjects(strings.Join(patterns, ","))
}

// A tagger proposes tags for the filters that were set before encryption began, or through a front end without the key.
// Every front end that has the key does so, since the first live one may lack it. Each has one proposal open at a time.
type tagger struct {
	env    *machine.Env
	router *router.Router
	keys   *encryption.Keys

	untagged  btree.Set[wire.TopicID] // The topics with a group that lacks its tags.
	proposing bool
	nextAt    monotonic.Instant // No proposal starts before then.
}

func lacksTags(group catalog.Group) bool {
	return group.Settings.Filter != "" && group.FilterTags == ""
}

func (t *tagger) follow(topic *catalog.Topic) {
	if !topic.Deleted && slices.ContainsFunc(topic.Groups, lacksTags) {
		t.untagged.Insert(topic.ID)
	} else {
		t.untagged.Delete(topic.ID)
	}
}

func (t *tagger) forgetDeletedTopics() {
	for _, id := range t.untagged.Keys() {
		if liveTopic(t.router, id) == nil {
			t.untagged.Delete(id)
		}
	}
}

// tick proposes the tags of one group. When those are in the catalog, it goes on to the next without waiting for a tick.
func (t *tagger) tick() {
	if t.keys.Vault() == nil || t.proposing || t.env.Now < t.nextAt {
		return
	}
	topic, group := t.firstUntagged()
	if group == nil {
		return
	}
	cmd := catalog.Command{
		Action: catalog.TagFilter, Topic: topic.Name, Group: group.Name,
		GroupSettings: group.Settings, FilterTags: FilterTags(t.keys.Vault(), group.Settings.Filter),
	}
	t.proposing = true
	propose(t.env, t.router, cmd, t.router.Timeout(), func(shown bool) {
		t.proposing = false
		if !shown {
			t.nextAt = t.env.Now.Add(retryAfter)
		}
		t.tick()
	})
}

// firstUntagged returns a group that lacks its tags in the present catalog, or nil.
func (t *tagger) firstUntagged() (*catalog.Topic, *catalog.Group) {
	for t.untagged.Len() > 0 {
		id, _ := t.untagged.Min()
		if topic := liveTopic(t.router, id); topic != nil {
			if i := slices.IndexFunc(topic.Groups, lacksTags); i >= 0 {
				return topic, &topic.Groups[i]
			}
		}
		t.untagged.Delete(id)
	}
	return nil, nil
}
