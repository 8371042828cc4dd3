package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/detq/detq/internal/api"
)

const (
	defaultAddress = "127.0.0.1:4222"
	// replyTime is well past the time for which a node holds a request.
	replyTime = 10 * time.Second
	retryWait = 250 * time.Millisecond
)

// A connection is a command's way to a cluster.
type connection struct {
	*nats.Conn
	prefix string
}

// clientCommand completes a command that talks to a cluster.
func clientCommand(cmd *cobra.Command, run func(cmd *cobra.Command, c *connection, args []string) error) *cobra.Command {
	var servers, prefix string
	cmd.Flags().StringVarP(&servers, "server", "s", "", "NATS URLs of nodes, with commas between (default: $NATS_URL, or nats://"+defaultAddress+")")
	cmd.Flags().StringVar(&prefix, "prefix", "detq", "first word of the subjects")
	fromEnvironment(cmd.Flags(), "server", "prefix")
	cmd.Args = operands
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// Names go into subjects, where a bad one would mean something else. They always come in this order.
		var refusal *api.Error
		if len(args) > 0 {
			refusal = api.CheckTopicName(args[0])
		}
		if len(args) > 1 && cmd.Name() != "pub" {
			refusal = cmp.Or(refusal, api.CheckName("group", args[1]))
		}
		if refusal != nil {
			return refusal
		}
		urls := cmp.Or(servers, os.Getenv("NATS_URL"), "nats://"+defaultAddress)
		conn, err := nats.Connect(urls, nats.Name("detq "+cmd.Name()), nats.MaxReconnects(-1), nats.ReconnectWait(retryWait),
			nats.ReconnectBufSize(-1), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { notef("detq: %v", err) }))
		if err != nil {
			return fmt.Errorf("cannot connect to %s: %s; start a node with \"detq serve\", or give --server", hideSecrets(urls), hideSecrets(err.Error()))
		}
		defer conn.Close()
		return run(cmd, &connection{conn, prefix}, args)
	}
	return cmd
}

var userInfo = regexp.MustCompile(`[^\s,/"]+@`)

func hideSecrets(text string) string { return userInfo.ReplaceAllString(text, "") }

// ask sends one request as JSON, and decodes the reply.
func ask[Reply any](ctx context.Context, c *connection, subject string, request api.Request, wait time.Duration) (*Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, wait+replyTime)
	defer cancel()
	msg, err := c.RequestWithContext(ctx, c.prefix+"."+subject, api.MustMarshal(request))
	return decodeReply[Reply](c, msg, err)
}

// decodeReply puts the ways in which a request can fail into the API's terms.
func decodeReply[Reply any](c *connection, msg *nats.Msg, err error) (*Reply, error) {
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return nil, api.Unavailable.Errorf("the NATS server has no detq behind the prefix %q; check --server and --prefix", c.prefix)
	case errors.Is(err, nats.ErrReconnectBufExceeded):
		return nil, api.Unavailable.Errorf("the connection is lost, and no other node can be reached; start one")
	case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, nats.ErrTimeout):
		return nil, api.OutcomeUnknown.Errorf("the node did not reply, so the request may or may not have taken effect; check with: detq cluster status")
	case errors.Is(err, context.Canceled):
		return nil, errors.New("interrupted; the request may or may not have taken effect")
	case err != nil:
		return nil, err
	}
	var failure api.ErrorReply
	if msg.Header.Get("Nats-Service-Error-Code") != "" && json.Unmarshal(msg.Data, &failure) == nil && failure.Error != nil {
		return nil, failure.Error
	}
	reply := new(Reply)
	if err := json.Unmarshal(msg.Data, reply); err != nil {
		return nil, fmt.Errorf("the reply is not detq's (%w); check --server and --prefix", err)
	}
	return reply, nil
}

// persist repeats a request that is safe to repeat, through errors that say "retry",
// until giveUp reports true.
func persist[Reply any](giveUp func() bool, try func() (*Reply, error)) (*Reply, error) {
	for told := false; ; told = true {
		reply, err := try()
		if failure, ok := errors.AsType[*api.Error](err); !ok || !failure.Retry || giveUp() {
			return reply, err
		}
		if !told {
			notef("detq: retrying: %v", err)
		}
		time.Sleep(retryWait)
	}
}

// after returns a giveUp for [persist].
func after(ctx context.Context, d time.Duration) func() bool {
	deadline := time.Now().Add(d)
	return func() bool { return ctx.Err() != nil || d > 0 && time.Now().After(deadline) }
}

// admin sends an administrative request, and prints its result.
func admin[Reply any](cmd *cobra.Command, c *connection, request *api.Admin, describe func(*table, *Reply)) error {
	reply, err := ask[Reply](cmd.Context(), c, "admin."+string(request.Action), request, 0)
	if err != nil {
		return err
	}
	return show(cmd, reply, func(t *table) { describe(t, reply) })
}
