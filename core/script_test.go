package core_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/detq/detq/core"
	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/core/replica"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/testutil/clustertest"
	"github.com/detq/detq/internal/vault"
	"github.com/detq/detq/internal/wire"
)

// TestScripts plays the transcripts in testdata. The script is both the node manager, which changes one catalog
// for all nodes, and a front end, which makes calls. Every topic has one partition. Besides the commands of
// [clustertest.Run] and the calls in calls_test.go, there are these:
//
//	topic name=t on=(n1,n2,n3)  create a topic; other arguments are its settings
//	group name=g                create a group; other arguments are its settings
//	delete-group name=g
//	delete-topic                mark the topic as deleted, so that it closes
//	tombstone                   give the topic its tombstone
//	encrypt                     begin encryption, with a key that the script's front end lacks
//	nominate n2                 send the node manager's nomination
//	hand-over n1                make the node yield its leaderships
//	replicas                    show each node's replica
//	node-stats n1
//
// A command is about the first topic and its first group, unless it has topic=NAME or group=NAME.
// The trace "entry" shows the commands of each entry, when the first replica applies it.
func TestScripts(t *testing.T) {
	clustertest.Run(t, func() clustertest.Suite {
		return &suite{labels: map[wire.CallID]string{}, lastCalls: map[string]*peer.Call{}, traced: map[wire.Shard]wire.Index{}}
	})
}

type suite struct {
	cluster *clustertest.Cluster
	catalog *catalog.Catalog
	traced  map[wire.Shard]wire.Index // The last entry that any replica has applied.

	labels      map[wire.CallID]string // What the answer to each call is shown as.
	lastCalls   map[string]*peer.Call  // By the command that made them.
	frozenSince wire.Stamp             // From the answer to a backup's freeze.
}

// A node is a broker with the host of its replicas.
type node struct {
	*replica.Host
	broker  *core.Broker
	cluster *clustertest.Cluster
}

func nodeOf(n *clustertest.Node) *node { return n.Role.(*node) }

func (s *suite) Start(c *clustertest.Cluster, n *clustertest.Node) clustertest.Role {
	if s.cluster == nil {
		s.cluster = c
		s.catalog = catalog.New(catalog.Membership{Members: c.Members})
	}
	n.Env.Applied = s.traceEntry
	host := replica.New(replica.Config{Env: n.Env, Limits: c.Limits, Store: n.Store, Heartbeats: n.Heartbeats})
	broker := core.New(core.Config{Env: n.Env, Limits: c.Limits, Store: n.Store, Heartbeats: n.Heartbeats, Host: host}, s.catalog)
	return &node{Host: host, broker: broker, cluster: c}
}

func (n *node) Step(from wire.NodeID, packet peer.Packet) {
	switch p := packet.(type) {
	case *peer.Call:
		if admin, forManager := p.Op.(*wire.Admin); forManager {
			n.cluster.Printf("%s asks the node manager: %s", clustertest.Name(from), describeAdmin(admin))
			return
		}
		n.broker.Step(from, p)
	case *peer.Answer:
		n.broker.Answered(p)
	case *peer.PartitionClosed:
		n.cluster.Printf("%s reports that partition %s is closed; done=%t", clustertest.Name(from), p.Shard, p.Done)
	default:
		n.Host.Step(from, packet)
	}
}

func (n *node) Tick() {
	n.Host.Tick()
	n.broker.Tick()
}

func (n *node) Flush() bool {
	proposed := n.broker.Flush()
	handled := n.Host.Flush()
	return proposed || handled
}

func (s *suite) Commands() map[string]func(clustertest.Command) {
	commands := map[string]func(clustertest.Command){
		"topic":        s.createTopic,
		"group":        s.createGroup,
		"delete-group": s.deleteGroup,
		"delete-topic": s.deleteTopic,
		"tombstone":    s.deleteTopic,
		"encrypt":      s.encrypt,
		"nominate":     s.nominate,
		"hand-over":    func(c clustertest.Command) { nodeOf(c.Node()).Yield(true) },
		"replicas":     s.showReplicas,
		"node-stats":   showNodeStats,
		"repeat":       s.repeat,
	}
	for verb, makeOp := range s.ops() {
		commands[verb] = func(c clustertest.Command) { s.call(c, makeOp(c)) }
	}
	return commands
}

// topic returns the topic in an argument, or else the first.
func (s *suite) topic(c clustertest.Command, arg string) *catalog.Topic {
	topic := s.catalog.TopicByID(1)
	if c.Has(arg) {
		topic = s.catalog.NameOwner(c.Text(arg))
	}
	if topic == nil {
		c.Fatalf("there is no such topic")
	}
	return topic
}

func (s *suite) shard(c clustertest.Command) wire.Shard {
	return wire.ShardOf(s.topic(c, "topic").ID, 0)
}

// group returns the id of the command's group. For one that does not exist, it is the id that the next group will get.
func (s *suite) group(c clustertest.Command) wire.GroupID {
	for _, group := range s.topic(c, "topic").Groups {
		if !c.Has("group") || group.Name == c.Text("group") {
			return group.ID
		}
	}
	return s.catalog.LastGroup + 1
}

// change applies a change to the catalog, and tells the brokers.
func (s *suite) change(change catalog.Change) {
	change.Revision = s.catalog.Revision + 1
	changed := s.catalog.Apply(change)
	for _, n := range s.cluster.Running() {
		nodeOf(n).broker.Reconcile(s.catalog, changed, nil)
		nodeOf(n).broker.DropDeleted()
	}
}

func (s *suite) put(topic catalog.Topic) {
	topic.Revision = s.catalog.Revision + 1
	s.change(catalog.Change{Put: &topic})
}

// parseSettings takes the command's arguments that a schema names.
func parseSettings[T any](c clustertest.Command, schema api.Schema[T]) T {
	given := api.Settings{}
	for _, setting := range schema {
		if c.Has(setting.Name) {
			given[setting.Name] = api.SettingValue(c.Text(setting.Name))
		}
	}
	settings, err := schema.Parse(given)
	if err != nil {
		c.Fatalf("%v", err)
	}
	return settings
}

func (s *suite) createTopic(c clustertest.Command) {
	s.put(catalog.Topic{
		ID:        s.catalog.LastTopic + 1,
		Name:      c.Text("name"),
		Settings:  parseSettings(c, api.TopicSchema),
		Placement: []catalog.Assignment{{Replicas: c.Replicas("on")}},
	})
}

func (s *suite) createGroup(c clustertest.Command) {
	topic := *s.topic(c, "topic")
	group := catalog.Group{ID: s.catalog.LastGroup + 1, Name: c.Text("name"), Settings: parseSettings(c, api.GroupSchema)}
	topic.Groups = append(slices.Clone(topic.Groups), group)
	s.put(topic)
}

func (s *suite) deleteGroup(c clustertest.Command) {
	topic := *s.topic(c, "topic")
	topic.Groups = slices.DeleteFunc(slices.Clone(topic.Groups), func(g catalog.Group) bool { return g.Name == c.Text("name") })
	s.put(topic)
}

func (s *suite) deleteTopic(c clustertest.Command) {
	topic := *s.topic(c, "topic")
	topic.Deleted = true
	topic.Closing = c.Verb() != "tombstone"
	s.put(topic)
}

func (s *suite) encrypt(clustertest.Command) {
	s.change(catalog.Change{TopologyChange: catalog.TopologyChange{Keyring: &vault.Keyring{Master: "key", DataKeys: 1}}})
}

func (s *suite) nominate(c clustertest.Command) {
	c.Send(clustertest.Client, c.Node().ID, &peer.Nominate{Shard: s.shard(c)})
}

func (s *suite) showReplicas(c clustertest.Command) {
	for _, n := range c.Running() {
		if stats := nodeOf(n).broker.Stats(s.shard(c), s.group(c)); stats != nil {
			c.Printf("%s: %s", n, describeStats(stats))
		} else {
			c.Printf("%s: no replica", n)
		}
	}
}

func showNodeStats(c clustertest.Command) {
	node := c.Node()
	nodeOf(node).broker.ReportStats(node.Env.Self, 1)
	answer := node.Env.Mail[len(node.Env.Mail)-1].Packet.(*peer.Answer)
	node.Env.Mail = node.Env.Mail[:len(node.Env.Mail)-1]
	for _, t := range answer.Result.(*wire.NodeStats).Topics {
		c.Printf("topic %d: led=%d under-replicated=%d messages=%d published=%d", t.Topic, t.Led, t.UnderReplicated, t.Messages, t.Published)
		for _, g := range t.Groups {
			c.Printf("group %d: ready=%d leased=%d delivered=%d acked=%d oldest=%s",
				g.Group, g.Ready, g.Leased, g.Delivered, g.Acked, g.OldestAge)
		}
	}
}

func (s *suite) traceEntry(applied machine.Applied) {
	if len(applied.Data) == 0 || applied.Index <= s.traced[applied.Shard] {
		return
	}
	s.traced[applied.Shard] = applied.Index
	var entry queue.Entry
	if err := wire.Decode(applied.Data, &entry); err != nil {
		panic(fmt.Sprintf("entry %d cannot be decoded: %v", applied.Index, err))
	}
	var commands []string
	for _, cmd := range entry.Commands {
		commands = append(commands, describeCommand(cmd))
	}
	if len(commands) == 0 {
		commands = []string{"only a stamp"}
	}
	topic := s.catalog.TopicByID(applied.Shard.Topic())
	s.cluster.Tracef("entry", "entry of %s: %s", topic.Name, strings.Join(commands, ", "))
}
