package frontend

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/vault"
	"github.com/detq/detq/internal/wire"
)

// TestScripts plays the stories in testdata. To write the results anew, give -rewrite, and read the diff.
//
// Each command is one step of node a (see [harness]). The lines under a command are more commands of the same step.
// The result is what the front end did: its calls to other nodes, its probes, and its replies to clients.
// A story begins with "start", and must end with every request answered. The commands are:
//
//	start [version=1] [key] [pending-bytes=N] [batch-bytes=N] [window-bytes=N] [payload-bytes=N]
//	advance DURATION                  let time pass, tick by tick
//	answer call=N KIND ...            a leader answers a call; see [command.result]
//	leader SHARD node=NAME term=N     heartbeats name a new leader; a SHARD is TOPIC/PARTITION or "manager"
//	down NODE, up NODE
//	wake SHARD group=NAME             a leader says that a group has messages
//	probed CLIENT [gone]              the edge answers a probe
//	topic NAME ...                    the catalog gains or changes a topic; see [command.putTopic]
//	keyring                           the catalog gains the keyring that was last proposed
//	keyless NODE                      the catalog says that a node has no key
//	user NAME [publish=..] [consume=..] [manage=..] [admin]
//	drain, pending
//	KIND CLIENT [user=NAME] ...       a client sends a request; see [command.clientRequest]
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) { //nolint:thelper // It is a subtest.
		s := &script{}
		datadriven.RunTest(t, path, s.step)
		if s.harness == nil {
			t.Fatalf(`%s has no commands; a story begins with "start"`, path)
		}
		if open, bytes := s.frontend.Pending(); open != 0 || bytes != 0 {
			t.Errorf("%s: at the end, %d requests of %d bytes have no response", path, open, bytes)
		}
	})
}

// A script is the state of one story.
type script struct {
	*harness
	transcript
}

func (s *script) step(t *testing.T, d *datadriven.TestData) string { //nolint:thelper // datadriven reports the place in the story.
	command{s, t, d}.run()
	for line := range strings.Lines(d.Input) {
		name, args, err := datadriven.ParseLine(line)
		if err != nil {
			d.Fatalf(t, "%v", err)
		}
		command{s, t, &datadriven.TestData{Pos: d.Pos, Cmd: name, CmdArgs: args}}.run()
	}
	s.endStep()
	s.record(s.harness, "")
	return s.take()
}

// A command is one line of a story.
type command struct {
	*script
	t *testing.T
	*datadriven.TestData
}

func (c command) run() {
	if c.harness == nil && c.Cmd != "start" {
		c.Fatalf(c.t, `the story begins with %q; put the command "start" before it, which creates the front end`, c.Cmd)
	}
	switch c.Cmd {
	case "start":
		c.start()
	case "advance":
		c.advance()
	case "answer":
		c.frontend.Step(&peer.Answer{ID: c.calls[c.number("call", 0)-1], Result: c.result()})
	case "leader":
		c.elect(c.shard(), c.node(c.text("node")), wire.Term(c.number("term", 1)))
	case "down", "up":
		c.peer(c.node(c.subject())).down = c.Cmd == "down"
		c.receiveHeartbeats()
	case "wake":
		topic := c.catalogs.Catalog().TopicByID(c.shard().Topic())
		c.frontend.Step(&peer.Wake{Shard: c.shard(), Group: topic.Group(c.text("group")).ID})
	case "probed":
		c.frontend.ProbeResult(machine.ProbeResult{Caller: machine.Caller{Name: c.subject()}, Present: !c.HasArg("gone")})
	case "topic":
		c.putTopic()
	case "keyring":
		c.changeCatalog(catalog.Change{TopologyChange: catalog.TopologyChange{Keyring: c.proposedKeyring}})
		c.printf("catalog at revision %d", c.catalogs.Catalog().Revision)
	case "keyless":
		member := c.catalogs.Catalog().Member(c.node(c.subject()))
		member.Key = ""
		c.changeCatalog(catalog.Change{TopologyChange: catalog.TopologyChange{Members: []catalog.Member{member}}})
	case "user":
		c.putUser()
	case "drain":
		c.frontend.Drain()
	case "pending":
		open, bytes := c.frontend.Pending()
		c.printf("%d requests, %d bytes", open, bytes)
	default:
		c.request(c.subject(), access.User(cmp.Or(c.text("user"), string(access.Unchecked))), c.clientRequest())
	}
}

// subject returns the first word after the command's name.
func (c command) subject() string { return c.CmdArgs[0].Key }

func (c command) words(name string) []string {
	arg, _ := c.Arg(name)
	return arg.Vals
}

func (c command) text(name string) string { return strings.Join(c.words(name), ",") }

func (c command) number(name string, otherwise int) int {
	c.MaybeScanArgs(c.t, name, &otherwise)
	return otherwise
}

func (c command) optionalNumber(name string) *int {
	if !c.HasArg(name) {
		return nil
	}
	return new(c.number(name, 0))
}

func (c command) duration(name string) (d time.Duration) {
	c.MaybeScanArgs(c.t, name, &d)
	return d
}

// instant returns the time that lies a given duration after the story's start.
func (c command) instant(name string) api.Instant {
	if !c.HasArg(name) {
		return 0
	}
	return api.Instant(startStamp.Add(c.duration(name)))
}

func (c command) check(err error) {
	if err != nil {
		c.Fatalf(c.t, "%v", err)
	}
}

func (c command) node(name string) wire.NodeID { return c.catalogs.Catalog().MemberByName(name).ID }

func (c command) shard() wire.Shard {
	name, number, isPartition := strings.Cut(c.subject(), "/")
	if !isPartition {
		return wire.ManagerShard
	}
	p, err := strconv.Atoi(number)
	c.check(err)
	return wire.ShardOf(c.catalogs.Catalog().Topic(name).ID, wire.Partition(p))
}

func (c command) start() {
	limits := machine.DefaultLimits()
	limits.PendingBytes = c.number("pending-bytes", limits.PendingBytes)
	limits.BatchBytes = c.number("batch-bytes", limits.BatchBytes)
	limits.WindowBytes = c.number("window-bytes", limits.WindowBytes)
	limits.PayloadBytes = c.number("payload-bytes", 0)
	var keys vault.Masters
	if c.HasArg("key") {
		var err error
		keys, err = vault.ParseMasters([]byte(strings.Repeat("0123456789abcdef", 4)))
		c.check(err)
	}
	limits.ReplyRoomBytes = c.number("reply-room", limits.ReplyRoomBytes)
	c.harness = newHarness(c.t, limits, wire.ClusterVersion(c.number("version", int(wire.LatestVersion))), keys)
}

func (c command) advance() {
	span, err := time.ParseDuration(c.subject())
	c.check(err)
	for passed := machine.TickInterval; passed <= span; passed += machine.TickInterval {
		c.tick()
		c.record(c.harness, fmt.Sprintf("+%s ", passed))
	}
}

// putTopic creates a topic with partitions=N, or changes the one that has the name. It takes:
//
//	groups=(..) [dlq=NAME] [order=..]   add groups
//	filter=.. expire-after=..           further settings of those groups
//	update-group=NAME [tagged]          give an existing group those settings, and the tags that were last proposed
//	drop-group=NAME
//	ttl=.. confirm=..                   set the topic's settings
//	leader=NODE                         have a node lead all partitions
//	transfer=STATE total=N [moved=N]    set transfer 1, of the group "g" to the topic to=NAME
//	deleted
func (c command) putTopic() {
	cat := c.catalogs.Catalog()
	topic := c.newTopic(c.subject(), c.number("partitions", 1))
	if old := cat.Topic(c.subject()); old != nil {
		*topic = *old
	}
	var err *api.Error
	topic.Settings, err = api.TopicSchema.Parse(c.settings("ttl", "confirm"))
	groupSettings, groupErr := api.GroupSchema.Parse(c.settings("dlq", "order", "filter", "expire-after"))
	if err := cmp.Or(err, groupErr); err != nil {
		c.check(err)
	}
	topic.Groups = slices.DeleteFunc(slices.Clone(topic.Groups), func(g catalog.Group) bool { return g.Name == c.text("drop-group") })
	for i, name := range c.words("groups") {
		id := cat.LastGroup + 1 + wire.GroupID(i)
		topic.Groups = append(topic.Groups, catalog.Group{ID: id, Name: name, Created: c.env.Wall, Settings: groupSettings})
	}
	if group := topic.Group(c.text("update-group")); group != nil {
		group.Settings = groupSettings
		if c.HasArg("tagged") {
			group.FilterTags = c.proposedTags
		}
	}
	if c.HasArg("transfer") {
		topic.Transfers = []api.Transfer{{
			ID: 1, Group: "g", To: c.text("to"), State: api.TransferState(c.text("transfer")),
			Total: uint64(c.number("total", 0)), Moved: uint64(c.number("moved", 0)),
		}}
	}
	topic.Deleted = c.HasArg("deleted")
	if c.HasArg("leader") {
		for p := range topic.Placement {
			c.elect(wire.ShardOf(topic.ID, wire.Partition(p)), c.node(c.text("leader")), 1)
		}
	}
	c.changeCatalog(catalog.Change{Put: topic})
	c.printf("catalog at revision %d", topic.Revision)
}

// settings returns those of the named arguments that are given.
func (c command) settings(names ...string) api.Settings {
	settings := api.Settings{}
	for _, name := range names {
		if c.HasArg(name) {
			settings[name] = api.SettingValue(c.text(name))
		}
	}
	return settings
}

func (c command) putUser() {
	if c.users == nil {
		c.users = access.Table{}
	}
	user := access.User(c.subject())
	c.users[user] = &access.Grants{
		User: user, Publish: c.words("publish"), Consume: c.words("consume"), Manage: c.words("manage"), Admin: c.HasArg("admin"),
	}
	c.frontend.Regrant(c.users)
}

// clientRequest returns the request that the command describes. The topic is "orders" and the group "g" unless
// they are given. A publish has its client's name as its body. A command with a dot in its name is an admin action.
func (c command) clientRequest() api.Request {
	topic := cmp.Or(c.text("topic"), "orders")
	group := cmp.Or(c.text("group"), "g")
	if verb := slices.Index(wire.Verbs[:], c.Cmd); verb > 0 {
		return &api.Settle{Topic: topic, Group: group, Verb: wire.Verb(verb), Receipts: c.receipts(topic, group), Reason: c.text("reason")}
	}
	if strings.Contains(c.Cmd, ".") {
		return c.adminRequest()
	}
	switch c.Cmd {
	case "publish":
		body := c.subject() + strings.Repeat("x", c.number("padding", 0))
		record := wire.Record{Key: c.text("key"), Body: []byte(body)}
		return &api.Publish{Topic: topic, Partition: c.optionalNumber("partition"), NeverExpires: c.HasArg("never-expires"), Record: record}
	case "bundle":
		return &api.Bundle{Topic: topic, Records: c.records()}
	case "batch":
		return c.batch(topic)
	case "fetch":
		return &api.Fetch{
			Topic: topic, Group: group, Max: c.optionalNumber("max"), Wait: api.Duration(c.duration("wait")),
			RequestID: c.text("id"), Cancel: c.HasArg("cancel"), Consumer: c.text("consumer"),
		}
	case "forward":
		output := api.Outgoing{Topic: c.text("to"), Body: api.TextBody(c.subject())}
		return &api.Forward{Topic: topic, Group: group, Receipt: c.receipts(topic, group)[0], Publish: []api.Outgoing{output}}
	case "read":
		return &api.Read{Topic: topic, Partition: c.number("partition", 0)}
	case "overview":
		return &api.GetOverview{}
	case "backup":
		return &api.BackupRequest{Shard: wire.ShardOf(1, 0), BackupOp: wire.BackupOp{Step: wire.BackupStep(c.number("step", 0))}}
	case "lookup":
		return &api.Lookup{Topic: c.text("topic"), Group: group, Fresh: c.HasArg("fresh")}
	case "define":
		return &api.Define{Topic: topic, Group: group, GroupSettings: c.settings("dlq")}
	case "cancel-transfer":
		return &api.CancelTransfer{Topic: topic, ID: 1}
	case "start-transfer":
		return &api.StartTransfer{Topic: topic, Group: group, To: c.text("to")}
	}
	c.Fatalf(c.t, "there is no command %s", c.Cmd)
	return nil
}

func (c command) adminRequest() *api.Admin {
	req := &api.Admin{
		Action: api.Action(c.Cmd), Topic: c.text("topic"), Group: c.text("group"), Node: c.text("node"), Cursor: c.text("cursor"),
		Settings: c.settings("ttl", "dlq", "start", "filter"), Max: c.optionalNumber("max"), Count: c.optionalNumber("count"),
		Lost: c.words("lost"), AcceptLoss: c.HasArg("accept-loss"), RequestID: c.text("id"), Partition: c.optionalNumber("partition"),
		Reason: c.text("reason"), DryRun: c.HasArg("dry-run"), Discard: c.HasArg("discard"), CountsOnly: c.HasArg("counts-only"),
		Since: c.instant("since"), Until: c.instant("until"),
	}
	if c.HasArg("key") {
		req.Key = new(c.text("key"))
	}
	if c.HasArg("to") {
		c.check(json.Unmarshal([]byte(strconv.Quote(c.text("to"))), &req.To))
	}
	return req
}

func (c command) batch(topic string) *api.Batch {
	batch := &api.Batch{Topic: topic, TopicID: wire.TopicID(c.number("topic-id", 0)), Close: c.HasArg("close")}
	batch.Sequence = wire.Sequence(c.number("sequence", 0))
	batch.Floor = wire.Sequence(c.number("floor", 0))
	for _, record := range c.records() {
		batch.Count++
		batch.Records = batch.Records.Append(wire.Encode(nil, &record))
	}
	return batch
}

func (c command) records() (records []wire.Record) {
	for _, body := range c.words("bodies") {
		records = append(records, wire.Record{Body: []byte(body)})
	}
	return records
}

// receipts turns each PARTITION:OFFSET in receipts=(..) into a receipt, of the group with the id of-group=N if that is given.
// Any other word stays as it is.
func (c command) receipts(topicName, groupName string) (receipts []api.Receipt) {
	cat := c.catalogs.Catalog()
	topic := cat.Topic(topicName)
	for _, word := range c.words("receipts") {
		fields := api.ReceiptFields{Cluster: cat.Cluster, Group: wire.GroupID(c.number("of-group", int(topic.Group(groupName).ID)))}
		var p wire.Partition
		if _, err := fmt.Sscanf(word, "%d:%d", &p, &fields.Offset); err != nil {
			receipts = append(receipts, api.Receipt(word))
			continue
		}
		fields.Shard = wire.ShardOf(topic.ID, p)
		receipts = append(receipts, fields.Receipt())
	}
	return receipts
}

var causes = map[string]wire.Cause{"topic-full": wire.TopicFull, "leases-full": wire.LeasesFull, "no-such-group": wire.NoSuchGroup}

// result returns a leader's answer. Its kind is the word after call=N.
func (c command) result() wire.Result {
	switch kind := c.CmdArgs[1].Key; kind {
	case "retry":
		return &wire.Retry{Leader: c.node(c.text("leader")), Term: wire.Term(c.number("term", 0))}
	case "failed":
		return &wire.Failed{Cause: causes[c.text("cause")]}
	case "published":
		return c.published()
	case "messages":
		return c.messages()
	case "surveyed":
		return c.surveyed()
	case "settled":
		settled := &wire.Settled{}
		for _, word := range c.words("verdicts") {
			settled.Verdicts = append(settled.Verdicts, map[string]wire.Verdict{"ok": wire.OK, "lost": wire.LeaseLost}[word])
		}
		return settled
	case "stats":
		group := wire.GroupStats{Ready: uint64(c.number("ready", 0)), Estimated: c.HasArg("estimated"), Idle: c.duration("idle")}
		return &wire.PartitionStats{Leader: 2, Outbox: uint64(c.number("outbox", 0)), Group: group}
	case "node-stats":
		return c.nodeStats()
	case "dead-letters":
		return c.deadLetters()
	case "consumers": // names=(..) [ago=DURATION] [more=N]. Without ago, their fetches are waiting.
		consumers := &wire.Consumers{More: c.number("more", 0)}
		for _, name := range c.words("names") {
			consumers.Seen = append(consumers.Seen, wire.SeenConsumer{Name: name, Waiting: !c.HasArg("ago"), Ago: c.duration("ago")})
		}
		return consumers
	case "done": // Of a purge, a seek, a step of a redrive, or a producer's close.
		return &wire.RedriveProgress{
			Count: uint64(c.number("count", 0)), Next: wire.Offset(c.number("next", 0)), Until: wire.Offset(c.number("until", 0)),
		}
	case "revision": // The node manager's answer: revision=N [topic-id=N].
		return &wire.AdminDone{Revision: wire.Revision(c.number("revision", 0)), Topic: wire.TopicID(c.number("topic-id", 0))}
	case "refusal":
		return &wire.AdminDone{Refusal: api.MustMarshal(api.Kind(c.text("refusal")).Errorf("the node manager's reason"))}
	default:
		c.Fatalf(c.t, "there is no answer %s", kind)
		return nil
	}
}

// nodeStats is of a node that leads led=N partitions of the first topic, or one. It takes messages=N, and ready=N [estimated] for the first group.
func (c command) nodeStats() *wire.NodeStats {
	return &wire.NodeStats{Topics: []wire.TopicTotals{{
		Topic: 1, Led: uint64(c.number("led", 1)), Messages: uint64(c.number("messages", 0)),
		Groups: []wire.GroupTotals{{Group: 1, Ready: uint64(c.number("ready", 0)), Estimated: c.HasArg("estimated")}},
	}}}
}

// deadLetters answers a look that ends at until=OFFSET. It has a dead letter of orders/g for each of reasons=(..), from
// first=OFFSET on, each stored as many seconds after the start as its offset. The reason "stranger" makes one of another group.
func (c command) deadLetters() *wire.Messages {
	result := &wire.Messages{Next: wire.Offset(c.number("until", 0))}
	for i, reason := range c.words("reasons") {
		origin := api.OriginOf("orders", "g")
		if reason == "stranger" {
			origin = api.OriginOf("orders", "other")
		}
		delivery := wire.Delivery{Offset: wire.Offset(c.number("first", 1) + i), Attempt: 2}
		dead := api.DeadLetter(wire.Record{Key: fmt.Sprint("k", delivery.Offset)}, origin, 0, delivery, reason)
		stamp := startStamp.Add(time.Duration(delivery.Offset) * time.Second)
		result.Messages = append(result.Messages, wire.StoredRecord{Delivery: delivery, Stamp: stamp, Record: c.frontend.keys.Vault().Append(nil, &dead)})
	}
	return result
}

// surveyed takes the partitions that are ready=(..) and empty=(..), and logged=N if the latest request has leased in partition N.
func (c command) surveyed() *wire.Surveyed {
	result := &wire.Surveyed{}
	for name, set := range map[string]*wire.PartitionSet{"ready": &result.Ready, "empty": &result.Empty} {
		for _, word := range c.words(name) {
			partition, _ := strconv.Atoi(word)
			set.Add(wire.Partition(partition))
		}
	}
	if c.HasArg("logged") {
		latest := c.requestIDs[len(c.requestIDs)-1]
		result.Logged = []wire.LoggedFetch{{Request: latest, Partition: wire.Partition(c.number("logged", 0))}}
	}
	return result
}

// published takes first=OFFSET, and the positions in the batch of one duplicate=N and of one message that found its topic full=N.
func (c command) published() *wire.Published {
	result := &wire.Published{First: wire.Offset(c.number("first", 0))}
	if c.HasArg("duplicate") {
		result.Exceptions = append(result.Exceptions, wire.Exception{Position: c.number("duplicate", 0)})
	}
	if c.HasArg("full") {
		result.Exceptions = append(result.Exceptions, wire.Exception{Position: c.number("full", 0), Cause: wire.TopicFull})
	}
	return result
}

// messages takes bodies=(..), or "published" for the records of the last batch that the front end has sent.
func (c command) messages() *wire.Messages {
	result := &wire.Messages{
		Ready: c.HasArg("ready"), Logged: c.HasArg("logged"), Full: causes[c.text("full")], Term: wire.Term(c.number("term", 0)),
		NeedsRoom: c.number("needs-room", 0),
	}
	var records []wire.RawRecord
	for _, record := range c.records() {
		records = append(records, wire.Encode(nil, &record))
	}
	if c.HasArg("published") {
		records = c.lastPublished
	}
	for i, record := range records {
		stored := wire.StoredRecord{Record: record}
		stored.Offset = wire.Offset(i)
		stored.Stamp = startStamp
		result.Messages = append(result.Messages, stored)
		result.Lease.ID = 1
	}
	if c.HasArg("spent") { // The lease's messages are gone.
		result.Lease.ID = 1
	}
	return result
}
