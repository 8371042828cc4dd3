package nodemgr

import (
	"testing"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// A groupRig is a node manager's state at the latest version, with a topic t. Its commands concern the group g.
type groupRig struct {
	*testing.T
	state  *state
	live   []wire.NodeID
	serial uint64
}

func newGroupRig(t *testing.T) *groupRig {
	t.Helper()
	cat, live := emptyCluster(3)
	cat.RaisedTo = wire.LatestVersion
	r := &groupRig{T: t, state: &state{catalog: cat}, live: live}
	settings, _ := api.TopicSchema.Parse(nil)
	r.apply(catalog.Command{Action: catalog.EnsureTopic, TopicSettings: settings}, nil, "")
	return r
}

// apply applies a command with some group settings, and requires a refusal of some kind, or none.
func (r *groupRig) apply(cmd catalog.Command, settings api.Settings, want api.Kind) {
	r.Helper()
	cmd.Topic = "t"
	cmd.Group = "g"
	cmd.GroupSettings, _ = api.GroupSchema.Parse(settings)
	cmd.Given = &catalog.Given{Group: settings.Names()}
	r.serial++
	o, _ := r.state.apply(&entry{Request: wire.RequestID{Serial: r.serial}, Command: &cmd, Live: r.live})
	if o.Refusal == nil && want != "" || o.Refusal != nil && o.Refusal.Name != want {
		r.Fatalf("%s gets the refusal %v, and not %q", cmd.Action, o.Refusal, want)
	}
}

func (r *groupRig) group() *catalog.Group { return r.state.catalog.Topic("t").Group("g") }

func TestAGroupsTagsAreAlwaysThoseOfItsFilter(t *testing.T) {
	r := newGroupRig(t)
	for i, step := range []struct {
		action     api.Action
		settings   api.Settings
		tags, want api.Subjects
		refusal    api.Kind
	}{
		{catalog.TagFilter, api.Settings{"filter": "a"}, "A", "", api.GroupNotFound},
		{api.GroupCreate, api.Settings{"filter": "a"}, "A", "A", ""},
		{api.GroupUpdate, api.Settings{"lease": "1m"}, "", "A", ""},
		{api.GroupUpdate, api.Settings{"filter": "b"}, "", "", ""},
		{catalog.TagFilter, api.Settings{"filter": "a"}, "A", "", api.ChangeRefused},
		{catalog.TagFilter, api.Settings{"filter": "b"}, "B", "B", ""},
		{catalog.Define, api.Settings{"filter": "c"}, "C", "C", ""},
		{api.GroupUpdate, api.Settings{"filter": "none"}, "", "", ""},
	} {
		revision := r.state.catalog.Topic("t").Revision
		r.apply(catalog.Command{Action: step.action, FilterTags: step.tags, TopicRevision: revision}, step.settings, step.refusal)
		if group := r.group(); group != nil && group.FilterTags != step.want {
			t.Fatalf("after step %d the tags are %q, and not %q", i, group.FilterTags, step.want)
		}
	}
}

func TestOnlyTheGroupThatWasCheckedExpires(t *testing.T) {
	r := newGroupRig(t)
	minute := api.Settings{"expire-after": "1m"}
	r.apply(catalog.Command{Action: api.GroupCreate}, minute, "")
	expireFirst := catalog.Command{Action: catalog.ExpireGroup, GroupID: r.group().ID}

	r.apply(catalog.Command{Action: api.GroupUpdate}, api.Settings{"expire-after": "1h"}, "")
	r.apply(expireFirst, minute, api.ChangeRefused)
	r.apply(catalog.Command{Action: api.GroupUpdate}, api.Settings{"expire-after": "none"}, "")
	r.apply(expireFirst, nil, api.ChangeRefused)

	r.apply(catalog.Command{Action: api.GroupDelete}, nil, "")
	r.apply(catalog.Command{Action: api.GroupCreate}, minute, "")
	r.apply(expireFirst, minute, api.GroupNotFound)

	r.apply(catalog.Command{Action: catalog.ExpireGroup, GroupID: r.group().ID}, minute, "")
	if group := r.group(); group != nil {
		t.Fatalf("the group is still there: %+v", group)
	}
}
