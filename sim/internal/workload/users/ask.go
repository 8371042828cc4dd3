package users

import (
	"fmt"
	"slices"
	"strings"

	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/natscodec"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// This file has the table of requests and grants in docs/security.md.
//
// A request that must be forbidden would do harm if it were served. One that must be permitted does none: where it
// would, it has a mistake that a node finds only after it has looked at the grants.

// The bodies of the messages that may be stored, and of those that must not.
const (
	permittedBody = "permitted"
	forbiddenBody = "forbidden"
)

// A question is a request, with what the user's grants say of it.
type question struct {
	cluster.NATSMessage
	permitted bool
	// lookedUp says that the node may need its catalog to find that the request is forbidden, and may fail before it does.
	lookedUp bool
	// check, if it is set, looks at a reply that is no error.
	check func(*cluster.NATSResult)
}

// ask sends random requests as the users with random grants, several at a time.
func (t *turn) ask(count int) {
	const burst = 5
	for ; count > 0; count -= burst {
		user := plan.Pick(t.rng, changingUsers...)
		var questions []question
		var messages []cluster.NATSMessage
		for range min(count, burst) {
			q := t.anyQuestion(user)
			questions = append(questions, q)
			messages = append(messages, q.NATSMessage)
		}
		t.client.CountOperations(t.p, len(messages))
		for i, result := range t.connect(user, t.anyHost()).CallNATS(t.p, messages...) {
			t.judge(user, questions[i], result)
		}
	}
}

func (t *turn) judge(user access.User, q question, result *cluster.NATSResult) {
	switch forbidden := result.Is(api.Forbidden); {
	case !result.Replied || q.lookedUp && !result.Final():
	case forbidden && q.permitted:
		t.fail("user %s %s may send %s, and gets %s", user, t.grants[user], q.NATSMessage, result)
	case !forbidden && !q.permitted:
		t.fail("user %s %s may not send %s, and gets %s", user, t.grants[user], q.NATSMessage, result)
	case forbidden:
		t.checkAdvice(user, q.NATSMessage, result)
	case result.OK() && q.check != nil:
		q.check(result)
	}
}

func (t *turn) anyQuestion(user access.User) question {
	kind := plan.Pick(t.rng,
		(*turn).publish, (*turn).consume, (*turn).forward, (*turn).forward, (*turn).manage, (*turn).setDLQ,
		(*turn).redrive, (*turn).show, (*turn).show, (*turn).list, (*turn).operate)
	g := t.grants[user]
	if g != nil {
		return kind(t, g, anyTopic(t.rng))
	}
	q := kind(t, &grants{}, anyTopic(t.rng))
	return question{NATSMessage: q.NATSMessage}
}

func packed(request api.Request) cluster.NATSMessage {
	subject, data := natscodec.Encode(request)
	return cluster.NATSMessage{Subject: subject, Data: data}
}

func (t *turn) publish(g *grants, name string) question {
	q := question{permitted: g.publish.cover(name)}
	switch {
	case t.rng.OneIn(3):
		q.NATSMessage = packed(&api.Batch{Topic: name})
	case q.permitted:
		q.NATSMessage = message("pub."+name, permittedBody)
		q.Header = map[string][]string{"Detq-Partition": {"7"}}
	default:
		q.NATSMessage = message("pub."+name, forbiddenBody)
	}
	return q
}

func (t *turn) consume(g *grants, name string) question {
	where := "." + blockedGroup + "." + name
	verb := plan.Pick(t.rng, "ack", "nack", "extend", "release", "reject")
	return question{permitted: g.consume.cover(name), NATSMessage: plan.Pick(t.rng,
		message("fetch"+where, "{}"),
		message("fetch"+where, `{"cancel":true,"request_id":"none"}`),
		message("read."+name, `{"max":1}`),
		message(verb+where, `{"receipts":["none"]}`),
	)}
}

func (t *turn) forward(g *grants, name string) question {
	permitted := g.consume.cover(name)
	var outputs []string
	for range t.rng.IntN(4) {
		target := anyTopic(t.rng)
		for tries := t.rng.IntN(4); tries > 0 && !g.publish.cover(target); tries-- { // One wrong target among right ones tests most.
			target = anyTopic(t.rng)
		}
		permitted = permitted && g.publish.cover(target)
		outputs = append(outputs, fmt.Sprintf(`{"topic":%q,"body":%q}`, target, forbiddenBody))
	}
	m := message("forward."+blockedGroup+"."+name, `{"receipt":"none","publish":[%s]}`, strings.Join(outputs, ","))
	return question{NATSMessage: m, permitted: permitted}
}

// harmless returns an administrative request, with a field that its action does not take if it is permitted.
func harmless(action string, permitted bool, fields ...string) question {
	if permitted {
		fields = append(fields, `"max":1`)
	}
	return question{NATSMessage: message("admin."+action, "{%s}", strings.Join(fields, ",")), permitted: permitted}
}

func field(name, value string) string { return fmt.Sprintf("%q:%q", name, value) }

func (t *turn) manage(g *grants, name string) question {
	group := field("group", blockedGroup)
	choice := plan.Pick(t.rng,
		[]string{"topic.create"}, []string{"topic.update", `"settings":{"dedup-window":"1s"}`},
		[]string{"topic.purge"}, []string{"topic.delete"}, []string{"topic.abandon"}, []string{"topic.rename"},
		[]string{"group.create", field("group", "intruder")}, []string{"group.update", group, `"settings":{"max-attempts":1}`},
		[]string{"group.pause", group}, []string{"group.resume", group}, []string{"group.seek", group, `"to":"latest"`},
		[]string{"group.delete", group},
	)
	return harmless(choice[0], g.manages(name), append(choice[1:], field("topic", name))...)
}

func (t *turn) setDLQ(g *grants, name string) question {
	dlq := plan.Pick(t.rng, anyTopic(t.rng), anyTopic(t.rng), defaultDLQ(name, blockedGroup), defaultDLQ(name, openGroup), "")
	isDefault := dlq == "" || dlq == defaultDLQ(name, blockedGroup)
	permitted := g.manages(name) && (isDefault || g.consume.cover(name) && g.publish.cover(dlq))
	return harmless(plan.Pick(t.rng, "group.create", "group.update"), permitted,
		field("topic", name), field("group", blockedGroup), `"settings":{`+field("dlq", dlq)+`}`)
}

// redrive does no harm, since the group has no dead letters. A topic that does not exist has no dead-letter topic to need a grant on.
func (t *turn) redrive(g *grants, name string) question {
	byName := g.manages(name) && g.publish.cover(name)
	return question{
		NATSMessage: message("admin.group.redrive", `{"topic":%q,"group":%q%s}`, name, blockedGroup, plan.Pick(t.rng, "", `,"key":"k"`)),
		permitted:   byName && (name != topic || g.consume.cover(defaultDLQ(name, blockedGroup))),
		lookedUp:    byName,
	}
}

func (t *turn) show(g *grants, name string) question {
	q := question{permitted: g.sees(name)}
	if t.rng.OneIn(2) {
		q.NATSMessage = message(plan.Pick(t.rng, "admin.topic.show", "admin.group.list"), `{"topic":%q}`, name)
		return q
	}
	q.NATSMessage = message("admin.group.show", `{"topic":%q,"group":%q}`, name, blockedGroup)
	q.check = func(result *cluster.NATSResult) { t.checkKeysAndReasons(g, result, !t.p.Plan.Encrypted) }
	return q
}

// checkKeysAndReasons looks at the description of the blocked group. Unless sure is set, the node may be unable to decrypt.
func (t *turn) checkKeysAndReasons(g *grants, result *cluster.NATSResult, sure bool) {
	const reasonBytes = 256
	shownReason := strings.Join(strings.Fields(reason[:reasonBytes]), " ")
	type blocked struct{ Key, Reason string }
	for _, b := range decode[struct{ Blocked []blocked }](t, result).Blocked {
		hasReason := b.Reason == shownReason || b.Reason == ""           // The nack may have come too late.
		hasKey := b.Key == key || b.Key == "" && t.p.Plan.MayFailReads() // The key is read from the disk.
		switch maySee := g.consume.cover(topic); {
		case !maySee && (strings.Contains(b.Key, key) || strings.Contains(b.Reason, "declined")):
			t.fail("a user with the grants %s may not see keys and reasons, and is shown %+v", g, b)
		case maySee && sure && (!hasKey || !hasReason):
			t.fail("a user with the grants %s may see the key %q and the reason %q, and is shown %+v", g, key, shownReason, b)
		}
	}
}

func (t *turn) list(g *grants, _ string) question {
	type named struct{ Name, Topic string }
	requireSeen := func(name string, result *cluster.NATSResult) {
		if name != "" && !g.sees(name) {
			t.fail("a user with the grants %s may not know of topic %s, and gets %s", g, name, result)
		}
	}
	if t.rng.OneIn(2) {
		return question{NATSMessage: message("admin.cluster.status", ""), permitted: true, check: func(result *cluster.NATSResult) {
			status := decode[struct {
				Moves, Stopped []named
				Closing        []string
			}](t, result)
			for _, shard := range slices.Concat(status.Moves, status.Stopped) {
				requireSeen(shard.Topic, result)
			}
			for _, name := range status.Closing {
				requireSeen(name, result)
			}
		}}
	}
	m := message("admin.topic.list", "%s", plan.Pick(t.rng, "", `{"max":1000}`))
	return question{NATSMessage: m, permitted: true, check: func(result *cluster.NATSResult) {
		list := decode[struct {
			Topics []named
			Stale  bool
		}](t, result)
		for _, listed := range list.Topics {
			requireSeen(listed.Name, result)
		}
		if g.sees(topic) && !list.Stale && !slices.Contains(list.Topics, named{Name: topic}) {
			t.fail("a user with the grants %s sees topic %s, and its list lacks it: %s", g, topic, result)
		}
	}}
}

func (t *turn) operate(g *grants, _ string) question {
	if t.rng.OneIn(3) {
		const noSuchStep = 99
		m := packed(&api.BackupRequest{BackupOp: wire.BackupOp{Step: noSuchStep}})
		return question{NATSMessage: m, permitted: g.admin && slices.Contains(g.consume, ">")}
	}
	verb := plan.Pick(t.rng, "drain", "resume", "remove", "rebalance", "recover", "reboot", "init")
	if verb == "init" && g.admin { // A node that is in no cluster would act on it, whatever its fields.
		verb = "drain"
	}
	return harmless("cluster."+verb, g.admin, field("node", "nobody"))
}

// checkUnharmed requires that the topics, the groups and the messages are as only the permitted requests can have left them.
func (t *turn) checkUnharmed() {
	for _, name := range absentTopics {
		if t.p.Catalog.Topic(name) != nil {
			t.fail("topic %s exists, and every request to create it has been refused", name)
		}
	}
	info := t.client.MustSend(t.p, &api.Admin{Action: api.TopicShow, Topic: topic}).(*api.TopicInfo)
	group := t.client.GroupInfo(t.p, topic, blockedGroup)
	changed := group.Paused || group.Settings.MaxAttempts != 0 || group.Settings.DLQ != defaultDLQ(topic, blockedGroup)
	emptied := group.Ready+group.Leased+group.Waiting == 0
	if changed || emptied || slices.Contains(info.Groups, "intruder") || info.Settings.DedupWindow.String() != "2d" {
		t.fail("a forbidden request has taken effect: the topic is %+v, and its group %+v", info, group)
	}
	for _, m := range t.client.ReadAll(t.p, topic, 0) {
		if string(m.Body) != permittedBody {
			t.fail("offset %d of %s is %q, which only forbidden requests have published", m.Offset, topic, m.Body)
		}
	}
	if result := t.call(ann, message("admin.group.show", `{"topic":%q,"group":%q}`, topic, blockedGroup)); result.OK() {
		t.checkKeysAndReasons(fullGrants(), result, true)
	}
}
