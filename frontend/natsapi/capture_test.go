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

// capture has the rig's topics capture some subjects, given as topics and their subjects in turn.
func (r *rig) capture(topicsAndSubjects ...string) *Captures {
	wanted := &machine.Captures{}
	for pair := range slices.Chunk(topicsAndSubjects, 2) {
		wanted.Topics = append(wanted.Topics, machine.Capture{Topic: pair[0], Subjects: api.Subjects(pair[1])})
	}
	captures := NewCaptures("detq", wanted)
	r.SetCaptures(captures)
	return captures
}

func TestACapturedMessageIsAPublishToItsTopic(t *testing.T) {
	header := func(name, value string) map[string][]string { return map[string][]string{name: {value}} }
	for _, c := range []struct {
		message Message
		topic   string // Empty if the edge is to refuse it.
		reply   string // A part of the reply, or "" if there is to be none.
	}{
		{Message{Subject: "shop.eu", Reply: "r"}, "orders", `r [] {"stream":"orders","seq":1,`},
		{Message{Subject: "shop.eu"}, "orders", ""},
		{Message{Subject: "detq", Reply: "r"}, "bills", `"stream":"bills"`},
		{Message{Subject: "detqx.pub.orders", Reply: "r"}, "bills", `"stream":"bills"`},
		{Message{Subject: "shop.eu", Reply: "r", Header: header("Detq-Subject", "shop.eu")}, "orders", `"seq":1`},
		{Message{Subject: "shop.eu", Reply: "r", Header: header("Nats-Expected-Stream", "orders")}, "orders", `"seq":1`},
		{Message{Subject: "shop.eu", Reply: "shop.us"}, "orders", ""},
		{Message{Subject: "shop.eu", Reply: "detq.admin.topic.delete"}, "orders", ""},
		{Message{Subject: "shop.eu", Reply: "$JS.ACK.1"}, "orders", ""},

		{Message{Subject: "shop.eu", Reply: "r", Header: header("Detq-Subject", "shop.us")}, "", "leave the header out"},
		{Message{Subject: "shop.eu", Reply: "r", Header: header("Nats-Expected-Stream", "bills")}, "", `"err_code":10060`},
		{Message{Subject: "shop.eu", Reply: "r", Header: header("Detq-Reply", "true")}, "", "a node's reply"},
		{Message{Subject: "shop.eu", Reply: "r", HeaderBytes: 9}, "", "headers cannot be read"},
		{Message{Subject: "gone", Reply: "r"}, "", "topic_not_found"},
		{Message{Subject: "detq.pub.orders", Reply: "shop.eu"}, "", ""},
	} {
		r := newRig(1)
		r.capture("orders", "shop.*", "bills", "detq,detqx.>")
		r.host.Node = func(request machine.Request) {
			if publish, _ := request.Request.(*api.Publish); publish.Subject != c.message.Subject {
				t.Errorf("%+v has got the subject %q", c.message, publish.Subject)
			}
			r.answerLater(request)
		}
		r.Receive(c.message)
		r.host.Advance(time.Second)
		got := strings.Join(r.published, "\n")
		if strings.Join(r.submitted, " ") != c.topic || !strings.Contains(got, c.reply) || (got == "") != (c.reply == "") {
			t.Errorf("%+v has gone to %q, and got the reply %q", c.message, r.submitted, got)
		}
	}
}

func TestAFailedCaptureIsLoggedWithItsOwnSubject(t *testing.T) {
	r := newRig(1)
	r.capture("missing", "shop.*")
	r.Receive(Message{Subject: "shop.eu"})
	r.host.Advance(time.Second)
	if len(r.host.Lines) != 1 || !strings.HasPrefix(r.host.Lines[0], "message_dropped subject=shop.eu name=topic_not_found") {
		t.Errorf("the edge has logged %q", r.host.Lines)
	}
}

func TestNoReplyGoesToASubjectThatWasCapturedMeanwhile(t *testing.T) {
	r := newRig(1)
	r.Receive(Message{Subject: "detq.fetch.g.empty", Reply: "shop.eu"})
	r.capture("orders", "shop.*")
	r.host.Advance(time.Second)
	if len(r.submitted) != 1 || len(r.published) > 0 || r.Dropped() != 1 {
		t.Errorf("the edge has submitted %q, published %q and dropped %d", r.submitted, r.published, r.Dropped())
	}
}

func TestOnASharedServerAReplyThatCouldBeCapturedIsMarked(t *testing.T) {
	for reply, want := range map[string]bool{"shop.eu": true, "_INBOX.1": false} {
		for _, topic := range []string{"orders", "missing"} {
			r := newRig(1)
			r.cfg.Shared = true
			r.Receive(Message{Subject: "detq.pub." + topic, Reply: reply})
			r.host.Advance(time.Second)
			if len(r.published) != 1 || strings.Contains(r.published[0], "{Detq-Reply true}") != want {
				t.Errorf("the edge has published %q", r.published)
			}
		}
	}
}

func TestTheSubjectsOfRequestsAreNeverCaptured(t *testing.T) {
	r := newRig(1)
	captures := r.capture("orders", "detq.pub.*,shop")
	shadowed := []machine.Capture{{Topic: "orders", Subjects: "detq.pub.*"}}
	if !slices.Equal(captures.Patterns(), []string{"shop"}) || !slices.Equal(captures.Shadowed(), shadowed) {
		t.Errorf("%q are captured, and %q are not", captures.Patterns(), captures.Shadowed())
	}
	r.Receive(Message{Subject: "detq.admin.topic.update", Reply: "r", Data: []byte(`{"topic":"t","settings":{"subjects":"a, detq.x"}}`)})
	if len(r.submitted) > 0 || len(r.published) != 1 || !strings.Contains(r.published[0], "takes its requests") {
		t.Errorf("the edge has submitted %q, and published %q", r.submitted, r.published)
	}
}

func TestAFloodOverATopicsSubjectsKeepsOneOrderAndSlowsThemAll(t *testing.T) {
	const count = 80
	r := newFloodRig(1)
	r.capture("flooded", "a.*,b", "quiet", "c")
	for i := range count {
		subject := []string{"a." + strconv.Itoa(i), "b", "detq.pub.flooded"}[i%3]
		body := strconv.Itoa(i) + strings.Repeat(" ", roomBytes/200)
		r.Receive(Message{Subject: subject, Reply: map[bool]string{true: "inbox"}[i%10 == 9], Data: []byte(body)})
	}
	r.Receive(Message{Subject: "c", Data: []byte("0")})
	if len(r.got["flooded"]) > count/4 || len(r.got["quiet"]) != 1 {
		t.Fatalf("before any response, the node has got %v", r.got)
	}
	r.host.Advance(time.Minute)
	if got := r.got["flooded"]; len(got) != count || !slices.IsSorted(got) {
		t.Errorf("the node has got %v", got)
	}
	want := []string{"detq.pub.flooded true", "a.* true", "b true", "detq.pub.flooded false", "a.* false", "b false"}
	if !slices.Equal(r.slowed, want) {
		t.Errorf("slowing went %q, want %q", r.slowed, want)
	}
	r.expectNothingLeft(t)
}

func TestAPatternThatMovesDuringAFloodStaysSlowedUntilBothTopicsAreDone(t *testing.T) {
	r := newFloodRig(1)
	for _, topic := range []string{"old", "new"} {
		r.capture(topic, "a")
		for range 30 {
			r.Receive(Message{Subject: "a", Data: make([]byte, roomBytes/100)})
		}
	}
	r.host.Advance(time.Minute)
	ofPattern := slices.DeleteFunc(slices.Clone(r.slowed), func(call string) bool { return !strings.HasPrefix(call, "a ") })
	if len(r.slowed) != 6 || !slices.Equal(ofPattern, []string{"a true", "a false"}) || r.slowed[5] != "a false" {
		t.Errorf("slowing went %q", r.slowed)
	}
	r.expectNothingLeft(t)
}

func TestCapturedMessagesWaitInTheirTopicsLane(t *testing.T) {
	const burst = 2000
	r := newRig(1)
	r.capture("busy", "busy.*", "quiet", "quiet")
	backlog := r.NewBacklog(1 << 20)
	for i := range burst {
		backlog.Receive(Message{Subject: "busy." + strconv.Itoa(i), Reply: "r"}, isFollowed)
	}
	r.capture("later", "busy.*", "quiet", "quiet") // The messages that wait have come before this.
	backlog.Receive(Message{Subject: "quiet", Reply: "r"}, isLast)
	before := slices.Index(r.submitted, "quiet")
	if len(r.submitted) != burst+1 || before > turnBytes/waitingOverheadBytes || slices.Contains(r.submitted, "later") {
		t.Errorf("%d requests were submitted, %d of them before the quiet topic's; the last is for %s",
			len(r.submitted), before, r.submitted[len(r.submitted)-1])
	}
}
