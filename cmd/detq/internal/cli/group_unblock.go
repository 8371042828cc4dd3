package cli

import (
	"github.com/spf13/cobra"

	"github.com/detq/detq/cmd/detq/internal/term"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/natsconn"
)

func retryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "retry TOPIC GROUP", Short: "End the backoff of a blocked key, or of all messages",
		Long: `Make the messages that wait in a backoff ready at once: those of one key, or without --key
all. Their attempts still count. A delay that a message was published with stays.`,
	}
	return adminCommand(cmd, api.GroupRetry, blockerFlags(cmd), func(t *term.Table, done *api.Unblocked) {
		t.Linef("Ended the backoff of %s.", term.Plural(done.Count, "message"))
		noteIfNoneBlocked(done)
	})
}

func rejectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "reject TOPIC GROUP", Short: "Make a dead letter of the message that blocks a key",
		Long: `Make a dead letter of the message whose backoff blocks a key, so that those behind it go
on. In a group with order partition, give --partition in place of --key.`,
	}
	blocker := blockerFlags(cmd)
	reason := cmd.Flags().String("reason", "", "the dead letter's reason (default: that of its last failure)")
	prepare := func(conn *natsconn.Conn, request *api.Admin) error {
		request.Reason = api.CleanReason(*reason)
		return blocker(conn, request)
	}
	return adminCommand(cmd, api.GroupReject, prepare, func(t *term.Table, done *api.Unblocked) {
		t.Linef("Made %s.", term.Plural(done.Count, "dead letter"))
		noteIfNoneBlocked(done)
	})
}

// blockerFlags gives a command the flags that name what is blocked.
func blockerFlags(cmd *cobra.Command) preparer {
	key := cmd.Flags().String("key", "", "the blocked key, as group show lists it")
	partition := cmd.Flags().Int("partition", 0, "only in this partition")
	return func(_ *natsconn.Conn, request *api.Admin) error {
		if cmd.Flags().Changed("key") {
			request.Key = key
		}
		if cmd.Flags().Changed("partition") {
			request.Partition = partition
		}
		return nil
	}
}

func noteIfNoneBlocked(done *api.Unblocked) {
	if done.Count == 0 {
		term.Notef("detq: no such message is in a backoff; one that is leased is left to its consumer. See them with: detq group show TOPIC GROUP")
	}
}
