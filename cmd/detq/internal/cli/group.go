package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/detq/detq/cmd/detq/internal/term"
	"github.com/detq/detq/internal/api"
)

func groupCommand() *cobra.Command {
	verb := func(name, short string) *cobra.Command {
		return &cobra.Command{Use: name + " TOPIC GROUP", Short: short}
	}
	create := verb("create", "Create a group; it succeeds if one exists with the settings given")
	update := verb("update", "Change the given settings of a group")
	remove := verb("delete", "Delete a group; its dead letters stay")
	list := &cobra.Command{Use: "list [TOPIC]", Short: "List the groups of a topic, or of all topics, with their depths"}
	return noun("group", "Create, inspect, change and delete consumer groups",
		adminCommand(create, api.GroupCreate, settingFlags(create, api.GroupSchema), describeGroup),
		adminCommand(update, api.GroupUpdate, settingFlags(update, api.GroupSchema), describeGroup),
		adminCommand(verb("show", "Show a group's depth, its consumers, its leases and its blocked keys"), api.GroupShow, nil, describeGroup),
		adminCommand(list, api.GroupList, nil, describeGroups),
		adminCommand(verb("pause", "Stop deliveries; what is leased can still be settled"), api.GroupPause, nil,
			func(t *term.Table, g *api.GroupInfo) {
				t.Linef("Paused %s. Undo it with: detq group resume %s %s", g.Name, g.Topic, g.Name)
			}),
		adminCommand(verb("resume", "Deliver again after a pause"), api.GroupResume, nil,
			func(t *term.Table, g *api.GroupInfo) {
				t.Linef("Resumed %s, with %s ready.", g.Name, term.Plural(g.Ready, "message"))
			}),
		seekCommand(verb("seek", "Make a group go on from an offset or a time")),
		retryCommand(), rejectCommand(),
		adminCommand(remove, api.GroupDelete,
			confirmFirst(remove, func(r *api.Admin) string {
				return "Delete group " + r.Group + ", with its place in topic " + r.Topic + ","
			}),
			func(t *term.Table, d *api.Deleted) { t.Linef("Deleted group %s.", d.Name) }))
}

func describeGroups(t *term.Table, all *api.Groups) {
	noteStale(all.Stale)
	if len(all.Groups) == 0 {
		term.Notef("There are no groups. Create one with: detq group create TOPIC GROUP")
		return
	}
	var notes depthNotes
	t.Linef("GROUP\tTOPIC\tREADY\tLEASED\tWAITING\tOLDEST\tORDER\tLEASE\tPAUSED\tCREATED")
	for _, g := range all.Groups {
		t.Linef("%s\t%s\t%s\t%s\t%s\t%t\t%s",
			g.Name, g.Topic, notes.groupCells(g.Depth), g.Settings.Order, g.Settings.Lease, g.Paused, g.Created.Format(time.RFC3339))
	}
	notes.explain(all.Silent)
}

func describeGroup(t *term.Table, info *api.GroupInfo) {
	noteStale(info.Stale)
	t.Linef("group\t%s", info.Name)
	t.Linef("topic\t%s", info.Topic)
	t.Linef("created\t%s", info.Created.Format(time.RFC3339))
	describeSettings(t, api.GroupSchema, &info.Settings)
	if info.Estimated {
		t.Linef("\nready\tabout %d, since the filter has yet to reach most messages", info.Ready)
	} else {
		t.Linef("\nready\t%d", info.Ready)
	}
	t.Linef("leased\t%d", info.Leased)
	t.Linef("waiting\t%d", info.Waiting)
	t.Linef("dead-lettered\t%d", info.DeadLettered)
	t.Linef("expired\t%d", info.Expired)
	t.Linef("oldest\t%s", term.Seconds(info.OldestAgeSeconds))
	describeConsumers(t, info)
	if len(info.Leases) > 0 {
		t.Linef("\nLEASED BY\tPARTITION\tFROM OFFSET\tATTEMPT\tMESSAGES\tENDS IN")
	}
	for _, l := range info.Leases {
		t.Linef("%s\t%d\t%d\t%d\t%d\t%s", term.Cell(l.Consumer), l.Partition, l.Offset, l.Attempt, l.Messages, term.Seconds(l.EndsInSeconds))
	}
	if len(info.Blocked) > 0 {
		t.Linef("\nBLOCKED KEY\tPARTITION\tOFFSET\tATTEMPTS\tBEHIND IT\tDUE IN\tLAST REASON")
	}
	for _, b := range info.Blocked {
		t.Linef("%s\t%d\t%d\t%d\t%d\t%s\t%s",
			term.Cell(b.Key), b.Partition, b.Offset, b.Attempts, b.Behind, term.Seconds(b.DueInSeconds), term.Cell(b.Reason))
	}
	describeGroupWarnings(t, info)
}

func describeConsumers(t *term.Table, info *api.GroupInfo) {
	if len(info.Consumers) > 0 {
		t.Linef("\nCONSUMER\tNODE\tFETCH WAITING\tLAST SEEN")
	}
	for _, c := range info.Consumers {
		seen := "now"
		if !c.Waiting {
			seen = term.Seconds(c.LastSeenSeconds).String() + " ago"
		}
		t.Linef("%s\t%s\t%t\t%s", term.Cell(c.Name), c.Node, c.Waiting, seen)
	}
	if info.MoreConsumers > 0 {
		t.Linef("\nNot listed: %s.", term.Plural(info.MoreConsumers, "more consumer"))
	}
}

func describeGroupWarnings(t *term.Table, info *api.GroupInfo) {
	if info.Paused {
		t.Linef("\nThe group is paused. Resume it with: detq group resume %s %s", info.Topic, info.Name)
	}
	if info.DeadPending > 0 {
		t.Linef("\nOn their way to %s: %s.", info.Settings.DLQ, term.Plural(info.DeadPending, "dead letter"))
	}
	if len(info.Unavailable) > 0 {
		t.Linef("\nPartitions %v did not answer, and are not counted.", info.Unavailable)
	}
	if len(info.Silent) > 0 {
		t.Linef("\nConsumers that fetch through %s are not listed; see why with: detq cluster status", term.List(info.Silent))
	}
}
