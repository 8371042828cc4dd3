package cluster

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/scenario"
)

// maxListed bounds the messages that a description names.
const maxListed = 8

func typeName[T any](v T) string {
	name := fmt.Sprintf("%T", v)
	return name[strings.LastIndexByte(name, '.')+1:]
}

func listed(items []string) string {
	if len(items) > maxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:maxListed], ", "), len(items)-maxListed)
	}
	return strings.Join(items, ", ")
}

// ShardName returns TOPIC/P or "manager". It remembers the names of topics that have been deleted.
func (c *Cluster) ShardName(shard wire.Shard) string {
	if shard == wire.ManagerShard {
		return "manager"
	}
	if c.Catalog != nil && c.Catalog.TopicByID(shard.Topic()) != nil {
		c.topicNames[shard.Topic()] = c.Catalog.TopicByID(shard.Topic()).Name
	}
	return fmt.Sprintf("%s/%d", cmp.Or(c.topicNames[shard.Topic()], fmt.Sprint("#", shard.Topic())), shard.Partition())
}

func (c *Cluster) describeFrame(data []byte) string {
	frame, _ := peer.ParseFrame(data) // The checkers object to a frame that cannot be parsed.
	var parts []string
	for _, msg := range frame.Packets {
		text := typeName(msg)
		switch m := msg.(type) {
		case *peer.Raft:
			kind := strings.TrimPrefix(m.Msg.GetType().String(), "Msg")
			text = fmt.Sprintf("%s %s term %d index %d commit %d", kind, c.ShardName(m.Shard), m.Msg.GetTerm(), m.Msg.GetIndex(), m.Commit)
			if entries := m.Msg.GetEntries(); len(entries) == 1 {
				text += fmt.Sprintf(" +1 (%s)", DescribeEntry(m.Shard, entries[0].GetData()))
			} else if len(entries) > 1 {
				text += fmt.Sprintf(" +%d", len(entries))
			}
			if m.Msg.GetReject() {
				text += " rejected"
			}
		case *peer.Call:
			text = fmt.Sprintf("Call %s %s", typeName(m.Op), c.ShardName(m.Shard))
		case *peer.Answer:
			text = "Answer " + typeName(m.Result)
		case *peer.CatalogPull:
			text += fmt.Sprint(" after revision ", m.Have)
		case *peer.Nominate:
			text += " " + c.ShardName(m.Shard)
		default: // The other packets show only their kind.
		}
		parts = append(parts, text)
	}
	return listed(parts)
}

// MessageName returns what a scenario calls a message: its body, without the padding.
func MessageName(body []byte) string {
	const most = 80
	name := strings.TrimRight(string(body), ".")
	return name[:min(len(name), most)]
}

// DescribeRequest returns a request's verb, and a phrase that follows its client's name.
func DescribeRequest(request api.Request) (verb, text string) {
	switch r := request.(type) {
	case *api.Publish:
		text = fmt.Sprintf("publishes %s to %s", MessageName(r.Body), r.Topic)
		if r.Key != "" {
			text += " with key " + r.Key
		}
		return "publish", text
	case *api.Batch:
		if r.Close {
			return "publish", fmt.Sprintf("closes its producer in %s/%d", r.Topic, r.Partition)
		}
		if r.Count == 0 {
			return "publish", "looks up " + r.Topic
		}
		return "publish", fmt.Sprintf("publishes a batch of %d to %s/%d", r.Count, r.Topic, r.Partition)
	case *api.Fetch:
		return "fetch", fmt.Sprintf("fetches from %s for %s", r.Topic, r.Group)
	case *api.Settle:
		return r.Verb.String(), fmt.Sprintf("%ss %s of %s", r.Verb, describeReceipts(r.Receipts...), r.Topic)
	case *api.Forward:
		return "forward", fmt.Sprintf("forwards %s of %s", describeReceipts(r.Receipt), r.Topic)
	case *api.Read:
		return "read", fmt.Sprintf("reads %s/%d from offset %d", r.Topic, r.Partition, r.From.Offset)
	case *api.BackupRequest:
		return "backup", describeBackupStep(r)
	case *api.Admin:
		return string(r.Action), strings.Join(strings.Fields(fmt.Sprint("asks for ", r.Action, " ", r.Topic, " ", r.Group, " ", r.Node)), " ")
	default:
		return typeName(r), ""
	}
}

func describeReceipts(receipts ...api.Receipt) string {
	var offsets []string
	for _, receipt := range receipts {
		fields, _ := receipt.Fields() // A node made the receipt, so it parses.
		offsets = append(offsets, fmt.Sprint(fields.Offset))
	}
	return "offset " + listed(scenario.Abridge(offsets))
}

// OutcomeName returns "ok", "no reply" or the name of an error.
func OutcomeName(response api.Response) string {
	switch r := response.(type) {
	case nil:
		return "no reply"
	case *api.Error:
		return string(r.Name)
	default:
		return "ok"
	}
}

// DescribeResponse returns a phrase that tells of a response, which may be nil.
func DescribeResponse(response api.Response) string {
	switch r := response.(type) {
	case *api.Error:
		return string(r.Name) + ": " + r.Description
	case *api.Published:
		if r.Duplicate {
			return fmt.Sprintf("a duplicate of %s/%d offset %d", r.Topic, r.Partition, r.Offset)
		}
		return fmt.Sprintf("confirmed at %s/%d offset %d", r.Topic, r.Partition, r.Offset)
	case *api.Messages:
		var got []string
		for _, m := range r.Messages {
			got = append(got, fmt.Sprintf("%s (offset %d)", MessageName(m.Body), m.Offset))
		}
		return "gets " + cmp.Or(listed(got), "nothing")
	case *api.Settled:
		return listed(r.Results)
	case *api.Forwarded:
		return r.Result
	default:
		return OutcomeName(r)
	}
}

// DescribeGroup tells of the response to a request to show a group.
func DescribeGroup(response api.Response) string {
	g, ok := response.(*api.GroupInfo)
	if !ok {
		return DescribeResponse(response)
	}
	return fmt.Sprintf("%d ready, %d leased, %d waiting, %d dead letters on their way out; partitions that do not answer: %v",
		g.Ready, g.Leased, g.Waiting, g.DeadPending, g.Unavailable)
}

// digestOf returns what a response adds to the run's hash. It leaves out wording.
func digestOf(response api.Response) uint64 {
	sum := xxhash.Sum64String(OutcomeName(response))
	switch r := response.(type) {
	case *api.Published:
		sum = Mix(Mix(sum, uint64(r.Partition)), uint64(r.Offset))
	case *api.Batched:
		sum = Mix(sum, uint64(r.First))
	case *api.Messages:
		for i := range r.Messages {
			m := &r.Messages[i]
			sum = Mix(Mix(sum, xxhash.Sum64String(string(m.Receipt))+uint64(m.Offset)), xxhash.Sum64(m.Body))
		}
	case *api.Settled:
		for _, result := range r.Results {
			sum = Mix(sum, xxhash.Sum64String(result))
		}
	case *api.Forwarded:
		sum = xxhash.Sum64String(r.Result)
	}
	return sum
}

var backupDeeds = map[wire.BackupStep]string{
	wire.Freeze:       "freezes the outbox",
	wire.Renew:        "renews its pin",
	wire.Thaw:         "thaws the outbox",
	wire.Unpin:        "ends its pin",
	wire.CopyState:    "copies the state",
	wire.CopyMessages: "copies messages",
}

func describeBackupStep(r *api.BackupRequest) string {
	if r.Step == wire.CopyCatalog {
		return "copies the catalog for a backup"
	}
	return fmt.Sprintf("%s in shard %s for a backup", cmp.Or(backupDeeds[r.Step], "takes an unknown step"), r.Shard)
}
