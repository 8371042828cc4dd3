package replica_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/detq/detq/core/replica"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/testutil/clustertest"
	"github.com/detq/detq/internal/wire"
)

// TestScripts plays the transcripts in testdata. Each has one shard, whose state machine keeps a list of words and
// stores each as a message. Besides the commands of [clustertest.Run], there are these:
//
//	create voters=(n1,n2,n3)  create the shard; with "manager" it is the node manager's
//	propose n1 words=(a,b)    propose an entry for each word; the word "trim" drops the messages before it
//	barrier n1                set a read barrier
//	nominate n2               send the node manager's nomination
//	yield n1                  make the node hand over, or with "off" stop that
//	handed-over n1            show whether the node has nothing left to hand over
//	move to=(n1,n2,n4)        order a move, or with "forced" an unclean recovery; on=(n1) tells only those nodes
//	finish-move               record the move as done, which deletes the old replicas
//	status                    show each replica; with "config" also its voters and learners
//	progress n1               show what a leader knows of its followers
//	read n1                   read all messages from the node's store
//	log-end n1                ask where the log ends; with "repair-first" only once the replica has repaired what it can
//	forge n2 type=T ...       send the node a Raft message that no correct peer would
//	refuse-snapshots n1       make the state machine fail to decode snapshots
//
// The trace "apply" shows the words that are applied, and "config" the changes of configuration.
func TestScripts(t *testing.T) {
	clustertest.Run(t, func() clustertest.Suite {
		return &suite{shard: wire.ShardOf(1, 0), catalogs: map[wire.NodeID]catalog.Assignment{}}
	})
}

type suite struct {
	cluster  *clustertest.Cluster
	shard    wire.Shard
	latest   catalog.Assignment                 // As the node manager has it.
	catalogs map[wire.NodeID]catalog.Assignment // As each node has it.
	epoch    wire.Revision                      // Of the last move.
}

func (s *suite) Start(c *clustertest.Cluster, n *clustertest.Node) clustertest.Role {
	s.cluster = c
	host := replica.New(replica.Config{Env: n.Env, Limits: c.Limits, Store: n.Store, Heartbeats: n.Heartbeats})
	m := &member{Host: host, suite: s, node: n}
	n.Env.Applied = m.traceConfiguration
	m.follow()
	return m
}

func (s *suite) ToClient(from wire.NodeID, packet peer.Packet) {
	end := packet.(*peer.LogEnd)
	s.cluster.Printf("%s's log ends at index %d, in term %d", clustertest.Name(from), end.Index, end.Term)
}

func (s *suite) Commands() map[string]func(clustertest.Command) {
	return map[string]func(clustertest.Command){
		"create":           s.create,
		"propose":          propose,
		"barrier":          barrier,
		"nominate":         s.nominate,
		"yield":            func(c clustertest.Command) { memberOn(c.Node()).Yield(!c.Has("off")) },
		"handed-over":      func(c clustertest.Command) { c.Printf("%t", memberOn(c.Node()).HandedOver()) },
		"move":             s.move,
		"finish-move":      s.finishMove,
		"status":           status,
		"progress":         progress,
		"read":             s.read,
		"log-end":          s.logEnd,
		"forge":            s.forge,
		"refuse-snapshots": func(c clustertest.Command) { memberOn(c.Node()).refusesSnapshots = true },
	}
}

// A member is one node's host, and the state machine of its replica.
type member struct {
	*replica.Host
	suite   *suite
	node    *clustertest.Node
	replica *replica.Replica // Nil if the node has none.

	words            []string // The word at index i is the message at offset i+1.
	configuration    string   // As of the last entry applied.
	refusesSnapshots bool
}

func memberOn(n *clustertest.Node) *member { return n.Role.(*member) }

// follow opens, updates or deletes the replica, as a broker does when the catalog changes.
func (m *member) follow() {
	shard := m.suite.shard
	assignment := m.suite.catalogs[m.node.ID]
	deleted := m.DropIfUnassigned(shard, assignment)
	if deleted {
		m.suite.cluster.Printf("%s deletes its replica", m.node)
		m.replica = nil
		m.words = nil
	}
	if assignment.On(m.node.ID) == 0 {
		return
	}
	if m.replica == nil {
		var err error
		m.replica, err = m.Open(shard, assignment, m)
		if err != nil {
			m.node.Env.Fail(err)
			return
		}
		m.configuration = describeConfiguration(m.States()[0].Configuration)
	}
	m.replica.Follow(assignment)
}

func (m *member) Step(from wire.NodeID, packet peer.Packet) {
	if done, ok := packet.(*peer.MoveDone); ok {
		m.suite.cluster.Printf("%s reports that the move of epoch %d is done", clustertest.Name(from), done.Epoch)
		return
	}
	m.Host.Step(from, packet)
}

func (m *member) Apply(data []byte) error {
	word := string(data)
	if word == "undecodable" {
		return errors.New("no such word")
	}
	m.suite.cluster.Tracef("apply", "%s applies %s", m.node, word)
	m.words = append(m.words, word)
	offset := wire.Offset(len(m.words))
	m.node.Store.Append(m.suite.shard, 0, wire.Batch{First: offset, Count: 1, Records: wire.Records{}.Append(data)})
	if word == "trim" {
		m.node.Store.Trim(m.suite.shard, offset)
	}
	return nil
}

func (m *member) Snapshot() func() [][]byte {
	state := []byte(strings.Join(m.words, " "))
	return func() [][]byte { return [][]byte{state} }
}

func (m *member) Gaps() wire.Gaps { return nil }

func (m *member) Size() int { return len(strings.Join(m.words, " ")) }

func (m *member) Decode(state [][]byte) (func(), error) {
	if m.refusesSnapshots {
		return nil, errors.New("no such state")
	}
	return func() { m.words = strings.Fields(string(state[0])) }, nil
}

func (m *member) Recover(epoch wire.Revision) {
	m.suite.cluster.Printf("%s goes on alone at epoch %d, with %v", m.node, epoch, m.words)
}

func (m *member) Serve(serving bool) {
	if serving {
		m.suite.cluster.Printf("%s serves in term %d", m.node, m.replica.Term())
	} else {
		m.suite.cluster.Printf("%s stops serving", m.node)
	}
}

// traceConfiguration shows a change of configuration, when the leader applies it.
func (m *member) traceConfiguration(applied machine.Applied) {
	configuration := describeConfiguration(applied.Configuration)
	leads := m.replica.Redirect().Leader == m.node.ID
	if leads && configuration != m.configuration {
		m.suite.cluster.Tracef("config", "%s applies entry %d: %s", m.node, applied.Index, configuration)
	}
	m.configuration = configuration
}

func describeConfiguration(c peer.Configuration) string {
	text := "voters=" + names(c.Voters)
	if len(c.Learners) > 0 {
		text += " learners=" + names(c.Learners)
	}
	if c.MoveDone {
		text += fmt.Sprintf(" move %d done", c.Epoch)
	}
	return text
}

func names(replicas []wire.ReplicaID) string {
	var nodes []string
	for _, id := range replicas {
		nodes = append(nodes, clustertest.Name(id.Node()))
	}
	return "(" + strings.Join(nodes, ",") + ")"
}

// assign changes the assignment in the catalogs of the nodes in the argument "on", or else of all.
func (s *suite) assign(c clustertest.Command, assignment catalog.Assignment) {
	s.latest = assignment
	told := c.NodeIDs("on")
	for _, n := range c.Nodes {
		if len(told) > 0 && !slices.Contains(told, n.ID) {
			continue
		}
		s.catalogs[n.ID] = assignment
		if n.Role != nil {
			memberOn(n).follow()
		}
	}
}

func (s *suite) create(c clustertest.Command) {
	if c.Has("manager") {
		s.shard = wire.ManagerShard
	}
	s.assign(c, catalog.Assignment{Replicas: c.Replicas("voters")})
}

func (s *suite) move(c clustertest.Command) {
	s.epoch++
	assignment := s.latest.Toward(c.Replicas("to"), s.epoch)
	assignment.Move.Forced = c.Has("forced")
	s.assign(c, assignment)
}

func (s *suite) finishMove(c clustertest.Command) {
	s.assign(c, catalog.Assignment{Replicas: s.latest.Target(), Moved: true})
}

func propose(c clustertest.Command) {
	for _, word := range c.Words("words") {
		accepted := memberOn(c.Node()).replica.Propose([]byte(word))
		if !accepted {
			c.Printf("%s is dropped", word)
		}
	}
}

func barrier(c clustertest.Command) {
	m := memberOn(c.Node())
	m.replica.Barrier(func() { c.Printf("%s passes the barrier with %v", m.node, m.words) })
}

func (s *suite) nominate(c clustertest.Command) {
	c.Send(clustertest.Client, c.Node().ID, &peer.Nominate{Shard: s.shard})
}

func (s *suite) logEnd(c clustertest.Command) {
	c.Send(clustertest.Client, c.Node().ID, &peer.LogEndQuery{Shard: s.shard, RepairFirst: c.Has("repair-first")})
}

func status(c clustertest.Command) {
	for _, n := range c.Running() {
		m := memberOn(n)
		for _, r := range m.States() {
			line := fmt.Sprintf("%s %s term=%d leader=%s last=%d commit=%d applied=%d %v",
				n, r.Role, r.Term, clustertest.Name(r.Leader), r.Last, r.Commit, r.Applied, m.words)
			if c.Has("config") {
				line += " " + describeConfiguration(r.Configuration)
			}
			if _, behind := m.Counts(); behind > 0 {
				line += " (behind)"
			}
			c.Printf("%s", line)
		}
	}
}

func progress(c clustertest.Command) {
	r := memberOn(c.Node()).replica
	c.Printf("synced-by-all=%d lag=%d in-sync=%v", r.SyncedByAll(), r.Lag(), r.InSync())
	for _, learner := range r.LearnerProgress() {
		c.Printf("%s has the messages before %d", clustertest.Name(learner.Node), learner.Next)
	}
}

func (s *suite) read(c clustertest.Command) {
	n := c.Node()
	var words []string
	var readFrom func(wire.Offset)
	readFrom = func(from wire.Offset) {
		n.Store.Read(s.shard, store.Query{From: from, Count: 1}, func(batches []wire.Batch, err error) {
			switch {
			case err != nil:
				c.Printf("%s reads %v, and finds damage; unrepairable=%t", n, words, memberOn(n).replica.Unrepairable())
			case len(batches) == 0:
				c.Printf("%s reads %v", n, words)
			default:
				word, _, _ := batches[0].Records.Cut()
				words = append(words, string(word))
				readFrom(batches[0].Next())
			}
		})
	}
	readFrom(1)
}

// forge sends a message from n1, or from the node in the argument "via". Its fields are
// those that a peer with the receiver's own log would send, unless arguments replace them.
func (s *suite) forge(c clustertest.Command) {
	sender := wire.NodeID(1)
	if via := c.NodeIDs("via"); len(via) > 0 {
		sender = via[0]
	}
	receiver := c.Node()
	state := memberOn(receiver).States()[0]
	kind, known := pb.MessageType_value[c.Text("type")]
	if !known {
		c.Fatalf("Raft has no message of type %q", c.Text("type"))
	}
	m := &pb.Message{
		Type:    pb.MessageType(kind).Enum(),
		From:    new(uint64(c.Int("from", int(sender)))),
		To:      new(uint64(c.Int("to", int(state.ID)))),
		Term:    new(uint64(c.Int("term", int(state.Term)))),
		Index:   new(uint64(state.Last)),
		LogTerm: new(uint64(state.Term)),
		Commit:  new(uint64(c.Int("commit", 0))),
	}
	if c.Has("entry") {
		m.Entries = []*pb.Entry{{Index: new(uint64(c.Int("entry", 0))), Term: new(uint64(state.Term)), Data: []byte("forged")}}
	}
	c.Send(sender, receiver.ID, &peer.Raft{Shard: s.shard, Msg: m})
}
