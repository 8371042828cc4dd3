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

// killAfter is how long a command has to end once it is asked to.
const killAfter = 5 * time.Second

// exec runs the script for a message. Nothing from the message is part of the script's text.
func (c *consumer) exec(ctx context.Context, m *api.Message) session.Outcome {
	var last lastLine
	child := exec.CommandContext(ctx, "sh", "-c", c.script)
	child.Stdin, child.Stdout, child.Stderr = bytes.NewReader(m.Body), c.bar.beside(os.Stdout), io.MultiWriter(&last, c.bar.beside(os.Stderr))
	child.Env, child.WaitDelay = append(os.Environ(), c.environment(m)...), killAfter
	isolate(child)
	err := child.Run()
	switch state := child.ProcessState; {
	case state != nil && state.Success():
		return session.Outcome{Verb: wire.Ack}
	case ctx.Err() != nil:
		return session.Outcome{Verb: wire.Release}
	case state == nil:
		return c.quit(fmt.Errorf("cannot run the shell: %w; the message was released", err))
	case state.ExitCode() == notExecutable || state.ExitCode() == notFound:
		return c.quit(fmt.Errorf("the shell cannot run the command (%s); the message was released. Correct --exec", state))
	case brokePipe(state):
		return c.quit(syscall.EPIPE)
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
