package core_test

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/testutil/clustertest"
	"github.com/detq/detq/internal/wire"
)

// causes names those that the transcripts meet.
var causes = map[wire.Cause]string{
	wire.NoSuchGroup: "no such group",
	wire.Unreadable:  "unreadable",
	wire.DiskFull:    "disk full",
}

func describeCause(cause wire.Cause) string {
	if name, known := causes[cause]; known {
		return name
	}
	return fmt.Sprintf("cause %d", cause)
}

func describeResult(result wire.Result) string {
	switch r := result.(type) {
	case *wire.Retry:
		if r.Leader == 0 {
			return "retry"
		}
		return fmt.Sprintf("retry at %s, in term %d", clustertest.Name(r.Leader), r.Term)
	case *wire.Failed:
		return "failed: " + describeCause(r.Cause)
	case *wire.Published:
		return describePublished(r)
	case *wire.Messages:
		return describeMessages(r)
	case *wire.Settled:
		return fmt.Sprint(r.Verdicts[0])
	case *wire.RedriveProgress:
		return fmt.Sprintf("count=%d next=%d", r.Count, r.Next)
	case *wire.PartitionStats:
		return describeStats(r)
	case *wire.BackupResult:
		return describeBackupStep(r)
	default:
		return fmt.Sprintf("%T", result)
	}
}

func describePublished(r *wire.Published) string {
	if len(r.Exceptions) == 0 {
		return fmt.Sprintf("stored from offset %d", r.First)
	}
	if e := r.Exceptions[0]; e.Cause != 0 {
		return "refused: " + describeCause(e.Cause)
	}
	return fmt.Sprintf("duplicate of offset %d", r.Exceptions[0].Offset)
}

// describeMessages shows each message as OFFSET:BODY, with its attempt if that is not the first.
func describeMessages(r *wire.Messages) string {
	switch {
	case r.Logged:
		return "answered before"
	case r.Ready:
		return "ready"
	case len(r.Messages) == 0:
		return "empty"
	}
	var parts []string
	if r.Lease.ID != 0 {
		parts = append(parts, fmt.Sprintf("lease=%d", r.Lease.ID))
	}
	for _, m := range r.Messages {
		var record wire.Record
		if err := wire.Decode(m.Record, &record); err != nil {
			panic(fmt.Sprintf("the message at offset %d cannot be decoded: %v", m.Offset, err))
		}
		parts = append(parts, fmt.Sprintf("%d:%s", m.Offset, record.Body))
		if m.Attempt > 1 {
			parts = append(parts, fmt.Sprintf("(attempt %d)", m.Attempt))
		}
		if record.Source != 0 {
			parts = append(parts, fmt.Sprintf("(dead letter of topic %d)", record.Source))
		}
	}
	return strings.Join(parts, " ")
}

func describeStats(s *wire.PartitionStats) string {
	g := s.Group
	text := fmt.Sprintf("first=%d next=%d outbox=%d ready=%d leased=%d waiting=%d", s.First, s.Next, s.Outbox, g.Ready, g.Leased, g.Waiting)
	if len(g.Blocked) > 0 {
		text += fmt.Sprintf(" listed-as-blocked=%d", len(g.Blocked))
	}
	if g.Expired > 0 {
		text += fmt.Sprintf(" expired=%d", g.Expired)
	}
	if s.Abandoned > 0 {
		text += fmt.Sprintf(" abandoned=%d", s.Abandoned)
	}
	if s.LostUntil > 0 {
		text += fmt.Sprintf(" lost-until=%d", s.LostUntil)
	}
	return text
}

func describeBackupStep(r *wire.BackupResult) string {
	switch {
	case r.Since == 0:
		return "the pin is gone"
	case r.Bytes == 0:
		return "ok"
	}
	text := fmt.Sprintf("the state at index %d, with first=%d next=%d", r.Index, r.First, r.Next)
	if len(r.Part) < r.Bytes {
		return text
	}
	sending, err := queue.HasOutbox(r.Part)
	if err != nil {
		return fmt.Sprintf("%s, which cannot be read: %v", text, err)
	}
	return fmt.Sprintf("%s sending=%t", text, sending)
}

func describeAdmin(op *wire.Admin) string {
	var cmd catalog.Command
	if err := json.Unmarshal(op.Command, &cmd); err != nil {
		panic(fmt.Sprintf("the command %q cannot be decoded: %v", op.Command, err))
	}
	return fmt.Sprintf("%s %s", cmd.Action, cmd.Topic)
}

func describeCommand(cmd queue.Command) string {
	switch cmd := cmd.(type) {
	case *wire.Publish:
		return fmt.Sprintf("publish seq=%d", cmd.Sequence)
	case *queue.RefuseBatch:
		return fmt.Sprintf("refuse seq=%d", cmd.Sequence)
	case *queue.LeaseAssignment:
		return fmt.Sprintf("lease assignment with slots=%d messages=%d", len(cmd.Slots), len(cmd.Messages))
	case *wire.Settle:
		return cmd.Verb.String()
	case *wire.Forward:
		return "forward"
	case *wire.Ship:
		return fmt.Sprintf("shipment of serials %v", cmd.Serials)
	case *queue.ClearOutbox:
		return fmt.Sprintf("clear through serial %d", cmd.Through)
	case *queue.Configure:
		return fmt.Sprintf("configure with groups=%d", len(cmd.Groups))
	case *queue.Upgrade:
		return fmt.Sprintf("upgrade to version %d", cmd.To)
	case *queue.Evict:
		return "evict"
	case *queue.Close:
		return "close"
	case *wire.BackupOp:
		return "backup step"
	case *wire.Seek:
		return fmt.Sprintf("seek to offset %d", cmd.To)
	case *queue.Requeue:
		return fmt.Sprintf("requeue of %d", len(cmd.Returns))
	default:
		return fmt.Sprintf("%T", cmd)
	}
}
