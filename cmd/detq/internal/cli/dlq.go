package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/detq/detq/cmd/detq/internal/term"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/natsconn"
)

func dlqCommand() *cobra.Command { return noun("dlq", "Inspect dead letters", dlqListCommand()) }

func dlqListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list TOPIC GROUP", Short: "List a group's outstanding dead letters, and count them by reason",
		Long: `List the dead letters of a group that have been neither redriven nor discarded, and count
them by reason. It changes nothing. The flags choose the same ones as those of redrive.`,
	}
	choose := choiceFlags(cmd)
	most := cmd.Flags().Int("max", 100, "list at most this many; the counts cover all")
	cursor := cmd.Flags().String("cursor", "", "go on where an earlier list has ended; the counts then cover only those listed")
	return clientCommand(cmd, func(cmd *cobra.Command, conn *natsconn.Conn, args []string) error {
		choice, err := choose(args)
		if err != nil {
			return err
		}
		if *most < 0 {
			return usagef("--max is %d; give how many to list, or 0 for only the counts", *most)
		}
		list, err := choice.List(cmd.Context(), conn, *most, *cursor)
		if err != nil {
			return err
		}
		return show(cmd, list, func(t *term.Table) { describeDeadLetters(t, choice.Topic, list) })
	})
}

// choiceFlags gives a command the flags that choose among dead letters. The function returned takes the arguments TOPIC and GROUP.
func choiceFlags(cmd *cobra.Command) func(args []string) (natsconn.Choice, error) {
	key := cmd.Flags().String("key", "", "only those with this key")
	reason := cmd.Flags().String("reason", "", "only those whose reason contains this text")
	cmd.Flags().String("since", "", "only those from this time on, or younger than an age such as 1h")
	cmd.Flags().String("until", "", "only those from before this time, or older than an age")
	earlier := cmd.Flags().Bool("include-earlier", false, "also those of deleted topics that had the same name")
	return func(args []string) (choice natsconn.Choice, err error) {
		choice = natsconn.Choice{Topic: args[0], Group: args[1], Reason: *reason, IncludeEarlier: *earlier}
		if cmd.Flags().Changed("key") {
			choice.Key = key
		}
		if cmd.Flags().Changed("reason") && *reason == "" { // An unset variable in a script must not choose them all.
			return choice, usagef("--reason is empty; give a part of the reason, or leave it out for all")
		}
		now := time.Now()
		choice.Since, err = timeFlag(cmd, "since", now)
		if err != nil {
			return choice, err
		}
		choice.Until, err = timeFlag(cmd, "until", now)
		return choice, err
	}
}

// timeFlag returns the time that a flag gives, or the zero time if the flag is not given.
func timeFlag(cmd *cobra.Command, name string, now time.Time) (time.Time, error) {
	flag := cmd.Flag(name)
	if !flag.Changed {
		return time.Time{}, nil
	}
	moment, ok := parseTime(flag.Value.String(), now)
	if !ok {
		return moment, usagef("--%s is %s, which is not a time; give an age such as 1h, or a time such as 2026-01-31 or 2026-01-31T12:00:00Z",
			name, api.Quote(flag.Value.String()))
	}
	return moment, nil
}

func describeDeadLetters(t *term.Table, topic string, list *api.DeadLetters) {
	t.Linef("%s outstanding in %s.", term.Plural(list.Count, "dead letter"), list.DLQ)
	describeEarlier(t, topic, list.Earlier)
	if list.Count > 0 {
		t.Linef("\nCOUNT\tREASON")
	}
	for _, r := range list.Reasons {
		t.Linef("%d\t%s", r.Count, term.Cell(r.Reason))
	}
	if list.OtherReasons > 0 {
		t.Linef("%d\t(other reasons)", list.OtherReasons)
	}
	if len(list.Letters) > 0 {
		t.Linef("\nPARTITION\tOFFSET\tTIME\tKEY\tATTEMPTS\tREASON")
	}
	for _, l := range list.Letters {
		t.Linef("%d\t%d\t%s\t%s\t%d\t%s", l.Partition, l.Offset, l.Time.Format(time.RFC3339), term.Cell(l.Key), l.Attempts, term.Cell(l.Reason))
	}
	if list.Cursor != "" {
		t.Linef("\nList the next ones with --cursor %s", list.Cursor)
	}
}

func describeEarlier(t *term.Table, topic string, count uint64) {
	if count > 0 {
		t.Linef("Left %s of a deleted topic that was also named %s; to take those too, add --include-earlier.",
			term.Plural(count, "dead letter"), topic)
	}
}
