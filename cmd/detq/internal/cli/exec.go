package cli

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/session"
	"github.com/detq/detq/internal/wire"
)

// The shell's statuses for a command that it cannot run.
const notExecutable, notFound = 126, 127

const (
	// killAfter is how long a command has to end once it is asked to.
	killAfter = 5 * time.Second
	// outputAfter is how long detq passes on the output of what a command has left running.
	outputAfter = 250 * time.Millisecond
)

// exec runs the script for a message. Nothing from the message is part of the script's text.
func (c *consumer) exec(ctx context.Context, job *session.Job) session.Outcome {
	m := job.Message
	var last lastLine
	child := exec.Command("sh", "-c", c.script)
	child.Stdin, child.Stdout, child.Stderr = bytes.NewReader(m.Body), c.bar.beside(os.Stdout), io.MultiWriter(&last, c.bar.beside(os.Stderr))
	child.Env, child.WaitDelay = append(os.Environ(), c.environment(m)...), outputAfter
	err := runIsolated(ctx, child)
	switch state := child.ProcessState; {
	case state != nil && state.Success():
		return session.Outcome{Verb: wire.Ack}
	case ctx.Err() != nil:
		return session.Outcome{Verb: wire.Release}
	case state == nil:
		return c.quit(job, fmt.Errorf("cannot run the shell: %w", err))
	case state.ExitCode() == notExecutable || state.ExitCode() == notFound:
		return c.quit(job, fmt.Errorf("correct --exec: the shell cannot run the command (%s)", state))
	case brokePipe(state):
		return c.quit(job, syscall.EPIPE)
	default:
		c.notef("offset %d in partition %d failed at attempt %d: %s", m.Offset, m.Partition, m.Attempt, state)
		return session.Outcome{Verb: wire.Nack, Reason: strings.TrimSuffix(state.String()+": "+last.String(), ": ")}
	}
}

func (c *consumer) environment(m *api.Message) []string {
	noNUL := strings.NewReplacer("\x00", "").Replace // A variable cannot hold one.
	return []string{
		"DETQ_TOPIC=" + c.cfg.Topic, "DETQ_GROUP=" + c.cfg.Group, "DETQ_KEY=" + noNUL(m.Key), "DETQ_ID=" + noNUL(m.ID),
		fmt.Sprint("DETQ_PARTITION=", m.Partition), fmt.Sprint("DETQ_OFFSET=", m.Offset), fmt.Sprint("DETQ_ATTEMPT=", m.Attempt),
	}
}

// A lastLine keeps the end of what is written to it.
type lastLine struct{ tail []byte }

func (l *lastLine) Write(data []byte) (int, error) {
	const keep = 4 * api.MaxReasonBytes
	l.tail = append(l.tail, data...)
	l.tail = l.tail[max(len(l.tail)-keep, 0):]
	return len(data), nil
}

func (l *lastLine) String() string {
	text := bytes.TrimSpace(l.tail)
	return string(text[bytes.LastIndexByte(text, '\n')+1:])
}
