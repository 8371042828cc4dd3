package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/detq/detq/cmd/detq/internal/pipe"
	"github.com/detq/detq/cmd/detq/internal/term"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/natsconn"
	"github.com/detq/detq/internal/sdk/session"
	"github.com/detq/detq/internal/wire"
)

func consumeCommand() *cobra.Command {
	var cfg session.ConsumerConfig
	var idle api.Duration
	var script string
	var batch batchFlags
	grace := api.Duration(session.DefaultGrace)
	cmd := &cobra.Command{
		Use: "consume TOPIC GROUP", Short: "Print a group's messages, or run a command for each",
		Long: `Print each body on a line, then ack it: in a pipe, once the reader has taken the line. Runs
until --count or --idle ends it, or Ctrl-C, and releases what it has fetched and not handled.

With --exec, run "sh -c CMD" for each message, with the body on standard input, and
DETQ_TOPIC, DETQ_GROUP, DETQ_PARTITION, DETQ_OFFSET, DETQ_ATTEMPT, DETQ_KEY, DETQ_ID,
DETQ_SUBJECT and DETQ_PRIORITY set. DETQ_HEADERS has the headers as JSON, and
DETQ_HEADER_TRACE_ID the header Trace-Id. Status 0 acks; 126 or 127 releases the message
and stops; any other nacks, with the last line of standard error as the reason. The lease
is extended while it runs. At the group's max-lease the command is ended, and has failed.

With --batch too, run CMD for each batch. Standard input has a line of JSON for each message,
as --json prints it, and DETQ_TOPIC, DETQ_GROUP and DETQ_BATCH_SIZE are set. The status counts
for every message. To fail only some, write a line for each to the file $DETQ_FAILURES, with the
number of its line of input, from 1, and then a reason; and end with status 0. The later messages
of a failed one's key come again after it, and lose no attempt.`,
		Example: `  detq consume orders billing --count 10
  detq consume images resize --workers 4 --exec 'convert - -resize 50% "small/$DETQ_OFFSET.png"'
  detq consume orders warehouse --batch 500 --wait 5s --exec 'jq -r .body | ./load-rows'`,
	}
	f := cmd.Flags()
	f.IntVar(&cfg.Limit, "count", 0, "end after this many messages")
	f.Var(&idle, "idle", "end after this long without a message")
	f.StringVar(&script, "exec", "", "shell command to run for each message")
	f.Var(&grace, "grace", "how long running commands may take to finish after Ctrl-C or SIGTERM")
	f.IntVar(&cfg.Workers, "workers", 1, "messages handled at once; those with one key never are")
	f.Var((*api.Duration)(&cfg.Lease), "lease", "how long after this process dies its messages go to another (default: the group's)")
	f.StringVar(&cfg.Name, "name", "", `name that "group show" gives the leases (default: HOST:PID)`)
	batch.addTo(f)
	return clientCommand(cmd, func(cmd *cobra.Command, conn *natsconn.Conn, args []string) error {
		var err error
		cfg.Batch, err = batch.config(f)
		switch {
		case err != nil:
			return err
		case cfg.Limit < 0:
			return usagef("--count is %d; give 0 or more", cfg.Limit)
		case script == "" && f.Changed("exec"):
			return usagef("--exec is empty, and would ack every message unseen; give a command")
		case script == "" && f.Changed("grace"):
			return usagef("--grace is the time that commands get to finish; give --exec, or leave it out")
		case cfg.Limit == 0 && f.Changed("count"):
			return nil
		}
		cfg.Topic = args[0]
		cfg.Group = args[1]
		if script != "" {
			cfg.Grace = time.Duration(grace)
		}
		if f.Changed("idle") {
			cfg.Idle = max(time.Duration(idle), 1)
		}
		if cfg.Name == "" {
			cfg.Name = natsconn.ProcessName()
		}
		return (&consumer{cmd: cmd, cfg: cfg, script: script}).run(conn)
	})
}

// A consumer is one run of "detq consume". It acks a message only when nothing that it knows of can still lose
// the message's output, and releases what it has fetched but not handled.
type consumer struct {
	cmd    *cobra.Command
	cfg    session.ConsumerConfig
	script string // The shell command of --exec. If it is empty, messages are printed.

	bar      *term.Progress
	pipe     *pipe.Writer // Standard output, or nil if that is no pipe.
	printing sync.Mutex   // Locked from the write of a line until the reader has taken it.
	handled  atomic.Int64 // How many messages have been handled.
	running  atomic.Int64 // How many shell commands are running.
	// commands is read-locked by each shell command until that has ended. The consumer
	// stops waiting for one that outlasts max-lease, but detq must not exit before it has killed that.
	commands sync.RWMutex

	ctx           context.Context // Ends when the consumer is to stop.
	stop          context.CancelCauseFunc
	graceCutShort context.Context // Ends at a second signal, which stops the running commands at once.
}

func (c *consumer) run(conn *natsconn.Conn) error {
	// A write to a closed pipe must fail with an error. SIGPIPE would end the process before it had released its messages.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	c.ctx, c.stop = context.WithCancelCause(c.cmd.Context())
	defer c.stop(nil)
	c.bar = term.NewProgress(c.script != "" || !term.IsTerminal(os.Stdout), int64(c.cfg.Limit))
	defer c.bar.Close()
	c.pipe = pipe.From(os.Stdout)
	handle := c.print
	if c.script == "" {
		restore := c.pipe.Shrink()
		defer restore()
		go c.stopWithReader()
	} else {
		handle = c.exec
		graceCutShort, cutGraceShort := context.WithCancel(context.Background())
		defer cutGraceShort()
		c.graceCutShort = graceCutShort
		stopWatching := c.watchSignals(cutGraceShort)
		defer stopWatching()
		defer c.commands.Lock()
	}
	err := conn.Consume(c.ctx, c.cfg, func(ctx context.Context, job *session.Job) session.Outcome {
		if job.Settled() {
			// In an at-most-once group the message is already settled and cannot be released, so a stop must not cut it off.
			ctx = context.WithoutCancel(ctx)
		}
		outcome := handle(ctx, job)
		handled := c.handled.Add(int64(len(job.Members())))
		c.bar.ShowMessages(handled, int(handled))
		return outcome
	}, func(err error) { c.notef("%v", err) })
	cause := context.Cause(c.ctx)
	normalEnd := c.cmd.Context().Err() != nil || errors.Is(cause, syscall.EPIPE) // A signal, or a reader that has had enough.
	if !normalEnd {
		return errors.Join(cause, err)
	}
	return err
}

// stopWithReader stops the consumer when the reader of its pipe ends. Otherwise it would
// learn of that only from the next message, which an at-most-once group would lose.
func (c *consumer) stopWithReader() {
	if c.pipe.AwaitReaderEnd(c.ctx) {
		c.stop(syscall.EPIPE)
	}
}

// notef writes a line to standard error without garbling the progress bar.
func (c *consumer) notef(format string, args ...any) {
	_, _ = fmt.Fprintf(c.bar.Beside(os.Stderr), "detq: "+format+"\n", args...) // There is nowhere else to say so.
}

// release gives a message back unhandled. An at-most-once group cannot take it back, so the user is told of the loss.
func (c *consumer) release(job *session.Job) session.Outcome {
	if job.Settled() {
		c.notef("%s", lostAtMostOnce(job))
	}
	return session.Outcome{Verb: wire.Release}
}

func lostAtMostOnce(job *session.Job) string {
	return fmt.Sprintf("the group is at-most-once, so %s will not come again", describeJob(job))
}

// describeJob names a message, or a batch by its first.
func describeJob(job *session.Job) string {
	place := fmt.Sprintf("offset %d in partition %d", job.Offset, job.Partition)
	if len(job.Batch) > 1 {
		return fmt.Sprintf("the batch of %d messages from %s", len(job.Batch), place)
	}
	return place
}

// quit releases a message and stops the consumer, after an error that every other message would meet too.
func (c *consumer) quit(job *session.Job, err error) session.Outcome {
	if errors.Is(err, syscall.EPIPE) { // The reader has had enough, which is no failure.
		c.stop(err)
		return c.release(job)
	}
	outcome := "the message was released"
	if job.Batch != nil {
		outcome = "the batch was released"
	}
	if job.Settled() {
		outcome = lostAtMostOnce(job)
	}
	c.stop(fmt.Errorf("%w; %s", err, outcome))
	return session.Outcome{Verb: wire.Release}
}

// print writes a message, and waits until the reader of a pipe has taken it. It puts only one line at a time into a pipe:
// a reader such as head takes all that is there and drops what it does not need, and the dropped lines would be acked.
func (c *consumer) print(ctx context.Context, job *session.Job) session.Outcome {
	c.printing.Lock()
	defer c.printing.Unlock()
	if ctx.Err() != nil {
		return c.release(job)
	}
	err := printMessages(ctx, c.cmd, []api.Message{*job.Message})
	if err != nil {
		return c.outcomeOfOutput(ctx, job, err)
	}
	if !job.Settled() {
		return c.outcomeOfOutput(ctx, job, c.pipe.AwaitEmpty(ctx))
	}
	// The message is already settled, so a stop may end this wait. Its purpose is that no further message is fetched and then lost.
	if err := c.pipe.AwaitEmpty(c.ctx); errors.Is(err, syscall.EPIPE) {
		return c.quit(job, err)
	}
	return session.Outcome{Verb: wire.Ack}
}

// outcomeOfOutput acks a message if err, the error of passing on its output, is nil.
func (c *consumer) outcomeOfOutput(ctx context.Context, job *session.Job, err error) session.Outcome {
	switch {
	case err == nil:
		return session.Outcome{Verb: wire.Ack}
	case ctx.Err() != nil:
		return c.release(job)
	default:
		return c.quit(job, err)
	}
}
