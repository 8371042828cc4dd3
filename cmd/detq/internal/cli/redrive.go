package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/detq/detq/cmd/detq/internal/term"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/natsconn"
)

func redriveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "redrive TOPIC GROUP", Short: "Send a group's dead letters back to it, or discard them",
		Long: `Send a group's dead letters back to that group alone, with fresh attempts. Each goes
once, however often this is run. See them first with: detq dlq list TOPIC GROUP`,
	}
	choose := choiceFlags(cmd)
	count := cmd.Flags().Int("count", 0, "at most this many")
	rate := cmd.Flags().Float64("rate", 0, "about this many a second")
	dryRun := cmd.Flags().Bool("dry-run", false, "only count them, and change nothing")
	discard := cmd.Flags().Bool("discard", false, "drop them in place of sending them back")
	confirmDiscard := confirmFirst(cmd, func(r *api.Admin) string {
		return "Discard the chosen dead letters of group " + r.Group + " of topic " + r.Topic
	})
	return clientCommand(cmd, func(cmd *cobra.Command, conn *natsconn.Conn, args []string) error {
		choice, err := choose(args)
		if err != nil {
			return err
		}
		if cmd.Flags().Changed("count") && *count < 1 {
			return usagef("--count is %d; give 1 or more, or leave it out for all", *count)
		}
		if *discard && !*dryRun {
			err := confirmDiscard(conn, &api.Admin{Topic: choice.Topic, Group: choice.Group})
			if err != nil {
				return err
			}
		}
		return runRedrive(cmd, conn, natsconn.Redrive{Choice: choice, Count: *count, Rate: *rate, DryRun: *dryRun, Discard: *discard})
	})
}

func runRedrive(cmd *cobra.Command, conn *natsconn.Conn, r natsconn.Redrive) error {
	bar := term.NewProgress(true, int64(r.Count))
	total, err := r.Run(cmd.Context(), conn, func(total uint64) { bar.ShowMessages(int64(total), int(total)) })
	bar.Close()
	switch {
	case err == nil:
		return show(cmd, total, func(t *term.Table) { describeRedriven(t, r, &total) })
	case total.Taken() == 0 || r.DryRun:
		return err
	case r.Discard:
		return fmt.Errorf("%s. Before that, %s discarded; run it again for the rest", err.Error(), term.Plural(total.Taken(), "message"))
	default:
		return fmt.Errorf("%s. Before that, %s redriven; run it again for the rest", err.Error(), term.Plural(total.Taken(), "message"))
	}
}

func describeRedriven(t *term.Table, r natsconn.Redrive, total *api.Redriven) {
	letters := term.Plural(total.Taken(), "dead letter")
	switch {
	case r.DryRun && r.Discard:
		t.Linef("Would discard %s from %s. Nothing was changed.", letters, total.DLQ)
	case r.DryRun:
		t.Linef("Would send %s from %s back to %s. Nothing was changed.", letters, total.DLQ, r.Group)
	case r.Discard:
		t.Linef("Discarded %s from %s.", letters, total.DLQ)
	default:
		t.Linef("Sent %s from %s back to %s.", letters, total.DLQ, r.Group)
	}
	describeEarlier(t, r.Topic, total.Earlier)
}
