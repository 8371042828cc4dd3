package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

type pubOptions struct {
	file, key, id string
	headers       []string
	partition     int
	jsonl         bool
}

func pubCommand() *cobra.Command {
	var o pubOptions
	cmd := &cobra.Command{
		Use: "pub TOPIC [BODY]", Short: "Publish messages",
		Long: `Publish BODY, or the content of --file, as one message. With neither, publish
each line of standard input that is not empty, in order.`,
		Example: `  detq pub orders '{"sku":7}' --key customer-12 --id order-981
  seq 1000 | detq pub numbers
  detq read orders --json | detq pub orders-copy --jsonl`,
	}
	f := cmd.Flags()
	f.StringVar(&o.file, "file", "", `send this file as one message; "-" is standard input`)
	f.StringVar(&o.key, "key", "", "key, which chooses the partition")
	f.StringVar(&o.id, "id", "", "message id: a repeat within the dedup window is not stored again")
	f.StringArrayVar(&o.headers, "header", nil, "header as NAME=VALUE; may be repeated")
	f.IntVar(&o.partition, "partition", 0, "partition, whatever the key")
	f.BoolVar(&o.jsonl, "jsonl", false, "each line is JSON with body or body_base64, and any of key, id and headers")
	return clientCommand(cmd, func(cmd *cobra.Command, c *connection, args []string) error {
		template, err := o.template(cmd)
		single := len(args) == 2 || o.file != ""
		switch {
		case err != nil:
			return err
		case len(args) == 2 && o.file != "":
			return usagef("there is both a BODY and a --file; give one")
		case single && o.jsonl:
			return usagef("--jsonl reads standard input; leave out BODY and --file")
		case !single && o.id != "":
			return usagef("--id would make every line a duplicate of the first; use it with BODY or --file, or give ids with --jsonl")
		case !single:
			return publishLines(cmd, c, args[0], template, o.jsonl)
		case o.file == "":
			template.Body = []byte(args[1])
		default:
			if template.Body, err = readBody(o.file); err != nil {
				return err
			}
		}
		return publishOne(cmd, c, args[0], template)
	})
}

// template returns a record with what the flags give to every message.
func (o *pubOptions) template(cmd *cobra.Command) (wire.Record, error) {
	r := wire.Record{ID: o.id, Key: o.key}
	for _, header := range o.headers {
		name, value, found := strings.Cut(header, "=")
		if !found {
			return r, usagef("--header %q has no value; write NAME=VALUE", header)
		}
		r.Headers = append(r.Headers, wire.Header{Name: name, Value: value})
	}
	if cmd.Flags().Changed("partition") {
		r.Headers = append(r.Headers, wire.Header{Name: api.PartitionHeader, Value: strconv.Itoa(o.partition)})
	}
	return r, nil
}

func readBody(path string) ([]byte, error) {
	in := os.Stdin
	if path != "-" {
		var err error
		if in, err = os.Open(path); err != nil {
			return nil, fmt.Errorf("%w; give --file a file that you can read", err)
		}
		defer func() { _ = in.Close() }() // Nothing was written.
	}
	return io.ReadAll(io.LimitReader(in, api.MaxBodyBytes+1))
}

// message puts a record into a NATS message. It refuses what NATS would change on the way.
func (c *connection) message(topic string, r wire.Record) (*nats.Msg, error) {
	if len(r.Body) > api.MaxBodyBytes {
		return nil, api.TooLarge.Errorf("the body has more than %d bytes (1 MiB); split it, or store it elsewhere and send a reference", api.MaxBodyBytes)
	}
	msg := &nats.Msg{Subject: c.prefix + ".pub." + topic, Data: r.Body, Header: api.HeaderMap(r.Headers)}
	for name, value := range map[string]string{api.IDHeader: r.ID, api.KeyHeader: r.Key} {
		if value != "" {
			msg.Header.Add(name, value)
		}
	}
	for _, h := range api.HeaderList(msg.Header) {
		if h.Name == "" || strings.ContainsFunc(h.Name, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) }) {
			return nil, api.BadRequest.Errorf("%s cannot be a header's name; use letters, digits and dashes", api.Quote(h.Name))
		}
		if strings.ContainsAny(h.Value, "\r\n") || strings.Trim(h.Value, " \t") != h.Value {
			return nil, api.BadRequest.Errorf("the value of %s has a line break, or a space at an end, which NATS cannot carry; remove or encode it", h.Name)
		}
	}
	return msg, nil
}

func publishOne(cmd *cobra.Command, c *connection, topic string, r wire.Record) error {
	msg, err := c.message(topic, r)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), replyTime)
	defer cancel()
	reply, err := c.RequestMsgWithContext(ctx, msg)
	done, err := decodeReply[api.Published](c, reply, err)
	if err != nil {
		return err
	}
	return show(cmd, done, func(t *table) {
		verb := "Stored"
		if done.Duplicate {
			verb = "Already stored"
		}
		t.linef("%s in %s, partition %d, at offset %d.", verb, done.Topic, done.Partition, done.Offset)
	})
}
