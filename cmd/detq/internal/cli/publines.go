package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

const (
	// At most this much is sent and not yet confirmed.
	windowLines = 512
	windowBytes = 16 << 20
	// maxLineBytes leaves room for a whole message in JSON.
	maxLineBytes = 8 << 20
)

// A line is one message of the input, or the reason why the input ends there.
type line struct {
	number int
	record wire.Record
	err    error
}

// scanLines sends the lines that are not empty, until the input ends or done closes.
func scanLines(in io.Reader, template wire.Record, jsonl bool, lines chan<- line, done <-chan struct{}) {
	defer close(lines)
	scanner := bufio.NewScanner(in)
	scanner.Buffer(nil, maxLineBytes)
	for l := (line{number: 1}); l.err == nil; l.number++ {
		more := scanner.Scan()
		text := bytes.Clone(scanner.Bytes())
		if l.number == 1 {
			text = bytes.TrimPrefix(text, []byte("\ufeff"))
		}
		switch l.record = template; {
		case errors.Is(scanner.Err(), bufio.ErrTooLong):
			l.err = api.TooLarge.Errorf("it is longer than %d bytes, and a body may have %d; split it", maxLineBytes, api.MaxBodyBytes)
		case !more:
			if l.err = scanner.Err(); l.err == nil {
				return
			}
		case l.number == 1 && (bytes.HasPrefix(text, []byte{0xff, 0xfe}) || bytes.HasPrefix(text, []byte{0xfe, 0xff})):
			l.err = errors.New("the input is UTF-16; save it as UTF-8")
		case len(text) == 0 || jsonl && len(bytes.TrimSpace(text)) == 0:
			continue
		case jsonl:
			l.record, l.err = parseLine(text, template)
		default:
			l.record.Body = text
		}
		select {
		case lines <- l:
		case <-done:
			return
		}
	}
}

func parseLine(text []byte, template wire.Record) (wire.Record, error) {
	var m api.Message
	if err := json.Unmarshal(text, &m); err != nil {
		return template, fmt.Errorf(`it is not a message in JSON (%w); write one such as {"key":"k","body":"text"}`, err)
	}
	m.Key, m.Headers = cmp.Or(m.Key, template.Key), slices.Concat(m.Headers, template.Headers)
	return m.Record, nil
}

// A pipeline publishes lines without waiting for each reply. One connection keeps
// their order, so it never retries: it stops at the first that fails.
type pipeline struct {
	cmd   *cobra.Command
	conn  *connection
	topic string
	inbox string

	open                  map[int]int // The size of each unanswered line, by its number.
	openBytes             int
	confirmed, duplicates int
	failed                line // The first.
}

func publishLines(cmd *cobra.Command, c *connection, topic string, template wire.Record, jsonl bool) error {
	p := &pipeline{cmd: cmd, conn: c, topic: topic, inbox: nats.NewInbox() + ".", open: map[int]int{}}
	replies := make(chan *nats.Msg, windowLines)
	if _, err := c.ChanSubscribe(p.inbox+"*", replies); err != nil {
		return err
	}
	lines, done := make(chan line, 16), make(chan struct{})
	defer close(done)
	go scanLines(os.Stdin, template, jsonl, lines, done)
	p.run(lines, replies)
	if p.failed.err != nil {
		// The cause is not wrapped: part of the work is done, so this is a failure and not bad usage.
		return fmt.Errorf("line %d: %s. In all, %s confirmed", p.failed.number, p.failed.err.Error(), plural(p.confirmed, "message"))
	}
	if wantsJSON(cmd) {
		return nil
	}
	return show(cmd, p.confirmed, func(t *table) {
		if t.linef("Stored %s in %s.", plural(p.confirmed-p.duplicates, "message"), topic); p.duplicates > 0 {
			t.linef("Left out %s.", plural(p.duplicates, "duplicate"))
		}
	})
}

func (p *pipeline) run(lines <-chan line, replies <-chan *nats.Msg) {
	silence := time.NewTimer(replyTime)
	defer silence.Stop()
	interrupt, last := p.cmd.Context().Done(), 0
	for lines != nil && p.failed.err == nil || len(p.open) > 0 {
		next := lines
		// The first line goes alone, so that a wrong topic fails once.
		if p.failed.err != nil || len(p.open) >= min(windowLines, p.confirmed+1) || p.openBytes >= windowBytes {
			next = nil
		}
		if len(p.open) == 0 {
			silence.Reset(replyTime)
		}
		select {
		case l, more := <-next:
			if !more {
				lines = nil
			} else if last = l.number; p.send(l) && len(p.open) == 1 {
				silence.Reset(replyTime)
			}
		case reply := <-replies:
			silence.Reset(replyTime)
			p.take(reply)
		case <-silence.C:
			for number := range p.open {
				_, err := decodeReply[api.Published](p.conn, nil, nats.ErrTimeout)
				p.fail(number, err)
			}
			clear(p.open)
		case <-interrupt:
			interrupt = nil
			p.fail(last+1, errors.New("interrupted before it was sent"))
		}
	}
}

func (p *pipeline) fail(number int, err error) {
	if p.failed.err == nil || number < p.failed.number {
		p.failed = line{number: number, err: err}
	}
}

func (p *pipeline) send(l line) bool {
	var msg *nats.Msg
	err := l.err
	if err == nil {
		msg, err = p.conn.message(p.topic, l.record)
	}
	if err == nil {
		msg.Reply = p.inbox + strconv.Itoa(l.number)
		if err = p.conn.PublishMsg(msg); err != nil {
			_, err = decodeReply[api.Published](p.conn, nil, err)
		}
	}
	if err != nil {
		p.fail(l.number, err)
		return false
	}
	p.open[l.number], p.openBytes = len(msg.Data), p.openBytes+len(msg.Data)
	return true
}

func (p *pipeline) take(reply *nats.Msg) {
	number, _ := strconv.Atoi(strings.TrimPrefix(reply.Subject, p.inbox))
	p.openBytes -= p.open[number]
	delete(p.open, number)
	var err error
	if reply.Header.Get("Status") == "503" {
		err = nats.ErrNoResponders
	}
	done, err := decodeReply[api.Published](p.conn, reply, err)
	if err == nil {
		if p.confirmed++; done.Duplicate {
			p.duplicates++
		}
		if wantsJSON(p.cmd) {
			err = show(p.cmd, done, nil)
		}
	}
	if err != nil {
		p.fail(number, err)
	}
}
