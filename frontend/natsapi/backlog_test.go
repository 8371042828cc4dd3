package natsapi

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
)

func isFollowed() bool { return true }
func isLast() bool     { return false }

func TestABurstForOneTopicHoldsUpNoOther(t *testing.T) {
	const burst = 2000
	r := newRig(1)
	backlog := r.NewBacklog(1 << 20)
	for range burst {
		backlog.Receive(Message{Subject: "detq.fetch.g.busy", Reply: "r"}, isFollowed)
	}
	backlog.Receive(Message{Subject: "detq.pub.quiet", Reply: "r"}, isLast)
	if before := slices.Index(r.submitted, "quiet"); len(r.submitted) != burst+1 || before > turnBytes/waitingOverheadBytes {
		t.Errorf("%d requests were submitted, and %d of them before the quiet topic's", len(r.submitted), before)
	}
}

func TestAFullBacklogRefusesOnlyTheTopicThatFillsIt(t *testing.T) {
	// Its headers take few bytes as they are sent, and many in memory.
	header := map[string][]string{"H": make([]string, 1000)}
	r := newRig(1)
	backlog := r.NewBacklog(1 << 20)
	for range 20 {
		backlog.Receive(Message{Subject: "detq.pub.busy", Reply: "busy", Header: header, HeaderBytes: 4000, HeaderCount: 1000}, isFollowed)
	}
	if len(r.published) == 0 || len(r.submitted) == 0 || !strings.Contains(r.published[0], "too_many_requests") {
		t.Fatalf("while the flood goes on, %d requests are submitted, and the replies are %q", len(r.submitted), r.published)
	}
	backlog.Receive(Message{Subject: "detq.pub.quiet", Reply: "quiet"}, isLast)
	if !slices.Contains(r.submitted, "quiet") {
		t.Errorf("only %q were submitted", r.submitted)
	}
}

func TestAFloodWithoutRepliesIsSlowedWhileItGoesOn(t *testing.T) {
	r := newRig(1)
	backlog := r.NewBacklog(1 << 20)
	for range 50 {
		backlog.Receive(Message{Subject: "detq.pub.busy", Data: make([]byte, roomBytes/100)}, isFollowed)
	}
	if want := []string{"detq.pub.busy true"}; !slices.Equal(r.slowed, want) {
		t.Errorf("the calls of SetSlowed are %q, want %q", r.slowed, want)
	}
}

func TestABacklogKeepsEachTopicsOrderAndAnswersEveryRequest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(1)
		latest := map[string]int{}
		r.host.Node = func(request machine.Request) {
			topic := request.Request.TopicName()
			number, _ := strconv.Atoi(request.Caller.Name)
			if number <= latest[topic] {
				t.Fatalf("request %d for %s comes after request %d", number, topic, latest[topic])
			}
			latest[topic] = number
			r.Reply(machine.Reply{Caller: request.Caller, Response: &api.Published{Topic: topic}})
		}
		capacity := rapid.IntRange(1, 8*turnBytes).Draw(t, "capacity")
		backlog := r.NewBacklog(capacity)
		count := rapid.IntRange(1, 200).Draw(t, "count")
		for number := 1; number <= count; number++ {
			verb := rapid.SampledFrom([]string{"pub", "read", "fetch.g", "ack.other"}).Draw(t, "verb")
			topic := rapid.SampledFrom([]string{"a", "b", "a.b"}).Draw(t, "topic")
			spaces := strings.Repeat(" ", rapid.IntRange(0, turnBytes).Draw(t, "size"))
			m := Message{Subject: fmt.Sprintf("detq.%s.%s", verb, topic), Reply: strconv.Itoa(number), Data: []byte(spaces)}
			backlog.Receive(m, func() bool { return number < count && rapid.IntRange(0, 9).Draw(t, "more") > 0 })
			if backlog.bytes > max(capacity, 2*turnBytes) {
				t.Fatalf("a backlog of %d bytes has %d", capacity, backlog.bytes)
			}
		}
		r.host.Advance(time.Second)
		if len(r.published) != count || backlog.bytes != 0 || len(backlog.lanes)+len(backlog.turns) > 0 {
			t.Fatalf("%d of %d requests have replies, and %d bytes are left", len(r.published), count, backlog.bytes)
		}
	})
}
