package cli

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/detq/detq/cmd/detq/internal/shellcmd"
	"github.com/detq/detq/cmd/detq/internal/term"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/session"
	"github.com/detq/detq/internal/wire"
)

// The exit statuses with which a shell says that it cannot run a command.
const notExecutable, notFound = 126, 127

// outputDelay is how long detq goes on copying the output of processes that a command has left running.
const outputDelay = 250 * time.Millisecond

// exec runs the script for a message or a batch. A message reaches it only through standard input
// and variables, never as part of the script's text, so its content cannot inject a command.
func (c *consumer) exec(ctx context.Context, job *session.Job) session.Outcome {
	c.commands.RLock()
	defer c.commands.RUnlock()
	if job.Batch != nil {
		return c.execBatch(ctx, job)
	}
	return c.runScript(ctx, job, job.Body, c.environment(job.Message))
}

// runScript runs the script once, and returns what its end means for a job.
func (c *consumer) runScript(ctx context.Context, job *session.Job, input []byte, environment []string) session.Outcome {
	c.running.Add(1)
	defer c.running.Add(-1)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopWatching := context.AfterFunc(c.graceCutShort, cancel)
	defer stopWatching()

	var last shellcmd.LastLine
	child := exec.Command("sh", "-c", c.script)
	child.Stdin = bytes.NewReader(input)
	child.Stdout = c.bar.Beside(os.Stdout)
	child.Stderr = io.MultiWriter(&last, c.bar.Beside(os.Stderr))
	child.Env = environment
	child.WaitDelay = outputDelay
	err := shellcmd.Run(ctx, child)
	switch state := child.ProcessState; {
	case state != nil && state.Success():
		return c.succeeded(ctx, job)
	case ctx.Err() != nil:
		if c.ctx.Err() == nil {
			c.notef("the command for %s was ended, since its lease is lost or has reached the group's max-lease", describeJob(job))
		}
		return c.release(job)
	case c.ctx.Err() != nil && !job.Settled():
		// The signal that stops detq may have reached the command too, so this failure costs the message no attempt.
		return c.release(job)
	case state == nil:
		return c.quit(job, fmt.Errorf("cannot run the shell: %w", err))
	case state.ExitCode() == notExecutable || state.ExitCode() == notFound:
		return c.quit(job, fmt.Errorf("correct --exec: the shell cannot run the command (%s)", state))
	case shellcmd.BrokePipe(state):
		return c.quit(job, syscall.EPIPE)
	default:
		c.notef("%s failed at attempt %d: %s", describeJob(job), job.Attempt, state)
		return session.Outcome{Verb: wire.Nack, Reason: strings.TrimSuffix(state.String()+": "+last.String(), ": ")}
	}
}

// succeeded acks a message once its command's output has been read from the pipe. Until then, the reader's end would lose it.
func (c *consumer) succeeded(ctx context.Context, job *session.Job) session.Outcome {
	if job.Settled() {
		return session.Outcome{Verb: wire.Ack}
	}
	return c.outcomeOfOutput(ctx, job, c.pipe.AwaitEmpty(ctx))
}

// watchSignals tells the user about the grace period when the first signal starts it, and calls cutGraceShort
// at the second. The second must be caught too: if it killed detq, the commands would go on running without it.
func (c *consumer) watchSignals(cutGraceShort func()) (stop func()) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	done := make(chan struct{})
	awaitSignal := func() bool {
		select {
		case <-signals:
			return true
		case <-done:
			return false
		}
	}
	go func() {
		defer signal.Stop(signals)
		if !awaitSignal() {
			return
		}
		if running := c.running.Load(); running > 0 && c.cfg.Grace > 0 {
			c.notef("waiting for %s to finish; interrupt again to stop sooner", term.Plural(int(running), "command"))
		}
		if awaitSignal() {
			cutGraceShort()
		}
	}()
	return func() { close(done) }
}

// environment returns the environment variables of the command that handles a message.
func (c *consumer) environment(m *api.Message) []string {
	variables, omitted := shellcmd.Environment(c.cfg.Topic, c.cfg.Group, m)
	if omitted {
		c.notef("offset %d in partition %d has more headers than variables can hold, so the command lacks some; read them with --json",
			m.Offset, m.Partition)
	}
	return variables
}
