// Package byhand is the workload of a client that has no SDK, and writes its NATS messages by hand.
//
// It holds the nodes to docs/nats.md, docs/limits.md and docs/reference.md, as the checker "nats-api". Every valid
// spelling must mean what those pages say. Every malformed request must get its error, and change nothing.
// Replies are read with this package's own types, so that a change to the product's encoding is noticed.
//
// Start at [Workload.Perform]. The files samples*.go have the requests whose answers do not depend on what has gone before.
// The file captures.go has the subjects that topics capture, and holds the nodes to docs/subjects.md.
package byhand

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload"
)

// The workload's main topic, its groups, and a topic that never exists.
const (
	topic = "by.hand"
	// group has no order, and no dead letters.
	group = "g"
	// tunedGroup never fetches. So its settings may be anything, and no message is ever dropped as settled.
	tunedGroup = "tuned"
	// absent takes the valid requests that must not take effect. A node looks for it only after it has checked the request.
	absent = "by.nobody"
)

// A Workload carries out the steps with the verb by-hand.
type Workload struct {
	busy    bool
	created bool

	sent          []*sent  // By serial number.
	topicSettings settings // What the topic's settings must be.
	groupSettings settings // The same for tunedGroup.
	droppedAt     time.Duration
	catch         catch
}

// New returns a workload that has done nothing yet.
func New() *Workload { return &Workload{} }

// A turn is one step of the workload. Steps take turns.
type turn struct {
	*Workload
	p      *cluster.Proc
	client *workload.Client
	rng    plan.RNG
}

// Perform carries out a step.
func (w *Workload) Perform(p *cluster.Proc, c *workload.Client, s *plan.Step) {
	for w.busy {
		p.Sleep(10 * time.Millisecond)
	}
	w.busy = true
	defer func() { w.busy = false }()
	t := &turn{w, p, c, p.Streams.RNG("by-hand %s %d", s.Word(0), s.Int("pick", 0))}
	if !w.created {
		t.setUp()
	}
	switch count := s.Int("count", 10); s.Word(0) {
	case "requests":
		t.trySamples(count)
	case "messages":
		t.exchangeMessages(count)
		t.useSubjects(count)
	case "settings":
		t.tune(count)
	case "drops":
		t.sendUnanswerable(count)
	}
}

// Finish reads the topic whole, and holds it against what was sent.
func (w *Workload) Finish(p *cluster.Proc, c *workload.Client) {
	t := &turn{w, p, c, p.Streams.RNG("by-hand finish")}
	if !w.created || t.dataMayBeLost() {
		return
	}
	t.useDoomedGroup()
	t.checkTopic()
	t.checkCatchers()
	t.awaitDropSummary()
}

func (t *turn) setUp() {
	t.created = true
	t.topicSettings = defaultsOf(topicSettings)
	t.groupSettings = defaultsOf(groupSettings)
	for _, request := range []*api.Admin{
		{Action: api.TopicCreate, Topic: topic, Group: tunedGroup},
		{Action: api.GroupCreate, Topic: topic, Group: group, Settings: api.Settings{"order": "none", "max-attempts": "0"}},
	} {
		t.client.SendUntilDone(t.p, cluster.NATSAPI, request)
	}
}

// dataMayBeLost reports whether faults have done what detq does not promise to survive.
func (t *turn) dataMayBeLost() bool { return t.p.Excuses.CoverAll() || t.p.Excuses.BeyondRepair != nil }

func (t *turn) fail(format string, args ...any) {
	if !t.dataMayBeLost() {
		t.p.Fail(cluster.NATSAPI, format, args...)
	}
}

// call sends some messages at once, on one connection. After one that has no final answer, the client moves to any node.
func (t *turn) call(messages ...cluster.NATSMessage) []*cluster.NATSResult {
	t.client.CountOperations(t.p, len(messages))
	results := t.client.Connect().CallNATS(t.p, messages...)
	if !results[len(results)-1].Final() {
		t.client.Conn = nil
	}
	return results
}

// A sample is a message, with what must come of it. Whatever that is, a fault may bring an error instead that a retry may cure.
type sample struct {
	cluster.NATSMessage
	want    api.Kind    // The error, or "" for none.
	errCode int         // If it is set, the error's err_code.
	mention string      // What the error's description must contain.
	request api.Request // If it is set, what the edge must hand to its node.
}

func send(subject, body string) sample {
	return sample{NATSMessage: cluster.NATSMessage{Subject: subject, Data: []byte(body)}}
}

// with adds headers, given as names and values in turn.
func (s sample) with(namesAndValues ...string) sample {
	s.Header = map[string][]string{}
	for i := 0; i < len(namesAndValues); i += 2 {
		s.Header[namesAndValues[i]] = append(s.Header[namesAndValues[i]], namesAndValues[i+1])
	}
	return s
}

// gets expects an error whose description mentions something.
func (s sample) gets(kind api.Kind, mention string) sample {
	s.want = kind
	s.mention = mention
	return s
}

func (s sample) bad(mention string) sample { return s.gets(api.BadRequest, mention) }

// passes expects that a request for the absent topic gets through every check.
func (s sample) passes() sample { return s.gets(api.TopicNotFound, "") }

// means is like passes, and also says what the request means.
func (s sample) means(request api.Request) sample {
	s.request = request
	return s.passes()
}

func (t *turn) try(samples ...sample) []*cluster.NATSResult {
	messages := make([]cluster.NATSMessage, len(samples))
	for i, s := range samples {
		messages[i] = s.NATSMessage
	}
	results := t.call(messages...)
	for i, s := range samples {
		t.judge(s, results[i])
	}
	return results
}

func (t *turn) judge(s sample, result *cluster.NATSResult) {
	switch {
	case s.request != nil && result.Submitted != nil && !reflect.DeepEqual(result.Submitted, s.request):
		t.fail("%s means %s, and the edge has made of it %s", s.NATSMessage, describe(s.request), describe(result.Submitted))
	case !result.Final():
	case s.want == "" && !result.OK():
		t.fail("%s is valid, and gets %s", s.NATSMessage, result)
	case s.want == "":
	case !result.Is(s.want):
		t.fail("%s must get %s, and gets %s", s.NATSMessage, s.want, result)
	case !strings.Contains(result.Err.Description, s.mention):
		t.fail("the error for %s must mention %q, and is %s", s.NATSMessage, s.mention, result)
	case s.errCode != 0 && result.Err.ErrCode != s.errCode:
		t.fail("the error for %s must have the err_code %d, and has %d", s.NATSMessage, s.errCode, result.Err.ErrCode)
	}
}

func describe(request api.Request) string {
	return fmt.Sprintf("%.300s, or as JSON %.300s", fmt.Sprintf("%+v", request), api.MustMarshal(request))
}

// trySamples sends random samples, several at a time. Few of them are large, since those take long to parse.
func (t *turn) trySamples(count int) {
	const burst = 6
	var chosen []sample
	for range count {
		switch limit := t.p.Plan.Limits.PayloadBytes; {
		case limit != 0 && t.rng.OneIn(30):
			chosen = append(chosen, payloadSample(t.rng, limit))
		case limit == 0 && t.rng.OneIn(60):
			chosen = append(chosen, plan.Pick(t.rng, largeSamples()...))
		default:
			chosen = append(chosen, plan.Pick(t.rng, smallSamples()...))
		}
		if len(chosen) == burst {
			t.try(chosen...)
			chosen = nil
		}
	}
	if len(chosen) > 0 {
		t.try(chosen...)
	}
}

// decode reads the body of a reply.
func decode[T any](t *turn, result *cluster.NATSResult) (body T) {
	if err := json.Unmarshal(result.Data, &body); err != nil {
		t.fail("the reply %s cannot be read: %v", result, err)
	}
	return body
}
