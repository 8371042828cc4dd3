package cli

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/detq/detq/cmd/detq/internal/term"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/natsconn"
)

func topicCommand() *cobra.Command {
	create := &cobra.Command{Use: "create TOPIC", Short: "Create a topic; it succeeds if one exists with the settings given"}
	settings := settingFlags(create, api.TopicSchema)
	group := create.Flags().String("group", "", "also create this group, with default settings")
	update := &cobra.Command{Use: "update TOPIC", Short: "Change the given settings of a topic"}
	purge := &cobra.Command{Use: "purge TOPIC", Short: "Drop all messages of a topic, and keep its groups"}
	remove := &cobra.Command{Use: "delete TOPIC", Short: "Delete a topic with its messages and groups"}
	return noun("topic", "Create, inspect, change and delete topics",
		adminCommand(create, api.TopicCreate, func(conn *natsconn.Conn, r *api.Admin) error {
			r.Group = *group
			return settings(conn, r)
		}, describeTopic),
		adminCommand(update, api.TopicUpdate, settingFlags(update, api.TopicSchema), describeTopic),
		adminCommand(&cobra.Command{Use: "show TOPIC", Short: "Show a topic's settings and partitions"}, api.TopicShow, nil, describeTopic),
		adminCommand(&cobra.Command{Use: "list", Short: "List the topics, with their depths"}, api.TopicList, nil, describeTopics),
		adminCommand(purge, api.TopicPurge,
			confirmFirst(purge, func(r *api.Admin) string { return "Drop all messages of topic " + r.Topic + ", for every group," }),
			func(t *term.Table, p *api.Purged) {
				t.Linef("Purged %s from %s.", term.Plural(p.Count, "message"), p.Topic)
			}),
		adminCommand(remove, api.TopicDelete,
			confirmFirst(remove, func(r *api.Admin) string { return "Delete topic " + r.Topic + " with all its messages and groups" }),
			func(t *term.Table, d *api.Deleted) { t.Linef("Deleted topic %s.", d.Name) }),
		abandonCommand())
}

func abandonCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "abandon TOPIC", Short: "Drop what a deleted topic still has on its way to others",
		Long: `Drop the forwards and dead letters that a deleted topic has yet to deliver. That is for one
that cannot, because its replicas are lost; "detq cluster status" lists those that are
still at it. A new topic of the same name is not touched.`,
	}
	question := func(r *api.Admin) string { return "Drop what the deleted topic " + r.Topic + " has yet to deliver," }
	return adminCommand(cmd, api.TopicAbandon, confirmFirst(cmd, question),
		func(t *term.Table, d *api.Deleted) { t.Linef("Abandoned the deleted topic %s.", d.Name) })
}

func noteStale(stale bool) {
	if stale {
		term.Notef("detq: the node manager did not answer, so this is one node's copy and may be out of date")
	}
}

func describeTopic(t *term.Table, info *api.TopicInfo) {
	noteStale(info.Stale)
	t.Linef("topic\t%s", info.Name)
	t.Linef("created\t%s", info.Created.Format(time.RFC3339))
	describeSettings(t, api.TopicSchema, &info.Settings)
	t.Linef("groups\t%s", term.List(info.Groups))
	if info.PinnedBy != "" {
		t.Linef("pinned by\t%s, whose unsettled messages have been due for up to %s", info.PinnedBy, term.Seconds(info.PinnedAgeSeconds))
	}
	t.Linef("\nPARTITION\tLEADER\tREPLICAS\tIN SYNC\tMESSAGES\tBYTES")
	var outbox, abandoned uint64
	for _, p := range info.Partitions {
		size := "?\t?"
		outbox += p.Outbox
		abandoned += p.Abandoned
		if p.Leader != "" {
			size = fmt.Sprintf("%d\t%d", uint64(p.Next-p.First)-p.Missing, p.Bytes)
		}
		replicas := term.List(p.Replicas)
		if p.MovingTo != nil {
			replicas += " -> " + term.List(p.MovingTo)
		}
		t.Linef("%d\t%s\t%s\t%s\t%s", p.ID, cmp.Or(p.Leader, "none"), replicas, term.List(p.InSync), size)
	}
	if outbox > 0 {
		t.Linef("\nOn their way to other topics: %s.", term.Plural(outbox, "message"))
	}
	if abandoned > 0 {
		t.Linef("\nDropped on their way to topics that were deleted: %s.", term.Plural(abandoned, "message"))
	}
}

func describeTopics(t *term.Table, all *api.Topics) {
	noteStale(all.Stale)
	if len(all.Topics) == 0 {
		term.Notef("There are no topics. Create one with: detq topic create TOPIC")
		return
	}
	var notes depthNotes
	t.Linef("TOPIC\tPARTITIONS\tREPLICAS\tUNSETTLED\tMESSAGES\tBYTES\tCREATED\tGROUPS")
	for _, info := range all.Topics {
		t.Linef("%s\t%d\t%s\t%s\t%s\t%s", info.Name, info.Settings.Partitions, info.Settings.Replicas,
			notes.topicCells(info.Depth), info.Created.Format(time.RFC3339), term.List(info.Groups))
	}
	notes.explain(all.Silent)
}
