package byhand

import (
	"fmt"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

func fetchSamples() []sample {
	fetch := func(body string) sample { return send("fetch.g."+absent, body) }
	plain := &api.Fetch{Topic: absent, Group: group}
	return []sample{
		fetch("").means(plain),
		fetch("\t{ }\r\n").means(plain),
		fetch(" \n").means(plain),
		fetch(`{"max":null,"wait":null}`).means(plain),
		fetch(`{"max":10000,"wait":"60s","lease":"12h","consumer":"c","request_id":"r"}`).means(&api.Fetch{
			Topic: absent, Group: group, Max: new(10000), Wait: api.Duration(time.Minute), Lease: api.Duration(12 * time.Hour),
			Consumer: "c", RequestID: "r",
		}),
		fetch(`{"cancel":true,"request_id":"r"}`).means(&api.Fetch{Topic: absent, Group: group, Cancel: true, RequestID: "r"}),
		fetch(fmt.Sprintf(`{"max":1,"consumer":%q,"request_id":%q}`, letters(128), letters(kib))).passes(),

		fetch(`{"max":0}`).bad("max is 0"),
		fetch(`{"max":10001}`).bad("max is 10001"),
		fetch(`{"wait":"60001ms"}`).bad("wait is"),
		fetch(`{"lease":"12h1ms"}`).bad("lease is"),
		fetch(`{"cancel":true}`).bad("request_id"),
		fetch(fmt.Sprintf(`{"consumer":%q}`, letters(129))).gets(api.TooLarge, "consumer"),
		fetch(fmt.Sprintf(`{"request_id":%q}`, letters(kib+1))).gets(api.TooLarge, "request_id"),

		fetch(`{"batch":1}`).bad(`unknown field "batch"; its fields are max, wait, min, lease, request_id, consumer, cancel`),
		fetch(`{"Visibility":true}`).bad("unknown field"),
		fetch(`{} {}`).bad("more after"),
		fetch(`{"max":1`).bad("not a valid JSON object (unexpected EOF)"),
		fetch(`[1]`).bad("not a valid JSON object (it is a JSON array)"),
		fetch(`{"max":"1"}`).bad(`"max" cannot be a JSON string; give a whole number`),
		fetch(`{"max":1.5}`).bad("give a whole number"),
		fetch(`{"consumer":1}`).bad("give a string"),
		fetch(`{"cancel":"yes"}`).bad("give true or false"),
		fetch(`{"wait":10}`).bad(`"10" is not a duration; give a string with a unit`),
		fetch(`{"wait":"soon"}`).bad(`"soon" is not a duration`),
	}
}

func verbSamples() []sample {
	verb := func(name, fields string) sample { return send(name+".g."+absent, `{"receipts":["r"]`+fields+`}`) }
	settle := func(v wire.Verb, s api.Settle) *api.Settle {
		s.Topic = absent
		s.Group = group
		s.Verb = v
		s.Receipts = []api.Receipt{"r"}
		return &s
	}
	foreign := api.ReceiptFields{Cluster: 1, Shard: 1, Group: 1}.Receipt()
	ack := func(receipt api.Receipt) sample {
		return send("ack.g."+topic, fmt.Sprintf(`{"receipts":[%q]}`, receipt))
	}
	return []sample{
		verb("ack", `,"request_id":"i"`).means(settle(wire.Ack, api.Settle{RequestID: "i"})),
		verb("release", "").means(settle(wire.Release, api.Settle{})),
		verb("nack", `,"delay":"365d","reason":"why"`).means(settle(wire.Nack, api.Settle{Delay: new(api.Duration(365 * day)), Reason: "why"})),
		verb("extend", `,"lease":"12h"`).means(settle(wire.Extend, api.Settle{Lease: api.Duration(12 * time.Hour)})),
		verb("reject", `,"reason":"why"`).means(settle(wire.Reject, api.Settle{Reason: "why"})),

		verb("nack", `,"delay":"365d1ms"`).bad("delay is"),
		verb("extend", `,"lease":"12h1ms"`).bad("lease is"),
		verb("ack", `,"delay":"0s"`).bad("ack takes no delay"),
		verb("nack", `,"lease":"1s"`).bad("nack takes no lease"),
		verb("release", `,"reason":"why"`).bad("release takes no reason"),
		verb("ack", `,"request_id":"`+letters(kib+1)+`"`).gets(api.TooLarge, "request_id"),
		send("ack.g."+absent, `{"receipts":[]}`).bad("0 receipts"),
		send("ack.g."+absent, `{"receipts":"r"}`).bad("give a list"),

		ack(foreign).bad("is not from"),
		ack("").bad("is not a receipt"),
		ack("not base64").bad("is not a receipt"),
		ack(foreign[:12]).bad("is not a receipt"),
		ack(foreign + "AAAA").bad("is not a receipt"),
		ack("B" + foreign[1:]).bad("is not a receipt"),
		ack(api.Receipt(letters(200))).bad("is not a receipt"),
	}
}

// forward returns a forward from the absent topic, with one sound message and then one that has some more fields.
func forward(fields string) sample {
	return send("forward.g."+absent, `{"receipt":"r","publish":[{"topic":"t"},{"topic":"t",`+fields+`}]}`)
}

func forwardSamples() []sample {
	samples := []sample{
		send("forward.g."+absent, `{"receipt":"r"}`).passes(),
		forward(`"body":null,"body_base64":"AA==","headers":{"A!~":"1","B":["2"],"Nats-TTL":"never"}`).passes(),
		forward(`"body":"b","body_base64":"AA=="`).bad("message 2 of the forward: it has both"),
		forward(`"body_base64":"AA"`).bad("not base64"),
		forward(`"body_base64":true`).bad(`"publish.body_base64" cannot be a JSON bool; give a string of base64`),
		forward(`"body":["` + "\xff" + `"]`).bad("UTF-8"),
		forward(`"headers":[]`).bad("give an object"),
		forward(`"headers":{"A":1}`).bad("a header's value"),
		forward(`"headers":{"A":"1\n2"}`).bad("line break"),
		forward(`"headers":{"Nats-Msg-Id":"i"}`).bad("leave the id out"),
		forward(`"headers":{"Detq-Key":"a"},"key":"b"`).bad("twice"),
		forward(`"headers":{"Nats-Rollup":"all"}`).bad("cannot do"),
		forward(`"delay":"366d"`).bad("delay"),
		forward(`"key":"`+letters(kib+1)+`"`).gets(api.TooLarge, "key"),
		forward(`"topic":"a b"`).gets(api.BadName, "message 2"),
		forward(`"id":"i"`).bad("receipt, publish [topic, key, headers, body, body_base64, partition, delay, ttl, subject, priority, at, time]"),
		send("forward.g."+absent, `{"publish":[1]}`).bad("give an object"),
		send("forward.g."+topic, `{"receipt":"r"}`).bad("is not a receipt"),
	}
	for _, name := range []string{"", "A B", "A:", "é", `A\u007f`} {
		samples = append(samples, forward(`"headers":{"`+name+`":"1"}`).bad("a header's name"))
	}
	return samples
}

func readSamples() []sample {
	from := func(value string, want api.Position) sample {
		return send("read."+absent, `{"from":`+value+`}`).means(&api.Read{Topic: absent, From: want})
	}
	at := func(hour, minute, second int) api.Position {
		return api.Position{Since: wire.Stamp(time.Date(2026, 1, 31, hour, minute, second, 0, time.UTC).UnixNano())}
	}
	return []sample{
		send("read."+absent, `{"partition":2,"from":7,"max":10000}`).means(
			&api.Read{Topic: absent, Partition: 2, From: api.Position{Offset: 7}, Max: new(10000)}),
		from(`"7"`, api.Position{Offset: 7}),
		from(`null`, api.Position{}),
		from(`"earliest"`, api.Position{}),
		from(`"Latest"`, api.Position{Offset: api.End}),
		from(`"2026-01-31T12:00:05Z"`, at(12, 0, 5)),
		from(`"2026-01-31T12:00:05+02:00"`, at(10, 0, 5)),
		from(`"2026-01-31T12:30"`, at(12, 30, 0)),
		from(`"2026-01-31 12:30"`, at(12, 30, 0)),
		from(`"2026-01-31"`, at(0, 0, 0)),
		from(`"1960-01-31"`, api.Position{}),

		send("read."+absent, `{"from":-1}`).bad("neither an offset nor a time"),
		send("read."+absent, `{"from":"2026-02-30"}`).bad("neither an offset nor a time"),
		send("read."+absent, `{"max":0}`).bad("max is 0"),
		send("read."+absent, `{"max":10001}`).bad("max is 10001"),
		send("read."+topic, `{"partition":1}`).bad("no partition 1"),
		send("read."+topic, `{"partition":-1}`).bad("no partition -1"),
	}
}

func adminSamples() []sample {
	admin := func(action, name, fields string) sample {
		return send("admin."+action, fmt.Sprintf(`{"topic":%q%s}`, name, fields))
	}
	const tuned = `,"group":"` + tunedGroup + `"`
	samples := []sample{
		admin("group.seek", absent, `,"group":"g","to":"2026-01-31","partition":2,"request_id":"`+letters(kib)+`"`).passes(),
		admin("group.redrive", absent, `,"group":"g","count":1,"include_earlier":true,"key":"`+letters(kib)+`"`).passes(),
		admin("topic.show", absent, `,"max":1`).passes(),

		admin("topic.rename", topic, "").bad(`no action "topic.rename"`),
		send("admin.cluster.reboot", "").bad("no action"),
		send("admin", "").bad("no action"),
		send("admin.topic.delete", "").bad(`needs the field "topic"`),
		send("admin.cluster.drain", "").bad(`needs the field "node"`),
		send("admin.cluster.drain", `{"node":"`+letters(65)+`"}`).gets(api.BadName, "node"),
		admin("topic.update", topic, `,"settings":{}`).bad(`needs the field "settings"`),
		admin("group.seek", topic, tuned).bad(`needs the field "to"`),
		admin("group.delete", topic, "").bad(`needs the field "group"`),
		admin("topic.create", "a b", "").gets(api.BadName, "topic"),
		admin("group.create", "a b", tuned).gets(api.BadName, "topic"),
		admin("group.create", topic, `,"group":"a.b"`).gets(api.BadName, "group"),
		admin("topic.purge", topic, `,"request_id":"`+letters(kib+1)+`"`).gets(api.TooLarge, "request_id"),
		admin("topic.show", topic, `,"max":0`).bad("max is 0"),
		admin("group.redrive", topic, tuned+`,"count":0`).bad("count is 0"),
		admin("group.redrive", topic, tuned+`,"cursor":"next"`).bad("not a cursor"),
		admin("group.redrive", topic, tuned+`,"key":"`+letters(kib+1)+`"`).gets(api.TooLarge, "key"),
		admin("group.seek", topic, tuned+`,"to":"2100-01-01"`).bad("in the future"),
		admin("group.seek", topic, tuned+`,"to":"latest","partition":1`).bad("no partition 1"),
		admin("group.create", topic, `,"group":"late","settings":{"start":"2100-01-01"}`).bad("in the future"),
		admin("topic.update", topic, `,"settings":[]`).bad("give an object"),
	}
	for _, stray := range []string{
		`"group":"g"`, `"settings":{"ttl":"1d"}`, `"to":1`, `"partition":0`, `"key":""`, `"count":1`, `"cursor":"c"`, `"node":"n1"`,
		`"lost":["n1"]`, `"accept_loss":true`, `"include_earlier":true`, `"max":1`,
	} {
		samples = append(samples, admin("topic.delete", topic, ","+stray).bad("takes no field"))
	}
	return samples
}
