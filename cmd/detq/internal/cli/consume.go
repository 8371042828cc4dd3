package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/link"
	"github.com/detq/detq/internal/session"
	"github.com/detq/detq/internal/wire"
)

func consumeCommand() *cobra.Command {
	var cfg session.ConsumerConfig
	var idle api.Duration
	var script string
	cmd := &cobra.Command{
		Use: "consume TOPIC GROUP", Short: "Print a group's messages, or run a command for each",
		Long: `Print each body on a line, then ack it. Runs until --count or --idle ends it, or Ctrl-C,
and releases what it has fetched and not handled.

With --exec, run "sh -c CMD" for each message, with the body on standard input, and
DETQ_TOPIC, DETQ_GROUP, DETQ_PARTITION, DETQ_OFFSET, DETQ_ATTEMPT, DETQ_KEY and DETQ_ID
set. Status 0 acks; 126 or 127 releases the message and stops; any other nacks, with the
last line of standard error as the reason. The lease is extended while it runs.`,
		Example: `  detq consume orders billing --count 10
  detq consume images resize --workers 4 --exec 'convert - -resize 50% "small/$DETQ_OFFSET.png"'`,
	}
	f := cmd.Flags()
	f.IntVar(&cfg.Limit, "count", 0, "end after this many messages")
	f.Var(&idle, "idle", "end after this long without a message")
	f.StringVar(&script, "exec", "", "shell command to run for each message")
	f.IntVar(&cfg.Workers, "workers", 1, "messages handled at once; those with one key never are")
	f.Var((*api.Duration)(&cfg.Lease), "lease", "how long after this process dies its messages go to another (default: the group's)")
	f.StringVar(&cfg.Name, "name", "", `name that "group show" gives the leases (default: HOST:PID)`)
	return clientCommand(cmd, func(cmd *cobra.Command, l *link.Link, args []string) error {
		switch {
		case cfg.Limit < 0:
			return usagef("--count is %d; give 0 or more", cfg.Limit)
		case script == "" && f.Changed("exec"):
			return usagef("--exec is empty, and would ack every message unseen; give a command")
		case cfg.Limit == 0 && f.Changed("count"):
			return nil
		}
		if cfg.Topic, cfg.Group = args[0], args[1]; f.Changed("idle") {
			cfg.Idle = max(time.Duration(idle), 1)
		}
		if cfg.Name == "" {
			cfg.Name = link.ProcessName()
		}
		return (&consumer{cmd: cmd, cfg: cfg, script: script}).run(l)
	})
}

type consumer struct {
	cmd    *cobra.Command
	cfg    session.ConsumerConfig
	script string

	bar     *progress
	handled atomic.Int64
	ctx     context.Context
	stop    context.CancelCauseFunc
}

func (c *consumer) run(l *link.Link) error {
	// A closed pipe must come as an error, not as the end of the process, so that messages are released.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	c.ctx, c.stop = context.WithCancelCause(c.cmd.Context())
	defer c.stop(nil)
	c.bar = newProgress(c.script != "" || !isTerminal(os.Stdout), int64(c.cfg.Limit))
	defer c.bar.close()
	handle := c.print
	if c.script != "" {
		handle = c.exec
	}
	err := l.Consume(c.ctx, c.cfg, func(ctx context.Context, job *session.Job) session.Outcome {
		if job.Settled() {
			ctx = context.WithoutCancel(ctx) // It cannot be released, so it is seen through.
		}
		outcome, handled := handle(ctx, job), c.handled.Add(1)
		c.bar.set(handled, int(handled))
		return outcome
	}, func(err error) { c.notef("%v", err) })
	if cause := context.Cause(c.ctx); c.cmd.Context().Err() == nil && !errors.Is(cause, syscall.EPIPE) {
		return errors.Join(cause, err)
	}
	return err
}

func (c *consumer) notef(format string, args ...any) {
	_, _ = fmt.Fprintf(c.bar.beside(os.Stderr), "detq: "+format+"\n", args...) // There is nowhere else to say so.
}

// quit releases a message and stops the consumer, since no other message would fare better.
func (c *consumer) quit(job *session.Job, err error) session.Outcome {
	fate := "the message was released"
	if job.Settled() {
		fate = fmt.Sprintf("the group is at-most-once, so offset %d in partition %d will not come again", job.Offset, job.Partition)
	}
	c.stop(fmt.Errorf("%w; %s", err, fate))
	return session.Outcome{Verb: wire.Release}
}

func (c *consumer) print(ctx context.Context, job *session.Job) session.Outcome {
	switch err := printMessages(ctx, c.cmd, []api.Message{*job.Message}); {
	case err == nil:
		return session.Outcome{Verb: wire.Ack}
	case ctx.Err() != nil:
		return session.Outcome{Verb: wire.Release}
	default:
		return c.quit(job, err)
	}
}
