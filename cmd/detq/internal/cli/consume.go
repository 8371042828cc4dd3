package cli

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

const (
	consumeBatch = 256
	// consumeWait is short, because a fetch is never abandoned: what it might lease
	// would be held from other consumers until the lease ends.
	consumeWait = time.Second
)

func consumeCommand() *cobra.Command {
	var count uint
	var idle api.Duration
	cmd := &cobra.Command{
		Use: "consume TOPIC GROUP", Short: "Print a group's messages, and ack them",
		Long: "Print each body on a line, then ack it. Runs until --count or --idle ends it, or Ctrl-C.",
	}
	cmd.Flags().UintVar(&count, "count", 0, "end after this many messages")
	cmd.Flags().Var(&idle, "idle", "end after this long without a message")
	return clientCommand(cmd, func(cmd *cobra.Command, c *connection, args []string) error {
		if count == 0 && cmd.Flags().Changed("count") {
			return nil
		}
		co := consumer{cmd: cmd, conn: c, topic: args[0], group: args[1], idle: time.Duration(idle), idles: cmd.Flags().Changed("idle")}
		return co.run(count)
	})
}

type consumer struct {
	cmd          *cobra.Command
	conn         *connection
	topic, group string
	idle         time.Duration
	idles        bool
}

func (c *consumer) run(count uint) error {
	lastAt := time.Now()
	for got := uint(0); (count == 0 || got < count) && c.cmd.Context().Err() == nil; {
		request := &api.Fetch{Max: new(consumeBatch), Wait: api.Duration(consumeWait), RequestID: rand.Text()}
		if count > 0 {
			request.Max = new(int(min(consumeBatch, count-got)))
		}
		if c.idles {
			request.Wait = min(request.Wait, api.Duration(max(c.idle-time.Since(lastAt), 0)))
		}
		fetched, err := insist[api.Messages](c, "fetch", request, time.Duration(request.Wait))
		if err != nil {
			return err
		}
		if len(fetched.Messages) == 0 {
			if c.idles && time.Since(lastAt) >= c.idle {
				break
			}
			continue
		}
		if err := c.handle(fetched.Messages); err != nil {
			return err
		}
		got, lastAt = got+uint(len(fetched.Messages)), time.Now()
	}
	return nil
}

// insist sees a request through to its reply, even after Ctrl-C. It retries for as
// long as the consumer would wait for a message.
func insist[Reply any](c *consumer, verb string, request api.Request, wait time.Duration) (*Reply, error) {
	var patience time.Duration
	if c.idles {
		patience = max(c.idle, replyTime)
	}
	return persist(after(c.cmd.Context(), patience), func() (*Reply, error) {
		return ask[Reply](context.WithoutCancel(c.cmd.Context()), c.conn, verb+"."+c.group+"."+c.topic, request, wait)
	})
}

func (c *consumer) handle(messages []api.Message) error {
	if err := printMessages(c.cmd, messages); err != nil {
		return fmt.Errorf("%w; the last messages are not acked, and come again when their lease ends", err)
	}
	ack := &api.Settle{}
	for _, m := range messages {
		ack.Receipts = append(ack.Receipts, m.Receipt)
	}
	settled, err := insist[api.Settled](c, "ack", ack, 0)
	if err != nil {
		return fmt.Errorf("the last messages are printed, but may come again: %w", err)
	}
	lost := 0
	for _, result := range settled.Results {
		if result == wire.LeaseLost.String() {
			lost++
		}
	}
	if lost > 0 {
		notef("detq: the lease ended on %s, which another consumer now has; read faster, or use a group with a longer --lease", plural(lost, "printed message"))
	}
	return nil
}
