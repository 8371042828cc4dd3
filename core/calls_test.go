package core_test

import (
	"fmt"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/testutil/clustertest"
	"github.com/detq/detq/internal/wire"
)

// ops returns what makes each call of a transcript. A call names the node that it goes to:
//
//	publish n1 seq=1 bodies=(a,b)  a batch of the one producer; also takes id, delay, ttl and "encrypted"
//	fetch n1                       also takes max, term and "certain"
//	ack n1 offset=1 lease=1        and likewise nack and reject
//	forward n1 offset=1 lease=1 to=TOPIC body=x
//	read n1                        also takes from and max
//	seek n1 to=1                   or with ago=1s, to a time
//	redrive n1 to=TOPIC            send the dead letters of that topic's first group back
//	stat n1
//	backup n1 step=freeze          or state, thaw, messages, unpin; a state's part takes at
//	repeat n1 call=fetch           send the last call of that kind again, as a late copy
//
// Each is a new request, unless it has request=N as an earlier one had. With "ahead", the caller knows the next revision of the topic.
// With former=N, the request had that number at cluster version 1.
func (s *suite) ops() map[string]func(clustertest.Command) wire.Op {
	return map[string]func(clustertest.Command) wire.Op{
		"publish": publishOp,
		"fetch":   s.fetchOp,
		"ack":     s.settleOp,
		"nack":    s.settleOp,
		"reject":  s.settleOp,
		"forward": s.forwardOp,
		"read":    readOp,
		"seek":    s.seekOp,
		"redrive": s.redriveOp,
		"stat":    func(c clustertest.Command) wire.Op { return &wire.StatPartition{Group: s.group(c)} },
		"backup":  s.backupOp,
	}
}

func (s *suite) call(c clustertest.Command, op wire.Op) {
	call := &peer.Call{ID: s.nextCall(), Shard: s.shard(c), TopicRevision: s.topic(c, "topic").Revision, Op: op}
	if c.Has("ahead") {
		call.TopicRevision = s.catalog.Revision + 1
	}
	if c.Has("former") {
		call.Former = numberedRequest(c.Int("former", 0))
	}
	label := c.Verb()
	for _, arg := range []string{"seq", "request", "step"} {
		if c.Has(arg) {
			label += fmt.Sprintf(" %s=%s", arg, c.Text(arg))
		}
	}
	s.labels[call.ID] = label
	s.lastCalls[c.Verb()] = call
	c.Send(clustertest.Client, c.Node().ID, call)
}

func (s *suite) repeat(c clustertest.Command) {
	call := s.lastCalls[c.Text("call")]
	if call == nil {
		c.Fatalf("there has been no call %q", c.Text("call"))
	}
	c.Send(clustertest.Client, c.Node().ID, call)
}

func (s *suite) ToClient(from wire.NodeID, packet peer.Packet) {
	switch p := packet.(type) {
	case *peer.Wake:
		s.cluster.Printf("%s wakes the front end for group %d", clustertest.Name(from), p.Group)
	case *peer.Answer:
		if step, ok := p.Result.(*wire.BackupResult); ok && step.Since != 0 {
			s.frozenSince = step.Since
		}
		s.cluster.Printf("%s answers %s: %s", clustertest.Name(from), s.labels[p.ID], describeResult(p.Result))
	default:
		s.cluster.Printf("%s sends a %T, which no front end expects", clustertest.Name(from), packet)
	}
}

func (s *suite) nextCall() wire.CallID { return wire.CallID(len(s.labels) + 1) }

func (s *suite) request(c clustertest.Command) wire.RequestID {
	if c.Has("request") {
		return numberedRequest(c.Int("request", 0))
	}
	return wire.RequestID{Origin: 1002, Serial: uint64(s.nextCall())}
}

func numberedRequest(n int) wire.RequestID { return wire.RequestID{Origin: 1001, Serial: uint64(n)} }

func publishOp(c clustertest.Command) wire.Op {
	op := &wire.Publish{Producer: 1, Sequence: wire.Sequence(c.Int("seq", 1)), Floor: 1}
	for _, body := range c.Words("bodies") {
		record := wire.Record{
			ID:        c.Text("id"),
			Delay:     c.Duration("delay"),
			TTL:       c.Duration("ttl"),
			Encrypted: c.Has("encrypted"),
			Body:      []byte(body),
		}
		op.Records = op.Records.Append(wire.Encode(nil, &record))
		op.Count++
	}
	return op
}

func (s *suite) fetchOp(c clustertest.Command) wire.Op {
	_, term := c.Node().Heartbeats.Leader(s.shard(c))
	return &wire.Fetch{
		Request: s.request(c),
		Group:   s.group(c),
		Max:     c.Int("max", 10),
		Term:    wire.Term(c.Int("term", int(term))),
		Certain: c.Has("certain"),
	}
}

func leaseOf(c clustertest.Command) wire.LeaseRef {
	return wire.LeaseRef{Offset: wire.Offset(c.Int("offset", 0)), Lease: wire.LeaseID(c.Int("lease", 0))}
}

func (s *suite) settleOp(c clustertest.Command) wire.Op {
	verb := wire.Verb(slices.Index(wire.Verbs[:], c.Verb()))
	return &wire.Settle{Request: s.request(c), Group: s.group(c), Verb: verb, For: wire.GroupDefault, Leases: []wire.LeaseRef{leaseOf(c)}}
}

func (s *suite) forwardOp(c clustertest.Command) wire.Op {
	to := s.catalog.LastTopic + 1 // Without a name, it is the topic that will be created next.
	if c.Has("to") {
		to = s.topic(c, "to").ID
	}
	entry := wire.OutboxEntry{
		To:     wire.ShardOf(to, 0),
		Record: wire.Encode(nil, &wire.Record{Body: []byte(c.Text("body"))}),
	}
	return &wire.Forward{Request: s.request(c), Group: s.group(c), Lease: leaseOf(c), Entries: []wire.OutboxEntry{entry}}
}

func readOp(c clustertest.Command) wire.Op {
	return &wire.Read{From: wire.Offset(c.Int("from", 1)), Max: c.Int("max", 10)}
}

func (s *suite) seekOp(c clustertest.Command) wire.Op {
	op := &wire.Seek{Once: wire.Once{Request: s.request(c)}, Group: s.group(c), To: wire.Offset(c.Int("to", 1))}
	if ago := c.Duration("ago"); ago != 0 {
		op.Since = c.Node().Env.Wall.Add(-ago)
	}
	return op
}

func (s *suite) redriveOp(c clustertest.Command) wire.Op {
	source := s.topic(c, "to")
	return &wire.Redrive{
		Once:       wire.Once{Request: s.request(c)},
		Group:      s.group(c),
		From:       1,
		Max:        c.Int("max", 10),
		Origin:     api.OriginOf(source.Name, source.Groups[0].Name),
		Topic:      source.ID,
		Partitions: 1,
		Only:       source.Groups[0].ID,
	}
}

var backupSteps = map[string]wire.BackupStep{
	"freeze":   wire.Freeze,
	"state":    wire.CopyState,
	"thaw":     wire.Thaw,
	"messages": wire.CopyMessages,
	"unpin":    wire.Unpin,
}

func (s *suite) backupOp(c clustertest.Command) wire.Op {
	step, known := backupSteps[c.Text("step")]
	if !known {
		c.Fatalf("there is no step %q", c.Text("step"))
	}
	return &wire.BackupOp{Request: s.request(c), Backup: 1, Step: step, Since: s.frozenSince, At: c.Int("at", 0), From: 1, Until: 100}
}
