package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/detq/detq/internal/api"
)

func topicCommand() *cobra.Command {
	inspect := clientCommand(&cobra.Command{Use: "show TOPIC", Short: "Show a topic's settings and partitions"},
		func(cmd *cobra.Command, c *connection, args []string) error {
			return admin(cmd, c, &api.Admin{Action: api.TopicShow, Topic: args[0]}, describeTopic)
		})
	all := clientCommand(&cobra.Command{Use: "list", Short: "List the topics"},
		func(cmd *cobra.Command, c *connection, _ []string) error {
			return admin(cmd, c, &api.Admin{Action: api.TopicList}, describeTopics)
		})
	return noun("topic", "Create, inspect and delete topics", topicCreateCommand(), inspect, all, topicDeleteCommand())
}

// settingFlags gives a command a flag for each setting, and returns what reads the ones that were given.
func settingFlags[T any](cmd *cobra.Command, schema api.Schema[T]) func() api.Settings {
	for _, s := range schema {
		cmd.Flags().String(s.Name, s.Default, s.Help)
	}
	return func() api.Settings {
		given := api.Settings{}
		for _, s := range schema {
			if flag := cmd.Flags().Lookup(s.Name); flag.Changed {
				given[s.Name] = api.SettingValue(flag.Value.String())
			}
		}
		return given
	}
}

func describeSettings[T any](t *table, schema api.Schema[T], settings *T) {
	for _, s := range schema {
		t.linef("%s\t%s", s.Name, s.Show(settings))
	}
}

func topicCreateCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "create TOPIC", Short: "Create a topic; again with equal settings, it succeeds"}
	settings := settingFlags(cmd, api.TopicSchema)
	group := cmd.Flags().String("group", "", "also create this group, with default settings")
	return clientCommand(cmd, func(cmd *cobra.Command, c *connection, args []string) error {
		return admin(cmd, c, &api.Admin{Action: api.TopicCreate, Topic: args[0], Group: *group, Settings: settings()}, describeTopic)
	})
}

func topicDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delete TOPIC", Short: "Delete a topic with its messages and groups"}
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask first")
	return clientCommand(cmd, func(cmd *cobra.Command, c *connection, args []string) error {
		if !*yes && term.IsTerminal(int(os.Stdin.Fd())) && !agrees(cmd, fmt.Sprintf("Delete topic %s with all its messages and groups?", args[0])) {
			return errors.New("nothing was deleted")
		}
		return admin(cmd, c, &api.Admin{Action: api.TopicDelete, Topic: args[0]}, func(t *table, d *api.Deleted) {
			t.linef("Deleted topic %s.", d.Topic)
		})
	})
}

func agrees(cmd *cobra.Command, question string) bool {
	cmd.PrintErr(question, " [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // No answer is no.
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-cmd.Context().Done():
		return false
	}
}

func noteStale(stale bool) {
	if stale {
		notef("detq: the node manager did not answer, so this is one node's copy and may be out of date")
	}
}

func describeTopic(t *table, info *api.TopicInfo) {
	noteStale(info.Stale)
	t.linef("topic\t%s", info.Name)
	t.linef("created\t%s", info.Created.Format(time.RFC3339))
	describeSettings(t, api.TopicSchema, &info.Settings)
	t.linef("groups\t%s", list(info.Groups))
	t.linef("\nPARTITION\tLEADER\tREPLICAS\tIN SYNC\tMESSAGES")
	for _, p := range info.Partitions {
		messages := "?"
		if p.Leader != "" {
			messages = fmt.Sprint(p.Next - p.First)
		}
		t.linef("%d\t%s\t%s\t%s\t%s", p.ID, cmp.Or(p.Leader, "none"), list(p.Replicas), list(p.InSync), messages)
	}
}

func describeTopics(t *table, all *api.Topics) {
	if noteStale(all.Stale); len(all.Topics) == 0 {
		notef("There are no topics. Create one with: detq topic create TOPIC")
		return
	}
	t.linef("TOPIC\tPARTITIONS\tREPLICAS\tCREATED\tGROUPS")
	for _, info := range all.Topics {
		t.linef("%s\t%d\t%s\t%s\t%s", info.Name, info.Settings.Partitions, info.Settings.Replicas, info.Created.Format(time.RFC3339), list(info.Groups))
	}
}
