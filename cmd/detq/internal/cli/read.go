package cli

import (
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

const (
	readBatch  = 1000
	followWait = 200 * time.Millisecond
)

func readCommand() *cobra.Command {
	var from string
	var partition int
	r := reader{}
	cmd := &cobra.Command{
		Use: "read TOPIC", Short: "Print stored messages, with no group and no lease",
		Long: "Print each body on a line, up to the end of the log: of one partition, or of all in turn.",
	}
	cmd.Flags().IntVar(&partition, "partition", 0, "read only this partition")
	cmd.Flags().StringVar(&from, "from", "0", "first offset, or a time in RFC 3339; 0 is the earliest")
	cmd.Flags().UintVar(&r.left, "count", 0, "end after this many messages")
	cmd.Flags().BoolVar(&r.follow, "follow", false, "wait for more at the end")
	return clientCommand(cmd, func(cmd *cobra.Command, c *connection, args []string) error {
		start, refusal := api.ParsePosition(from)
		if refusal != nil {
			return refusal
		}
		if r.cmd, r.conn, r.topic = cmd, c, args[0]; !cmd.Flags().Changed("count") {
			r.left = math.MaxUint
		}
		if cmd.Flags().Changed("partition") {
			return r.run([]*api.Read{{Partition: partition, From: start}})
		}
		info, err := ask[api.TopicInfo](cmd.Context(), c, "admin."+string(api.TopicShow), &api.Admin{Topic: r.topic}, 0)
		if err != nil {
			return err
		}
		cursors := make([]*api.Read, info.Settings.Partitions)
		for p := range cursors {
			cursors[p] = &api.Read{Partition: p, From: start}
		}
		return r.run(cursors)
	})
}

type reader struct {
	cmd    *cobra.Command
	conn   *connection
	topic  string
	left   uint
	follow bool
}

func (r *reader) run(cursors []*api.Read) error {
	ctx := r.cmd.Context()
	for {
		for _, cursor := range cursors {
			if err := r.catchUp(cursor); err != nil && (ctx.Err() == nil || !r.follow) {
				return err
			}
		}
		if !r.follow || r.left == 0 {
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followWait):
		}
	}
}

// catchUp prints a partition up to where it ends at the first reply, and moves the cursor there.
func (r *reader) catchUp(cursor *api.Read) error {
	ctx, patience := r.cmd.Context(), replyTime
	if r.follow {
		patience = 0
	}
	for end := wire.Offset(math.MaxUint64); r.left > 0 && cursor.From.Offset < end; {
		cursor.Max = new(int(min(readBatch, r.left)))
		got, err := persist(after(ctx, patience), func() (*api.Messages, error) {
			return ask[api.Messages](ctx, r.conn, "read."+r.topic, cursor, 0)
		})
		if err != nil || len(got.Messages) == 0 {
			return err
		}
		if err := printMessages(r.cmd, got.Messages); err != nil {
			return err
		}
		end, r.left = min(end, got.Next), r.left-uint(len(got.Messages))
		cursor.From = api.Position{Offset: got.Messages[len(got.Messages)-1].Offset + 1}
	}
	return nil
}
