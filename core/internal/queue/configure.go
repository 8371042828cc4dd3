package queue

import (
	"slices"

	"github.com/detq/detq/internal/wire"
)

// Configure is the command that brings a topic's settings and groups from the catalog into the log,
// so that all replicas change at the same index.
type Configure struct {
	TopicRevision wire.Revision
	Settings
	// Groups are all groups if Base is zero, and any other is deleted. Otherwise they are those that are new or have changed.
	Groups []GroupConfig

	// Base, unless zero, makes the command a difference from that revision. A queue at any other revision ignores it.
	Base    wire.Revision
	Deleted []wire.GroupID // The groups that have gone since Base.
}

// Code implements [wire.Coder].
func (m *Configure) Code(c *wire.Codec) {
	wire.Uint(c, &m.TopicRevision)
	m.Settings.Code(c)
	wire.Structs(c, &m.Groups)
	if c.Since(wire.Version2) {
		wire.Uint(c, &m.Base)
		wire.List(c, &m.Deleted, wire.Uint)
	}
}

// Difference returns a command that does to the queue what one with all groups would do, and names only the groups that change.
// The groups must be sorted by id.
func (q *Queue) Difference(whole *Configure) *Configure {
	cmd := &Configure{TopicRevision: whole.TopicRevision, Settings: whole.Settings, Base: q.revision}
	present := q.groups
	for _, config := range whole.Groups {
		for len(present) > 0 && present[0].config.ID < config.ID {
			cmd.Deleted = append(cmd.Deleted, present[0].config.ID)
			present = present[1:]
		}
		exists := len(present) > 0 && present[0].config.ID == config.ID
		if !exists || !present[0].config.hasSettingsOf(&config) {
			cmd.Groups = append(cmd.Groups, config)
		}
		if exists {
			present = present[1:]
		}
	}
	for _, g := range present {
		cmd.Deleted = append(cmd.Deleted, g.config.ID)
	}
	return cmd
}

// hasSettingsOf reports whether two configs are alike in all that can change after a group's creation.
func (m *GroupConfig) hasSettingsOf(other *GroupConfig) bool {
	sameModes := m.AtMostOnce == other.AtMostOnce && m.Paused == other.Paused && m.Passive == other.Passive
	sameRetries := m.Lease == other.Lease && m.MaxAttempts == other.MaxAttempts && slices.Equal(m.Backoff, other.Backoff)
	sameFilter := slices.Equal(m.Filter, other.Filter) && m.FilterHasTags == other.FilterHasTags
	return sameModes && sameRetries && sameFilter && m.GroupLimits == other.GroupLimits && m.Name == other.Name && m.DLQ == other.DLQ
}

// configure takes over a topic's settings and groups, unless the queue already has that revision or a later one.
func (q *Queue) configure(cmd *Configure) {
	if cmd.TopicRevision <= q.revision || cmd.Base != 0 && cmd.Base != q.revision {
		return
	}
	if q.onlyAddsGroups(cmd) {
		q.revision = cmd.TopicRevision
		for _, config := range cmd.Groups {
			q.appendGroup(q.newGroup(config))
		}
		return
	}
	groups := make([]*group, 0, len(cmd.Groups))
	isNamed := map[wire.GroupID]bool{}
	for _, config := range cmd.Groups {
		g := q.group(config.ID)
		if g == nil {
			g = q.newGroup(config)
		}
		g.reconfigure(config, cmd.TopicRevision)
		groups = append(groups, g)
		isNamed[config.ID] = true
	}
	for _, id := range cmd.Deleted {
		isNamed[id] = true
	}
	if cmd.Base != 0 {
		unchanged := slices.DeleteFunc(slices.Clone(q.groups), func(g *group) bool { return isNamed[g.config.ID] })
		groups = append(unchanged, groups...)
	}
	slices.SortFunc(groups, func(a, b *group) int { return compareGroupID(a, b.config.ID) })
	for _, g := range q.groups {
		if _, stays := slices.BinarySearchFunc(groups, g.config.ID, compareGroupID); !stays {
			q.timeline.unpassFrom(g.floor()) // What only this group had not settled is settled now.
		}
	}
	if cmd.Retain != q.settings.Retain || cmd.KeepsSettled != q.settings.KeepsSettled { // Which settles have left a stamp depends on it.
		q.timeline.unpassFrom(0)
	}
	q.revision = cmd.TopicRevision
	q.settings = cmd.Settings
	q.groups = groups
	q.indexGroups()
}

// onlyAddsGroups reports whether a command changes nothing but to add groups after the last. Applying such
// a command leaves the other groups' index as it is.
func (q *Queue) onlyAddsGroups(cmd *Configure) bool {
	if cmd.Base == 0 || len(cmd.Deleted) > 0 || cmd.Settings != q.settings || len(q.groups) == 0 {
		return false
	}
	last := q.groups[len(q.groups)-1].config.ID
	for _, config := range cmd.Groups {
		if config.ID <= last {
			return false
		}
		last = config.ID
	}
	return true
}

func (q *Queue) newGroup(config GroupConfig) *group {
	g := &group{queue: q, config: config}
	g.reset(config.Start)
	g.noteUse()
	return g
}

// reconfigure takes over a group's settings at a revision of its topic.
func (g *group) reconfigure(config GroupConfig, revision wire.Revision) {
	before := g.config
	config.Order = before.Order // The key queues and the lanes are built on the order, so it never changes.
	g.config = config
	if config.ExpireAfter != before.ExpireAfter {
		g.noteUse()
	}
	if slices.Equal(config.Filter, before.Filter) {
		return
	}
	g.filterRevision = revision
	if !g.base().tracksDelays {
		g.base().stopDeferring()
	}
}
