package byhand

import (
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// serialHeader tells the workload's messages apart, whatever their bodies.
const serialHeader = "Serial"

// A sent is a message that has been published or forwarded to the topic, in one try.
type sent struct {
	number        int
	key, id, body string
	binary        bool // The body is no text.
	headers       map[string][]string
	delay, ttl    time.Duration

	stored, refused bool   // With neither, the outcome is unknown.
	offset          uint64 // Zero unless a reply has given it.
}

func (m *sent) serial() string { return strconv.Itoa(m.number) }

func (m *sent) note(result *cluster.NATSResult) {
	m.stored = result.OK()
	m.refused = !result.OK() && !result.InDoubt()
}

// A shown is a message in a reply.
type shown struct {
	Receipt      string
	Partition    *int
	Offset       uint64
	Attempt      int
	Key, ID      string
	Subject      string
	Headers      map[string][]string
	Body         *string
	BodyBase64   []byte `json:"body_base64"`
	Published    time.Time
	Due, Expires time.Time
}

type page struct {
	Messages     []shown
	Next         uint64
	Lease, Order string
}

func (t *turn) newMessage() *sent {
	m := &sent{number: len(t.sent), body: "plain"}
	m.headers = map[string][]string{serialHeader: {m.serial()}}
	t.sent = append(t.sent, m)
	return m
}

// randomMessage returns a message that outlives the run.
func (t *turn) randomMessage() *sent {
	m := t.newMessage()
	m.key = plan.Pick(t.rng, "", "k", `"clé" <&> \`)
	m.binary = t.rng.OneIn(3)
	m.body = plan.Pick(t.rng, "", "one coffee", "tab\tand\r\nlines", `{"a":"<é>"}`, "1.50")
	if m.binary {
		m.body = plan.Pick(t.rng, "\x00", "unit\x1fseparator", "\xff\xfe")
	}
	if t.rng.OneIn(2) {
		m.headers["Trace-Id"] = plan.Pick(t.rng, []string{"a1"}, []string{"b", "a"}, []string{""})
	}
	if t.rng.OneIn(3) { // A client may copy a dead letter. Encryption treats these headers unlike the others.
		m.headers["Detq-Origin"] = []string{plan.Pick(t.rng, "orders/billing/0/1", "somewhere")}
		m.headers[plan.Pick(t.rng, "Detq-Reason", "Detq-Attempts")] = []string{plan.Pick(t.rng, "3", "")}
	}
	m.delay = plan.Pick(t.rng, 0, 0, 0, time.Millisecond)
	m.ttl = plan.Pick(t.rng, 0, 1000*day)
	return m
}

// publishing returns the NATS message that publishes a message.
func (m *sent) publishing() sample {
	s := send("pub."+topic, m.body)
	s.Header = maps.Clone(m.headers)
	set := func(name, value string, given bool) {
		if given {
			s.Header[name] = []string{value}
		}
	}
	set("Detq-Key", m.key, m.key != "")
	set("Nats-Msg-Id", m.id, m.id != "")
	set("Detq-Delay", m.delay.String(), m.delay != 0)
	set("Nats-TTL", fmt.Sprint(int(m.ttl.Seconds())), m.ttl != 0)
	return s
}

// forwarding returns a message as the JSON of a forward, in one of its spellings.
func (m *sent) forwarding(rng plan.RNG) string {
	text := func(v any) string { return string(api.MustMarshal(v)) }
	if rng.OneIn(3) {
		return text(m.outgoing())
	}
	body := `"body":` + text(m.body)
	switch isJSON := m.body == "1.50" || m.body != "" && m.body[0] == '{'; {
	case isJSON:
		body = `"body":` + m.body
	case m.binary || rng.OneIn(3):
		body = `"body_base64":"` + base64.StdEncoding.EncodeToString([]byte(m.body)) + `"`
	}
	headers := text(m.headers)
	if len(m.headers) == 1 {
		headers = text(map[string]string{serialHeader: m.serial()})
	}
	return fmt.Sprintf(`{"topic":%q,"partition":0,"key":%s,"headers":%s,"delay":%q,"ttl":%q,%s}`,
		topic, text(m.key), headers, m.delay, m.ttl, body)
}

// outgoing returns a message as the SDK puts it in a forward.
func (m *sent) outgoing() (out api.Outgoing) {
	record := wire.Record{Key: m.key, Headers: api.HeaderList(m.headers), Body: []byte(m.body), Delay: m.delay, TTL: m.ttl}
	if err := out.From(&api.Publish{Topic: topic, Partition: new(0), Record: record}); err != nil {
		return api.Outgoing{} // The node refuses this, which fails the check.
	}
	return out
}

// exchangeMessages publishes some messages, and then fetches and forwards one.
func (t *turn) exchangeMessages(count int) {
	var messages []*sent
	var samples []sample
	for range count {
		m := t.randomMessage()
		if t.rng.OneIn(2) {
			m.id = "id " + m.serial()
		}
		messages = append(messages, m)
		samples = append(samples, m.publishing())
	}
	for i, result := range t.try(samples...) {
		messages[i].note(result)
		if result.OK() {
			messages[i].offset = decode[struct{ Seq uint64 }](t, result).Seq
			want := fmt.Sprintf(`{"stream":%q,"seq":%d,"partition":0,"duplicate":false}`, topic, messages[i].offset)
			if string(result.Data) != want {
				t.fail("the reply to a publish must be %s, and is %s", want, result.Data)
			}
		}
	}
	t.fetchAndForward()
}

func (t *turn) fetchAndForward() {
	fetched := t.try(send("fetch."+group+"."+topic, `{"lease":"90s"}`))[0]
	if !fetched.OK() {
		return
	}
	got := decode[page](t, fetched)
	if len(got.Messages) == 0 {
		return
	}
	first := got.Messages[0]
	t.checkShown(first)
	if len(got.Messages) > 1 || first.Receipt == "" || first.Attempt < 1 || got.Lease != "1m30s" || got.Order != "none" {
		t.fail("a fetch of one message for 90s, from a group without order, gets %s", fetched)
	}

	// A forward that is refused leaves its receipt good for another.
	subject := "forward." + group + "." + topic
	stray := plan.Pick(t.rng,
		send(subject, fmt.Sprintf(`{"receipt":%q,"publish":[{"topic":%q},{"topic":%q}]}`, first.Receipt, topic, absent)).passes(),
		send(subject, fmt.Sprintf(`{"receipt":%q,"publish":[{"topic":%q,"partition":1}]}`, first.Receipt, topic)).bad("no partition 1"),
		send("ack."+tunedGroup+"."+topic, fmt.Sprintf(`{"receipts":[%q]}`, first.Receipt)).bad("is not from"),
	)
	refusal := t.call(stray.NATSMessage)[0]
	leaseIsOver := refusal.OK() && slices.Contains([]string{"lease_lost", "already_settled"}, resultOf(t, refusal))
	if !refusal.Final() || leaseIsOver {
		return
	}
	t.judge(stray, refusal)
	a, b := t.randomMessage(), t.randomMessage()
	body := fmt.Sprintf(`{"receipt":%q,"publish":[%s,%s]}`, first.Receipt, a.forwarding(t.rng), b.forwarding(t.rng))
	result := t.try(send(subject, body))[0]
	lost := result.OK() && resultOf(t, result) != "ok"
	for _, m := range []*sent{a, b} {
		m.note(result)
		if lost {
			m.stored = false
			m.refused = true
		}
	}
}

func resultOf(t *turn, forwarded *cluster.NATSResult) string {
	return decode[struct{ Result string }](t, forwarded).Result
}

// checkShown requires that a message in a reply is one that may have been stored, as it was sent. It returns that, or nil.
func (t *turn) checkShown(got shown) *sent {
	number := -1
	if values := got.Headers[serialHeader]; len(values) == 1 {
		number, _ = strconv.Atoi(values[0])
	}
	if number < 0 || number >= len(t.sent) || t.sent[number].refused {
		t.fail("offset %d of %s holds a message that was refused: %s", got.Offset, topic, api.MustMarshal(got))
		return nil
	}
	m := t.sent[number]
	sameBody := got.Body != nil && *got.Body == m.body && got.BodyBase64 == nil
	if m.binary {
		sameBody = got.Body == nil && string(got.BodyBase64) == m.body
	}
	sameDue := got.Due.IsZero() == (m.delay == 0) && (m.delay == 0 || got.Due.Sub(got.Published) == m.delay)
	// A TTL grows by the time for which the cluster was down.
	longer := got.Expires.Sub(got.Published) - m.ttl
	sameExpiry := got.Expires.IsZero() == (m.ttl == 0) && (m.ttl == 0 || longer >= 0 && longer < 400*day)
	samePlace := got.Partition != nil && *got.Partition == 0 && (m.offset == 0 || m.offset == got.Offset)
	sameNames := got.Key == m.key && got.ID == m.id && maps.EqualFunc(got.Headers, m.headers, slices.Equal)
	if !sameBody || !sameDue || !sameExpiry || !samePlace || !sameNames || got.Published.IsZero() {
		t.fail("the message %+v comes back as %s", *m, api.MustMarshal(got))
	}
	return m
}

// checkTopic requires that the topic holds each message that was confirmed, once, and none that was refused.
func (t *turn) checkTopic() {
	found := map[*sent]bool{}
	from := uint64(1)
	missing := func() int { return slices.IndexFunc(t.sent, func(m *sent) bool { return m.stored && !found[m] }) }
	readOn := func() (atEnd bool) {
		result := t.try(send("read."+topic, fmt.Sprintf(`{"from":%d}`, from)))[0]
		if !result.OK() {
			return false
		}
		got := decode[page](t, result)
		for _, message := range got.Messages {
			m := t.checkShown(message)
			if found[m] {
				t.fail("offset %d of %s holds the message %s again", message.Offset, topic, api.MustMarshal(message))
			}
			found[m] = true
			from = message.Offset + 1
		}
		return from >= got.Next
	}
	if !t.p.Until(func() bool { return readOn() && missing() < 0 }) { // Forwards may still be on their way.
		t.fail("%s cannot be read past offset %d, or lacks the confirmed message with the serial number %d", topic, from, missing())
	}
}
