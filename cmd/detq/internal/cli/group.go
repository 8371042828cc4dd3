package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/detq/detq/internal/api"
)

func groupCommand() *cobra.Command {
	create := &cobra.Command{Use: "create TOPIC GROUP", Short: "Create a group; again with equal settings, it succeeds"}
	settings := settingFlags(create, api.GroupSchema)
	clientCommand(create, func(cmd *cobra.Command, c *connection, args []string) error {
		return admin(cmd, c, &api.Admin{Action: api.GroupCreate, Topic: args[0], Group: args[1], Settings: settings()}, describeGroup)
	})
	inspect := clientCommand(&cobra.Command{Use: "show TOPIC GROUP", Short: "Show a group's settings and depth"},
		func(cmd *cobra.Command, c *connection, args []string) error {
			return admin(cmd, c, &api.Admin{Action: api.GroupShow, Topic: args[0], Group: args[1]}, describeGroup)
		})
	all := clientCommand(&cobra.Command{Use: "list TOPIC", Short: "List a topic's groups"},
		func(cmd *cobra.Command, c *connection, args []string) error {
			return admin(cmd, c, &api.Admin{Action: api.GroupList, Topic: args[0]}, func(t *table, all *api.Groups) {
				if noteStale(all.Stale); len(all.Groups) == 0 {
					notef("There are no groups. Create one with: detq group create %s GROUP", args[0])
					return
				}
				t.linef("GROUP\tORDER\tLEASE\tCREATED")
				for _, g := range all.Groups {
					t.linef("%s\t%s\t%s\t%s", g.Name, g.Settings.Order, g.Settings.Lease, g.Created.Format(time.RFC3339))
				}
			})
		})
	return noun("group", "Create and inspect consumer groups", create, inspect, all)
}

func describeGroup(t *table, info *api.GroupInfo) {
	noteStale(info.Stale)
	t.linef("group\t%s", info.Name)
	t.linef("topic\t%s", info.Topic)
	t.linef("created\t%s", info.Created.Format(time.RFC3339))
	describeSettings(t, api.GroupSchema, &info.Settings)
	t.linef("ready\t%d", info.Ready)
	t.linef("leased\t%d", info.Leased)
	t.linef("waiting\t%d", info.Waiting)
	t.linef("oldest\t%s", time.Duration(info.OldestAgeSeconds*float64(time.Second)).Round(time.Millisecond))
	if len(info.Unavailable) > 0 {
		t.linef("\nPartitions %v did not answer, and are not counted.", info.Unavailable)
	}
}
