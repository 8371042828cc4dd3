package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/detq/detq/cmd/detq/internal/lineinput"
	"github.com/detq/detq/cmd/detq/internal/term"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/natsconn"
	"github.com/detq/detq/internal/sdk/session"
	"github.com/detq/detq/internal/wire"
)

type pubOptions struct {
	file, key, id string
	subject, at   string
	priority      int
	headers       []string
	partition     int
	delay, ttl    api.Duration
	jsonl         bool
}

func pubCommand() *cobra.Command {
	var o pubOptions
	cmd := &cobra.Command{
		Use: "pub TOPIC [BODY]", Short: "Publish messages",
		Long: `Publish BODY, or the content of --file, as one message. With neither, publish
each line of standard input that is not empty, in order.

With --jsonl, each line of standard input or of --file is a JSON object with body or
body_base64, and any of key, id, subject, priority, headers, delay, at, time, ttl and
partition. A line from "read --json" keeps what remains of its delay and its TTL.`,
		Example: `  detq pub orders '{"sku":7}' --key customer-12 --id order-981
  seq 1000 | detq pub numbers
  detq read orders --json | detq pub orders-copy --jsonl`,
	}
	f := cmd.Flags()
	f.StringVar(&o.file, "file", "", `send this file as one message, or with --jsonl its lines; "-" is standard input`)
	f.StringVar(&o.key, "key", "", "key: it chooses the partition, and its messages are delivered in order")
	f.StringVar(&o.id, "id", "", "message id: a repeat within the dedup window is not stored again")
	f.StringArrayVarP(&o.headers, "header", "H", nil, "header as NAME=VALUE or NAME:VALUE; may be repeated")
	f.IntVar(&o.partition, "partition", 0, "partition, whatever the key")
	f.Var(&o.delay, "delay", "wait this long before delivering")
	f.StringVar(&o.at, "at", "", "do not deliver before this time, such as 2026-01-31T12:00:00Z; without a zone it is local")
	f.StringVar(&o.subject, "subject", "", "subject, for groups to filter by")
	f.IntVar(&o.priority, "priority", 0, "0 to 9; higher is delivered first")
	f.Var(&o.ttl, "ttl", "drop it if it is still unsettled this long after publishing")
	f.BoolVar(&o.jsonl, "jsonl", false, `each line is a message in JSON, such as {"key":"k","body":"text"}`)
	return clientCommand(cmd, func(cmd *cobra.Command, conn *natsconn.Conn, args []string) error {
		template, err := o.template(cmd, args[0])
		hasBody := len(args) == 2
		single := hasBody || (o.file != "" && !o.jsonl)
		switch {
		case err != nil:
			return err
		case o.file == "" && cmd.Flags().Changed("file"):
			return usagef(`--file is empty; give a file's name, or "-" for standard input`)
		case hasBody && o.file != "":
			return usagef("there is both a BODY and a --file; give one")
		case single && o.jsonl:
			return usagef("--jsonl reads lines from standard input or --file; leave out BODY")
		case !single && o.id != "":
			return usagef("--id would make every line a duplicate of the first; use it with BODY or --file, or give ids with --jsonl")
		case !single:
			return publishLines(cmd, conn, cmp.Or(o.file, "-"), &lineinput.Format{
				Template:   template,
				JSONL:      o.jsonl,
				Now:        time.Now,
				DelayGiven: f.Changed("delay") || template.Delay > 0 || template.At != 0,
				TTLGiven:   f.Changed("ttl") || template.TTL > 0,
			})
		case o.file == "":
			template.Body = []byte(args[1])
		default:
			var body []byte
			if err := interruptible(cmd.Context(), func() (err error) {
				body, err = readBody(o.file)
				return err
			}); err != nil {
				return err
			}
			template.Body = body
		}
		return publishOne(cmd, conn, template)
	})
}

// template returns a message with no body, and with what the flags give to every message.
func (o *pubOptions) template(cmd *cobra.Command, topic string) (api.Publish, error) {
	p := api.Publish{Topic: topic, Record: wire.Record{ID: o.id, Key: o.key, Delay: time.Duration(o.delay), TTL: time.Duration(o.ttl)}}
	if cmd.Flags().Changed("partition") {
		p.Partition = &o.partition
	}
	p.Subject = o.subject
	if err := p.SetPriority(o.priority); err != nil {
		return p, err
	}
	if cmd.Flags().Changed("at") {
		at, ok := api.ParseTime(o.at, time.Local)
		if !ok {
			return p, usagef("--at %q is not a time; write one such as 2026-01-31T12:00:00Z, or give --delay a duration", o.at)
		}
		p.At = api.StampOf(at)
	}

	var headers []wire.Header
	for _, header := range o.headers {
		end := strings.IndexAny(header, "=:") // A header's name can contain neither.
		if end < 0 {
			return p, usagef("--header %q has no value; write NAME=VALUE or NAME:VALUE", header)
		}
		value := header[end+1:]
		if header[end] == ':' {
			value = strings.TrimLeft(value, " \t") // As in HTTP.
		}
		headers = append(headers, wire.Header{Name: header[:end], Value: value})
	}
	if err := p.TakeCheckedHeaders(headers); err != nil {
		return p, err
	}
	if err := api.CheckRecord(&p.Record); err != nil {
		return p, err
	}
	return p, nil
}

// openInput opens what --file names.
func openInput(path string) (in *os.File, closeInput func(), err error) {
	if path == "-" {
		return os.Stdin, func() {}, nil
	}
	in, err = os.Open(path)
	if err != nil {
		return nil, nil, fmt.Errorf("%w; give --file a file that you can read", err)
	}
	return in, func() { _ = in.Close() }, nil // Nothing is written to it.
}

// readBody returns a file byte for byte, with any byte-order mark.
func readBody(path string) ([]byte, error) {
	in, closeInput, err := openInput(path)
	if err != nil {
		return nil, err
	}
	defer closeInput()
	body, err := io.ReadAll(io.LimitReader(in, api.MaxBodyBytes+1))
	if len(body) > api.MaxBodyBytes {
		return nil, api.TooLarge.Errorf("the body has more than %d bytes (1 MiB); split it, or store it elsewhere and send a reference",
			api.MaxBodyBytes)
	}
	return body, err
}

// A pendingPublish is a message that has been handed to the SDK. Its outcome may be read once finished is closed.
type pendingPublish struct {
	finished chan struct{}
	stored   api.Published
	err      *api.Error
}

// startPublish queues a message without waiting for its outcome. It blocks while the SDK's buffer is full.
func startPublish(ctx context.Context, conn *natsconn.Conn, p *api.Publish) (*pendingPublish, error) {
	m, refusal := session.Prepare(p)
	if refusal != nil {
		return nil, refusal
	}
	pending := &pendingPublish{finished: make(chan struct{})}
	return pending, conn.Publish(ctx, m, true, func(stored api.Published, err *api.Error) {
		pending.stored = stored
		pending.err = err
		close(pending.finished)
	})
}

// explainInterrupt rewords the error of a publish that a signal has ended. The SDK's own text
// speaks of a closed client, which means nothing to somebody who has pressed Ctrl-C.
func explainInterrupt(ctx context.Context, err error) error {
	switch {
	case ctx.Err() == nil:
		return err
	case errors.Is(err, api.OutcomeUnknown):
		return errors.New("interrupted, and the outcome is unknown: the message may or may not have been stored; " +
			"a publish with --id can be repeated without storing it twice")
	case errors.Is(err, api.Closed) || errors.Is(err, context.Canceled):
		return errors.New("interrupted, and the message was not stored")
	default:
		return err
	}
}
func publishOne(cmd *cobra.Command, conn *natsconn.Conn, p api.Publish) error {
	ctx := cmd.Context()
	pending, err := startPublish(ctx, conn, &p)
	if err != nil {
		return explainInterrupt(ctx, err)
	}
	stopWatching := context.AfterFunc(ctx, conn.Close) // Closing ends the retries, and gives the message an outcome.
	defer stopWatching()
	<-pending.finished
	if pending.err != nil {
		return explainInterrupt(ctx, pending.err)
	}
	done := pending.stored
	return show(cmd, done, func(t *term.Table) {
		verb := "Stored"
		if done.Duplicate {
			verb = "Already stored"
		}
		t.Linef("%s in %s, partition %d, at offset %d.", verb, done.Topic, done.Partition, done.Offset)
	})
}
