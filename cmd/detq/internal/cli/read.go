package cli

import (
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/natsconn"
	"github.com/detq/detq/internal/wire"
)

const readBatch = 1000

func readCommand() *cobra.Command {
	var from string
	var partition int
	r := reader{}
	cmd := &cobra.Command{
		Use: "read TOPIC", Short: "Print stored messages, with no group and no lease",
		Long: `Print each body on a line, up to the end of the log: of one partition, or of all in turn.

With --follow, go on to print messages as they are stored, also those of partitions that are
added meanwhile. If messages are dropped before they are read, standard error says so.`,
	}
	cmd.Flags().IntVar(&partition, "partition", 0, "read only this partition")
	cmd.Flags().StringVar(&from, "from", "earliest", "earliest, latest, an offset, a time such as 2026-01-31, or an age such as 1h")
	cmd.Flags().UintVar(&r.left, "count", 0, "end after this many messages")
	cmd.Flags().BoolVar(&r.follow, "follow", false, "wait for more at the end")
	cmd.Flags().BoolVar(&r.showSubject, "show-subject", false, "begin each line with the message's subject and a tab; --json always has it")
	return clientCommand(cmd, func(cmd *cobra.Command, conn *natsconn.Conn, args []string) error {
		start, refusal := parsePosition(from, time.Now())
		if refusal != nil {
			return refusal
		}
		r.cmd = cmd
		r.conn = conn
		r.topic = args[0]
		r.wholeTopic = !cmd.Flags().Changed("partition")
		if !cmd.Flags().Changed("count") {
			r.left = math.MaxUint
		}
		if !r.wholeTopic {
			return r.run([]*api.Read{{Topic: args[0], Partition: partition, From: start}})
		}
		info, err := natsconn.Do[*api.TopicInfo](cmd.Context(), conn, &api.Admin{Action: api.TopicShow, Topic: args[0]}, 0)
		if err != nil {
			return err
		}
		cursors := make([]*api.Read, info.Settings.Partitions)
		for p := range cursors {
			cursors[p] = &api.Read{Topic: args[0], Partition: p, From: start}
		}
		return r.run(cursors)
	})
}

// A reader is one run of "detq read".
type reader struct {
	cmd         *cobra.Command
	conn        *natsconn.Conn
	topic       string
	wholeTopic  bool // No --partition was given.
	left        uint // How many more messages --count allows.
	follow      bool
	showSubject bool
}

// run prints each partition from its cursor on, and with --follow what comes after that.
func (r *reader) run(cursors []*api.Read) error {
	var err error
	for i := 0; i < len(cursors) && err == nil; i++ {
		err = r.catchUp(cursors[i])
	}
	if !r.follow {
		return err
	}
	if err == nil {
		err = r.followFrom(cursors)
	}
	select {
	case <-r.cmd.Context().Done(): // Ctrl-C is the normal end of --follow.
		return nil
	default:
		return err
	}
}

// catchUp prints a partition from the cursor on, and advances the cursor. It stops at the end
// that the first reply names, so that a busy partition cannot keep it from the others.
func (r *reader) catchUp(cursor *api.Read) error {
	retryFor := requestTimeout
	if r.follow {
		retryFor = api.MaxDelay
	}
	for end := api.End; r.left > 0; {
		cursor.Max = new(int(min(readBatch, r.left)))
		got, err := natsconn.Do[*api.Messages](r.cmd.Context(), r.conn, new(*cursor), retryFor)
		if err != nil {
			return err
		}
		skipDropped(cursor, got.First)
		if len(got.Messages) == 0 {
			if cursor.From.Offset == api.End {
				cursor.From.Offset = got.Next
			}
			return nil
		}
		if err := r.print(got.Messages); err != nil {
			return err
		}
		end = min(end, got.Next)
		r.left -= uint(len(got.Messages))
		cursor.From = api.Position{Offset: got.Messages[len(got.Messages)-1].Offset + 1}
		if cursor.From.Offset >= end {
			break
		}
	}
	return nil
}

// skipDropped moves a cursor past the messages that its partition has dropped, and tells the user of them.
func skipDropped(cursor *api.Read, first wire.Offset) {
	from := cursor.From.Offset
	if from == 0 || from >= first {
		return
	}
	// There is nowhere else to say so if this fails.
	_, _ = fmt.Fprintf(os.Stderr, "detq: partition %d has dropped offsets %d to %d, so they are not shown\n", cursor.Partition, from, first-1)
	cursor.From.Offset = first
}

func (r *reader) print(messages []api.Message) error {
	if r.showSubject && !wantsJSON(r.cmd) {
		for i := range messages {
			m := &messages[i]
			m.Body = slices.Concat([]byte(m.Subject+"\t"), m.Body)
		}
	}
	return printMessages(r.cmd.Context(), r.cmd, messages)
}
