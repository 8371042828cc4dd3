package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"github.com/detq/detq/cmd/detq/internal/shellcmd"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/session"
	"github.com/detq/detq/internal/wire"
)

// batchFlags are the flags of "detq consume" that describe batches.
type batchFlags struct {
	size, least int
	wait        api.Duration
}

func (b *batchFlags) addTo(f *pflag.FlagSet) {
	b.wait = api.Duration(session.DefaultBatchWait)
	f.IntVar(&b.size, "batch", 0, "run --exec once for up to this many messages")
	f.IntVar(&b.least, "min", 0, "messages that a batch waits for; 1 takes whatever is ready (default: as many as --batch)")
	f.Var(&b.wait, "wait", "how long a batch waits for --min messages before it runs with fewer")
}

// config returns the batches that the flags ask for, or nil if they ask for none.
func (b *batchFlags) config(f *pflag.FlagSet) (*session.BatchConfig, error) {
	if !f.Changed("batch") {
		if f.Changed("min") || f.Changed("wait") {
			return nil, usagef("--min and --wait say how a batch is gathered; give --batch and --exec, or leave them out")
		}
		return nil, nil //nolint:nilnil // A consumer without batches has no such configuration.
	}
	cfg := &session.BatchConfig{Max: b.size, Min: b.size, Wait: time.Duration(b.wait)}
	if f.Changed("min") {
		cfg.Min = b.least
	}
	switch {
	case !f.Changed("exec"):
		return nil, usagef("--batch is how many messages one command gets; give --exec, or leave it out")
	case cfg.Max < 1 || cfg.Max > api.MaxMessages:
		return nil, usagef("--batch is %d; give 1 to %d", cfg.Max, api.MaxMessages)
	case cfg.Min < 1 || cfg.Min > cfg.Max:
		return nil, usagef("--min is %d, and --batch is %d; give a --min of 1 to %d", cfg.Min, cfg.Max, cfg.Max)
	case cfg.Wait < session.MinBatchWait || cfg.Wait > api.MaxWait:
		return nil, usagef("--wait is %s; give %s to %s, or --min 1 for no wait", b.wait, api.Duration(session.MinBatchWait), api.Duration(api.MaxWait))
	default:
		return cfg, nil
	}
}

// execBatch runs the script for a batch. Its input is JSON even without --json: a
// body may have line ends of its own, and then a line's number would name the wrong message.
func (c *consumer) execBatch(ctx context.Context, first *session.Job) session.Outcome {
	var input []byte
	for _, job := range first.Batch {
		input = append(input, api.MustMarshal(job.Message)...)
		input = append(input, '\n')
	}
	file, err := shellcmd.NewFailureFile()
	if err != nil {
		return c.quit(first, err)
	}
	defer file.Remove()
	outcome := c.runScript(ctx, first, input, shellcmd.BatchEnvironment(c.cfg.Topic, c.cfg.Group, len(first.Batch), file))
	if outcome.Verb != wire.Ack {
		return outcome
	}
	reasons, err := file.Read(len(first.Batch))
	if err != nil {
		return c.quit(first, fmt.Errorf("correct --exec: %w", err))
	}
	for i, job := range first.Batch {
		if reason, failed := reasons[i]; failed {
			c.notef("offset %d in partition %d failed at attempt %d: %s", job.Offset, job.Partition, job.Attempt, reason)
			job.Outcome = &session.Outcome{Verb: wire.Nack, Reason: reason}
		}
	}
	return outcome
}
