package frontend

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/vault"
	"github.com/detq/detq/internal/wire"
)

// A transcript puts a front end's effects into words. It numbers calls and request ids from 1, in the
// order in which they first appear, so a number that appears again shows that the same id was sent again.
type transcript struct {
	lines      strings.Builder
	calls      []wire.CallID
	requestIDs []wire.RequestID

	// What the front end has sent and a later command hands back.
	lastPublished   []wire.RawRecord
	proposedKeyring *vault.Keyring
	proposedTags    api.Subjects
}

func (tr *transcript) printf(format string, args ...any) {
	fmt.Fprintf(&tr.lines, format+"\n", args...)
}

func (tr *transcript) take() string {
	defer tr.lines.Reset()
	return tr.lines.String()
}

// record takes the effects that have gathered in a harness.
func (tr *transcript) record(h *harness, prefix string) {
	cat := h.catalogs.Catalog()
	for _, mail := range h.env.Mail {
		call := mail.Packet.(*peer.Call)
		to := cat.Member(mail.To).Name + shardName(cat, call.Shard)
		tr.printf("%scall %d to %s: %s", prefix, numberOf(&tr.calls, call.ID), to, tr.describeOp(call.Op))
	}
	for _, caller := range h.env.Out.Probes {
		tr.printf("%sprobe %s", prefix, caller.Name)
	}
	for _, reply := range h.env.Out.Replies {
		tr.printf("%sreply to %s: %s", prefix, reply.Caller.Name, describeResponse(reply.Response))
	}
	h.env.Mail = nil
	h.env.Out.Probes = nil
	h.env.Out.Replies = nil
}

func numberOf[T comparable](seen *[]T, id T) int {
	if !slices.Contains(*seen, id) {
		*seen = append(*seen, id)
	}
	return slices.Index(*seen, id) + 1
}

func shardName(cat *catalog.Catalog, shard wire.Shard) string {
	switch shard {
	case wire.BootstrapShard:
		return ""
	case wire.ManagerShard:
		return " (manager)"
	default:
		return fmt.Sprintf(" (%s/%d)", cat.TopicByID(shard.Topic()).Name, shard.Partition())
	}
}

func (tr *transcript) describeOp(op wire.Op) string {
	switch op := op.(type) {
	case *wire.Publish:
		tr.lastPublished = nil
		for _, raw := range (wire.Batch{Count: op.Count, Records: op.Records}).All() {
			tr.lastPublished = append(tr.lastPublished, raw)
		}
		return fmt.Sprintf("publish sequence=%d floor=%d %s", op.Sequence, op.Floor, bodiesOf(tr.lastPublished...))
	case *wire.Fetch:
		if op.Max == 0 {
			return "peek"
		}
		text := fmt.Sprintf("lease max=%d term=%d request=%d", op.Max, op.Term, numberOf(&tr.requestIDs, op.Request))
		if op.Room != 0 {
			text += fmt.Sprint(" room=", op.Room)
		}
		return text
	case *wire.Survey:
		text := fmt.Sprint("survey partitions=", slices.Collect(op.Partitions.All))
		for _, request := range op.Requests {
			text += fmt.Sprint(" request=", numberOf(&tr.requestIDs, request))
		}
		if !op.Certain {
			text += " without proof"
		}
		return text
	case *wire.Settle:
		return describeSettle(op)
	case *wire.Forward:
		text := fmt.Sprintf("forward offset=%d", op.Lease.Offset)
		for _, entry := range op.Entries {
			text += fmt.Sprintf(" to-topic=%d %s", entry.To.Topic(), bodiesOf(entry.Record))
		}
		if op.Refused {
			text += " refused"
		}
		return text
	case *wire.Redrive:
		return tr.describeRedrive(op)
	case *wire.Unblock:
		return fmt.Sprintf("unblock key=%s reject=%t reason=%s request=%d",
			shown(op.Key), op.Reject, shown(op.Reason), numberOf(&tr.requestIDs, op.Request))
	case *wire.Admin:
		return tr.describeCommand(op)
	default:
		return strings.TrimPrefix(fmt.Sprintf("%T", op), "*wire.")
	}
}

func (tr *transcript) describeRedrive(op *wire.Redrive) string {
	verb := [...]string{wire.SendBack: "redrive", wire.Discard: "discard", wire.LookAtHeads: "look", wire.LookAtBodies: "look with bodies"}[op.Mode]
	text := fmt.Sprintf("%s from=%d until=%d max=%d", verb, op.From, op.Until, op.Max)
	if op.Mode.IsLook() {
		return fmt.Sprintf("%s group=%d", text, op.Group)
	}
	if op.ChosenUntil != 0 {
		text += fmt.Sprintf(" chosen=%d before=%d", op.Chosen, op.ChosenUntil)
	}
	return fmt.Sprintf("%s request=%d", text, numberOf(&tr.requestIDs, op.Request))
}

// shown returns a key or a reason as a broker sees it.
func shown(text string) string {
	if vault.IsHidden(text) {
		return "(encrypted)"
	}
	return strconv.Quote(text)
}

func describeSettle(op *wire.Settle) string {
	var offsets []wire.Offset
	for _, lease := range op.Leases {
		offsets = append(offsets, lease.Offset)
	}
	text := fmt.Sprintf("%s offsets=%d", op.Verb, offsets)
	if vault.IsHidden(op.Reason) {
		text += " reason=(encrypted)"
	} else if op.Reason != "" {
		text += " reason=" + op.Reason
	}
	return text
}

func (tr *transcript) describeCommand(op *wire.Admin) string {
	if op.Command == nil {
		return "what is the catalog's revision?"
	}
	var cmd catalog.Command
	if err := json.Unmarshal(op.Command, &cmd); err != nil {
		return err.Error()
	}
	if cmd.Keyring != nil {
		tr.proposedKeyring = cmd.Keyring
	}
	text := strings.Join(strings.Fields(fmt.Sprintln(cmd.Action, cmd.Topic, cmd.Group, cmd.Node)), " ")
	if cmd.FilterTags != "" {
		tr.proposedTags = cmd.FilterTags
		text += fmt.Sprintf(" filter=%s tags=%q", cmd.GroupSettings.Filter, cmd.FilterTags)
	}
	if cmd.GroupID != 0 {
		text += fmt.Sprintf(" id=%d expire-after=%s", cmd.GroupID, cmd.GroupSettings.ExpireAfter)
	}
	if cmd.Transfer.ID != 0 {
		text += fmt.Sprintf(" state=%q total=%d moved=%d", cmd.Transfer.State, cmd.Transfer.Total, cmd.Transfer.Moved)
	}
	return fmt.Sprintf("%s request=%d", text, numberOf(&tr.requestIDs, op.Request))
}

// bodiesOf lists the bodies of records as a broker sees them. A story's bodies have only lower-case letters and digits.
func bodiesOf(records ...wire.RawRecord) (bodies []string) {
	for _, raw := range records {
		var record wire.Record
		if err := wire.Decode(raw, &record); err != nil {
			return []string{err.Error()}
		}
		body := string(record.Body)
		if strings.Trim(body, "abcdefghijklmnopqrstuvwxyz0123456789") != "" {
			body = "(encrypted)"
		}
		bodies = append(bodies, strings.TrimRight(body, "x")) // Without the padding.
	}
	return bodies
}

func describeResponse(response api.Response) string {
	var parts []string
	switch r := response.(type) {
	case *api.Error:
		return fmt.Sprintf("%s: %s", string(r.Name), r.Description)
	case *api.Messages:
		for _, m := range r.Messages {
			parts = append(parts, fmt.Sprintf("%d:%d=%s", m.Partition, m.Offset, m.Body))
		}
		return fmt.Sprintf("messages %s", parts)
	case *api.Bundled:
		for _, result := range r.Results {
			parts = append(parts, "\n  "+describeResponse(result))
		}
		return "bundled" + strings.Join(parts, "")
	case *api.TopicInfo:
		for _, p := range r.Partitions {
			parts = append(parts, p.Leader)
		}
		return fmt.Sprintf("topic %s groups=%s leaders=%q stale=%t cursor=%q", r.Name, r.Groups, parts, r.Stale, r.Cursor)
	case *api.Topics:
		for _, topic := range r.Topics {
			parts = append(parts, fmt.Sprintf("\n  %s %s", topic.Name, api.MustMarshal(topic.Depth)))
		}
		return fmt.Sprintf("topics stale=%t silent=%s cursor=%q%s", r.Stale, r.Silent, r.Cursor, strings.Join(parts, ""))
	case *api.GroupInfo:
		return describeGroup(r)
	case *api.Groups:
		for _, group := range r.Groups {
			parts = append(parts, fmt.Sprintf("\n  %s/%s %s", group.Topic, group.Name, api.MustMarshal(group.Depth)))
		}
		return fmt.Sprintf("groups stale=%t silent=%s cursor=%q%s", r.Stale, r.Silent, r.Cursor, strings.Join(parts, ""))
	case *api.DeadLetters:
		for _, l := range r.Letters {
			parts = append(parts, fmt.Sprintf("\n  %d:%d key=%s attempts=%d reason=%s", l.Partition, l.Offset, l.Key, l.Attempts, l.Reason))
		}
		return fmt.Sprintf("%d dead letters %v cursor=%q%s", r.Count, r.Reasons, r.Cursor, strings.Join(parts, ""))
	case *api.ClusterInfo:
		for _, outage := range r.Stopped {
			parts = append(parts, outage.String())
		}
		return fmt.Sprintf("cluster manager=%q degraded=%d stopped=%q", r.ManagerLeader, r.Degraded, parts)
	case *api.Recovery:
		return fmt.Sprintf("recovery lost=%s affected=%d accepted=%t", r.Lost, r.Affected, r.Accepted)
	case *api.Overview:
		for _, topic := range r.Topics {
			parts = append(parts, fmt.Sprintf("%s=%d", topic.Name, topic.Messages))
		}
		return fmt.Sprintf("overview messages=%s silent=%s", parts, r.Silent)
	case *api.Definitions:
		for _, queue := range r.Queues {
			parts = append(parts, fmt.Sprintf("%s shared=%t", queue.Name, queue.Shared))
		}
		return fmt.Sprintf("queues %q", parts)
	case *api.BackupReply:
		return fmt.Sprintf("backup index=%d batches=%d", r.Index, len(r.Batches))
	case *api.Transfer:
		return fmt.Sprintf("transfer to=%s total=%d", r.To, r.Total)
	default:
		return string(api.MustMarshal(response))
	}
}

func describeGroup(info *api.GroupInfo) string {
	text := fmt.Sprintf("group %s ready=%d unavailable=%d stale=%t", info.Name, info.Ready, info.Unavailable, info.Stale)
	if info.Estimated {
		text += " estimated"
	}
	if info.MoreConsumers > 0 || len(info.Silent) > 0 {
		text += fmt.Sprintf(" more-consumers=%d silent=%s", info.MoreConsumers, info.Silent)
	}
	for _, consumer := range info.Consumers {
		text += fmt.Sprintf("\n  %s", api.MustMarshal(consumer))
	}
	return text
}
