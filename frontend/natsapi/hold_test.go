package natsapi

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
)

// A floodRig is a rig whose node notes the number in each message's body, by topic.
type floodRig struct {
	*rig
	got map[string][]int
}

func newFloodRig(seed uint64) *floodRig {
	r := &floodRig{rig: newRig(seed), got: map[string][]int{}}
	r.host.Node = func(request machine.Request) {
		publish, _ := request.Request.(*api.Publish)
		number, _ := strconv.Atoi(strings.TrimSpace(string(publish.Body)))
		r.got[publish.Topic] = append(r.got[publish.Topic], number)
		r.answerLater(request)
	}
	return r
}

// send publishes a message that takes about a hundredth of the room.
func (r *floodRig) send(topic string, number int, reply string) {
	body := strconv.Itoa(number) + strings.Repeat(" ", roomBytes/100-requestOverheadBytes-heldOverheadBytes)
	r.Receive(Message{Subject: "detq.pub." + topic, Reply: reply, Data: []byte(body)})
}

func (r *floodRig) expectNothingLeft(t *testing.T) {
	t.Helper()
	if room := r.cfg.Room; room.held != 0 || room.unanswered != 0 || len(r.flows) > 0 || r.Holds() {
		t.Errorf("%d bytes are held and %d unanswered, in %d flows", room.held, room.unanswered, len(r.flows))
	}
}

func TestAFloodIsHeldInOrderAndDelaysNoOtherTopic(t *testing.T) {
	const count = 80
	for seed := range uint64(20) {
		r := newFloodRig(seed)
		for i := range count {
			r.send("flooded", i, map[bool]string{true: "inbox"}[i%10 == 9])
		}
		r.send("quiet", 0, "")
		r.send("quiet", 1, "inbox")
		if len(r.got["flooded"]) > count/4 || len(r.got["quiet"]) != 2 || !r.Holds() {
			t.Fatalf("before any response, the node has got %v", r.got)
		}
		r.host.Advance(time.Minute)
		if got := r.got["flooded"]; len(got) != count || !slices.IsSorted(got) {
			t.Errorf("seed %d: the node has got %v", seed, got)
		}
		if want := []string{"detq.pub.flooded true", "detq.pub.flooded false"}; !slices.Equal(r.slowed, want) {
			t.Errorf("seed %d: slowing went %q, want %q", seed, r.slowed, want)
		}
		r.expectNothingLeft(t)
	}
}

func TestWhatCannotBeHeldIsRefusedAndLogged(t *testing.T) {
	r := newFloodRig(1)
	for i := range 200 {
		r.send("flooded", i, "")
	}
	r.send("flooded", 200, "inbox")
	for i := range 10 { // The flood has left room for others.
		r.send("busy", i, "")
	}
	if len(r.published) != 1 || !strings.Contains(r.published[0], "too_many_requests") || len(r.host.Lines) != 1 {
		t.Errorf("the edge has published %q, and logged %q", r.published, r.host.Lines)
	}
	r.host.Advance(time.Hour)
	if len(r.got["busy"]) != 10 {
		t.Errorf("of another topic, the node has got %v", r.got["busy"])
	}
	r.expectNothingLeft(t)
}

func TestAnEdgeThatClosesGivesBackItsRoom(t *testing.T) {
	r := newFloodRig(1)
	for i := range 50 {
		r.send("flooded", i, "")
	}
	r.Close()
	r.host.Advance(time.Hour)
	if len(r.host.Lines) != 2 || len(r.slowed) != 2 {
		t.Errorf("the edge has logged %q, and slowing went %q", r.host.Lines, r.slowed)
	}
	r.expectNothingLeft(t)
}
