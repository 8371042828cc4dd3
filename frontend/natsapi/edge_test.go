package natsapi

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/detq/detq/frontend/edge"
	"github.com/detq/detq/frontend/edge/edgetest"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

const (
	maxPayload = 1000
	roomBytes  = 100_000
)

// A rig is an edge on a fake host. It is also the edge's connection, and its node.
type rig struct {
	*Edge
	host      *edgetest.Host
	published []string
	submitted []string // The topic of each request.
	slowed    []string // The calls of SetSlowed.
}

func newRig(seed uint64) *rig {
	r := &rig{host: edgetest.NewHost(seed)}
	room := NewRoom(edge.NoLock{}, machine.Limits{PendingBytes: roomBytes, HoldingBytes: roomBytes})
	r.Edge = New(Config{ID: 1, Host: r.host, Conn: r, Prefix: "detq", Room: room})
	r.host.Node = r.answerLater
	return r
}

func (r *rig) Publish(subject string, header []wire.Header, data []byte) error {
	if len(data) > maxPayload {
		return &PayloadError{MaxBytes: maxPayload}
	}
	var shown []string
	for _, h := range header {
		shown = append(shown, "{"+h.Name+" "+h.Value+"}")
	}
	r.published = append(r.published, fmt.Sprintf("%s %v %s", subject, shown, data))
	return nil
}

func (*rig) HasSubscriber(subject string) bool { return subject != "gone" }

func (r *rig) SetSlowed(subject string, slowed bool) {
	r.slowed = append(r.slowed, fmt.Sprint(subject, " ", slowed))
}

// answerLater replies after a random delay, so that replies overtake each other.
func (r *rig) answerLater(request machine.Request) {
	topic := request.Request.TopicName()
	r.submitted = append(r.submitted, topic)
	var response api.Response = &api.Published{Topic: topic, Offset: wire.Offset(len(r.submitted))}
	switch topic {
	case "missing":
		response = api.TopicNotFound.Errorf("no topic")
	case "large":
		response = &api.Messages{Messages: []api.Message{{Record: wire.Record{Body: make([]byte, maxPayload)}}}}
	case "empty":
		response = &api.Messages{Messages: []api.Message{}}
	}
	delay := time.Duration(r.host.RNG.Int64N(int64(time.Second)))
	r.host.After(delay, func() { r.Reply(machine.Reply{Caller: request.Caller, Response: response}) })
}

// exchanges has messages, each with a part of its reply, or "" if it gets none.
var exchanges = []struct {
	message Message
	want    string
}{
	{Message{Subject: "detq.pub.orders", Reply: "r"}, `r [] {"stream":"orders","seq":1,"partition":0,"duplicate":false}`},
	{Message{Subject: "detq.pub.orders"}, ""},
	{Message{Subject: "detq.pub.missing"}, ""},
	{Message{Subject: "detq.pub.missing", Reply: "r"}, `"name":"topic_not_found"`},
	{
		Message{Subject: "detq.pub.missing", Reply: "r", Header: map[string][]string{api.ExpectedStreamHeader: {"missing"}}},
		`{Detq-Error topic_not_found}] {"error":{"code":404,"err_code":10059,"description":"no topic"}}`,
	},
	{
		Message{Subject: "detq.pub.orders", Reply: "r", Header: map[string][]string{"Detq-C": {""}, "Detq-A": {""}, "Detq-B": {""}}},
		`the header "Detq-A" is not known`,
	},
	{Message{Subject: "detq.pub.orders", Reply: "r", HeaderBytes: 9}, "headers cannot be read"},
	{Message{Subject: "detq.pub.orders", Reply: "detq.admin.topic.delete"}, ""},
	{Message{Subject: "detq.fetch.g.empty", Reply: "r"}, `r [] {"messages":[]}`},
	{Message{Subject: "detq.fetch.g.empty", Reply: "r", Data: wire.Encode(nil, &api.Fetch{})}, "r [] \x01"},
	{Message{Subject: "detq.fetch.g.large", Reply: "r"}, "larger than the 1000 bytes that NATS can carry; raise"},
}

func TestEachMessageGetsItsReply(t *testing.T) {
	for _, c := range exchanges {
		r := newRig(1)
		r.Receive(c.message)
		r.host.Advance(time.Second)
		got := strings.Join(r.published, "\n")
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v: got %q, want %q", c.message, got, c.want)
		}
	}
}

func TestOneSeedAlwaysGivesTheSameBytes(t *testing.T) {
	run := func(seed uint64) []string {
		r := newRig(seed)
		for range 500 {
			r.Receive(exchanges[r.host.RNG.IntN(len(exchanges))].message)
			r.host.Advance(time.Second / 4)
		}
		r.host.Advance(time.Second)
		r.Close()
		if len(r.published) < 100 || len(r.host.Lines) < 5 {
			t.Fatalf("the run has only %d replies and %d log lines", len(r.published), len(r.host.Lines))
		}
		return slices.Concat(r.submitted, r.published, r.host.Lines)
	}
	first := run(1)
	if !slices.Equal(first, run(1)) {
		t.Error("two runs of one seed differ")
	}
	if slices.Equal(first, run(2)) {
		t.Error("two seeds give the same run, so the comparison shows nothing")
	}
}

func TestAnUnsafeReplySubjectDropsItsRequest(t *testing.T) {
	r := newRig(1)
	unsafe := []string{"detq.pub.x", "_DETQ.x", "$SYS.x", strings.Repeat("r", maxReplySubjectBytes+1)}
	for _, subject := range unsafe {
		r.Receive(Message{Subject: "detq.pub.unsafe", Reply: subject})
	}
	r.Receive(Message{Subject: "detq.pub.safe", Reply: "detqx.r"})
	if !slices.Equal(r.submitted, []string{"safe"}) || r.Dropped() != uint64(len(unsafe)) {
		t.Errorf("submitted %q, and dropped %d", r.submitted, r.Dropped())
	}
}

func TestAProbeAsksForTheReplySubjectsSubscriber(t *testing.T) {
	r := newRig(1)
	for subject, want := range map[string]bool{"inbox": true, "gone": false, "": false} {
		if r.Waiting(callerOf(1, &Message{Subject: "detq.fetch.g.t", Reply: subject})) != want {
			t.Errorf("with the reply subject %q: want %t", subject, want)
		}
	}
}

func TestInitReachesTheNodeOnlyIfThePrefixIsCertainlyFree(t *testing.T) {
	for _, c := range []struct {
		found *api.ClusterInfo
		err   error
		want  string // Empty if the node is to answer.
	}{
		{nil, nil, ""},
		{&api.ClusterInfo{ID: "other"}, nil, `"existed":true`},
		{nil, errors.New("silence"), `"name":"unavailable"`},
	} {
		r := newRig(1)
		r.ReceiveInit(Message{Subject: OnlyInit.Subject("detq"), Reply: "r"}, func() (*api.ClusterInfo, error) { return c.found, c.err })
		reachedNode := len(r.submitted) > 0
		if reachedNode != (c.want == "") || !strings.Contains(strings.Join(r.published, ""), c.want) {
			t.Errorf("%+v: submitted %q, and published %q", c, r.submitted, r.published)
		}
	}
}

func TestANodeOnASharedServerTakesOnlyWhatItCanServe(t *testing.T) {
	for want, node := range map[string]Standing{
		"detq.>":                  {HasCatalog: true, Active: true, Serves: true},
		"detq.admin.cluster.>":    {HasCatalog: true, Active: true},
		"":                        {HasCatalog: true},
		"detq.admin.cluster.init": {},
	} {
		if got := SharedSubscription(node).Subject("detq"); got != want {
			t.Errorf("%+v: got %q, want %q", node, got, want)
		}
	}
}

// discard is a connection that allocates nothing.
type discard struct{ Conn }

func (discard) Publish(string, []wire.Header, []byte) error { return nil }

func TestAPublishAllocatesOnlyItsRequest(t *testing.T) {
	host := edgetest.NewHost(1)
	e := New(Config{Host: host, Conn: discard{}, Prefix: "detq"})
	confirmed := &api.Published{Topic: "orders"}
	host.Node = func(request machine.Request) { e.Reply(machine.Reply{Caller: request.Caller, Response: confirmed}) }
	m := Message{Subject: "detq.pub.orders", Reply: "inbox", Data: []byte("body")}
	allocations := testing.AllocsPerRun(100, func() { e.Receive(m) })
	if allocations > 1 {
		t.Errorf("a publish and its reply take %v allocations in the edge, want 1", allocations)
	}
}
