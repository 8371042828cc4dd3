package byhand

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// Two topics take turns at capturing the same subjects. Each turn moves the subjects, and at once publishes on them through any node.

// catchers are the two topics.
var catchers = [2]string{"by.left", "by.right"}

// shopPatterns overlap each other, and cover all of shopSubjects.
const shopPatterns = "shop.*.new,shop.eu.>,till"

var shopSubjects = []string{"shop.eu.new", "shop.us.new", "shop.eu.old.gift", "till"}

// A catch is what the workload knows of the captured subjects.
type catch struct {
	created bool
	owner   int  // The index of the catcher that has last been given the subjects.
	inDoubt bool // A change has had no clear outcome, and may yet take effect at any time.
	bursts  int
	sent    []*caught // By serial number, which is their body.
}

// A caught is a message that has been published for the catchers.
type caught struct {
	burst   int    // Messages of one burst were sent on one connection, without waiting.
	subject string // Empty if it was sent on detq.pub.
	topic   string // The catcher that had the subjects.

	stored, refused bool // With neither, the outcome is unknown.
}

// useSubjects moves the subjects to the other catcher, and sends a burst of messages on them.
func (t *turn) useSubjects(count int) {
	c := &t.catch
	if !c.created {
		c.created = true
		for _, name := range catchers {
			t.client.SendUntilDone(t.p, cluster.NATSAPI, &api.Admin{Action: api.TopicCreate, Topic: name, Group: tunedGroup})
		}
	}
	if !t.setSubjects(catchers[c.owner], "none") {
		return
	}
	t.publishUncaptured(plan.Pick(t.rng, shopSubjects...))
	c.owner = 1 - c.owner
	if !t.setSubjects(catchers[c.owner], shopPatterns) {
		return
	}
	t.publishCaptured(2 * count)
	t.publishUncaptured(plan.Pick(t.rng, "shop.eu", "shop.us.old", "till.two"))
	t.tryBadSubjects()
}

// setSubjects reports whether a topic is known to have the subjects afterwards. A cluster at version 1 refuses them.
// It may move the client to another node.
func (t *turn) setSubjects(name, patterns string) bool {
	request := update(name, "", fmt.Sprintf(`"subjects":%q`, patterns))
	witness := t.chooseWitness()
	result := t.call(request.NATSMessage)[0]
	if witness != nil && witness.Running() {
		t.client.Conn = t.p.Connect(t.client.Name, witness.Host)
	}
	if result.InDoubt() {
		t.catch.inDoubt = true
	}
	if !t.catch.inDoubt && !t.p.Plan.OldRelease && !result.Is(api.ChangeRefused) {
		t.judge(request, result)
	}
	return result.OK() && !t.catch.inDoubt
}

// chooseWitness returns a front end on which the next change must be in force once it is confirmed.
// It returns nil if faults could keep any but the client's own from hearing of it.
func (t *turn) chooseWitness() *cluster.Process {
	witness := plan.Pick(t.rng, t.p.Hosts...).Process
	if len(t.p.Plan.Faults) > 0 || witness == nil || !witness.Node.Serves() || witness.Node.Status().NotReady != "" {
		return nil
	}
	return witness
}

// knowsLastChange reports whether the client's next message goes to a node on which the last change must be in force.
func (t *turn) knowsLastChange() bool { return t.client.Conn.Usable() }

func bare(subject, body string) sample {
	s := send(subject, body)
	s.Bare = true
	return s
}

func (t *turn) publishUncaptured(subject string) {
	if !t.knowsLastChange() {
		return
	}
	s := bare(subject, refusedBody)
	s.NoReply = true
	conn := t.client.Connect()
	if conn.CallNATS(t.p, s.NATSMessage)[0].Delivered {
		t.fail("no topic captures %s, and a node subscribes to it", subject)
	}
}

// publishCaptured sends messages on the owner's subjects and on its detq.pub, with all kinds of reply subjects.
func (t *turn) publishCaptured(count int) {
	if !t.knowsLastChange() {
		return
	}
	c := &t.catch
	owner := catchers[c.owner]
	c.bursts++
	first := len(c.sent)
	var samples []sample
	for range count {
		m := &caught{burst: c.bursts, topic: owner, subject: plan.Pick(t.rng, shopSubjects...)}
		s := bare(m.subject, strconv.Itoa(len(c.sent)))
		switch t.rng.IntN(8) {
		case 0:
			m.subject = ""
			s = send("pub."+owner, string(s.Data))
		case 1:
			s = s.with("Detq-Subject", m.subject, "Nats-Expected-Stream", owner)
		case 2:
			s.InboxStart = plan.Pick(t.rng, "shop.eu.", cluster.SubjectPrefix+".pub.", "$JS.ACK.", "elsewhere.")
		case 3, 4:
			s.NoReply = true
		}
		c.sent = append(c.sent, m)
		samples = append(samples, s)
	}
	conn := t.client.Connect()
	for i, result := range t.try(samples...) {
		t.noteCaptured(c.sent[first+i], samples[i], result)
	}
	t.client.Conn = conn // The last message may have had no reply subject, which is no reason to leave this node.
}

func (t *turn) noteCaptured(m *caught, s sample, result *cluster.NATSResult) {
	owner := catchers[t.catch.owner]
	if result.Unheard {
		t.fail("%s has been given the subject %s, and a node does not subscribe to it", owner, m.subject)
	}
	m.stored = result.OK()
	m.refused = result.Replied && !result.OK() && !result.Is(api.OutcomeUnknown)
	if !result.OK() {
		return
	}
	if stream := decode[struct{ Stream string }](t, result).Stream; stream != owner {
		t.fail("%s must go to %s, and gets %s", s.NATSMessage, owner, result)
	}
}

// tryBadSubjects sends what must be refused while the owner has the subjects.
func (t *turn) tryBadSubjects() {
	if !t.knowsLastChange() {
		return
	}
	other := catchers[1-t.catch.owner]
	give := func(patterns string) sample { return update(other, "", fmt.Sprintf(`"subjects":%q`, patterns)) }
	garbled := bare("till", refusedBody).bad("headers cannot be read")
	garbled.GarbledHeaders = true
	t.try(
		plan.Pick(t.rng,
			give("shop.*.old").gets(api.ChangeRefused, "overlaps"), give("other,till").gets(api.ChangeRefused, "overlaps"),
			give(">").bad("cannot capture"), give("*.new").bad("cannot capture"), give("*").bad("cannot capture"),
			give("_INBOX.>").bad("cannot capture"), give("$SYS.x").bad("cannot capture"), give("detq.pub.x").bad("takes its requests"),
			give("shop*").bad("whole word"), give("a.>.b").bad("last word")),
		plan.Pick(t.rng,
			garbled,
			bare("till", refusedBody).with("Detq-Subject", "shop.eu.new").bad("leave the header out"),
			bare("till", refusedBody).with("Detq-Reply", "true").bad("a node's reply"),
			bare("till", refusedBody).with("Detq-Delay", "soon").bad("Detq-Delay"),
			bare("till", refusedBody).with("Nats-Expected-Stream", other).bad(other),
			bare("shop.*.new", refusedBody).bad("wildcard")),
	)
}

// checkCatchers requires that each catcher holds the messages that were confirmed
// for it, once, with their subjects, and in the order of their burst. It may hold none that was refused.
func (t *turn) checkCatchers() {
	if !t.catch.created {
		return
	}
	for _, name := range catchers {
		var found []int // Serial numbers.
		from := uint64(1)
		readOn := func() (atEnd bool) {
			result := t.try(send("read."+name, fmt.Sprintf(`{"from":%d}`, from)))[0]
			if !result.OK() {
				return false
			}
			got := decode[page](t, result)
			for _, message := range got.Messages {
				found = t.checkCaught(name, message, found)
				from = message.Offset + 1
			}
			return from >= got.Next
		}
		if !t.p.Until(readOn) {
			t.fail("%s cannot be read past offset %d", name, from)
		}
		for number, m := range t.catch.sent {
			if m.stored && m.topic == name && !slices.Contains(found, number) {
				t.fail("%s lacks the message %d, %+v", name, number, *m)
			}
		}
	}
}

// checkCaught checks a catcher's next message, and adds its serial number to those of the earlier ones.
func (t *turn) checkCaught(name string, got shown, earlier []int) []int {
	all := t.catch.sent
	number := -1
	if got.Body != nil && *got.Body != refusedBody {
		number, _ = strconv.Atoi(*got.Body)
	}
	if number < 0 || number >= len(all) || all[number].refused {
		t.fail("offset %d of %s holds a message that was refused: %s", got.Offset, name, api.MustMarshal(got))
		return earlier
	}
	m := all[number]
	if m.topic != name || m.subject != got.Subject {
		t.fail("the message %+v comes back from %s as %s", *m, name, api.MustMarshal(got))
	}
	for _, before := range earlier {
		isOutOfOrder := before > number && all[before].burst == m.burst && m.stored && all[before].stored
		if before == number || isOutOfOrder {
			t.fail("offset %d of %s holds the message %d, after the message %d", got.Offset, name, number, before)
		}
	}
	return append(earlier, number)
}
