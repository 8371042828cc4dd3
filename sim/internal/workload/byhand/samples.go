package byhand

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/natscodec"
	"github.com/detq/detq/internal/wire"
)

// The limits in the samples are written out as docs/limits.md has them, and not taken from the product.

const (
	day = 24 * time.Hour
	kib = 1 << 10
	mib = 1 << 20
)

// smallSamples are shared by all runs of a process, so nobody changes them.
var smallSamples = sync.OnceValue(func() []sample {
	return slices.Concat(
		subjectSamples(), headerSamples(), extensionSamples(), durationSamples(), batchSamples(),
		fetchSamples(), verbSamples(), forwardSamples(), readSamples(), adminSamples(), settingSamples())
})

func letters(n int) string { return strings.Repeat("x", n) }

// refusedBody is the body of messages that must never be stored.
const refusedBody = "refused"

func subjectSamples() []sample {
	garbled := send("pub."+topic, refusedBody).bad("headers cannot be read")
	garbled.GarbledHeaders = true
	return []sample{
		garbled,
		send("publish."+topic, refusedBody).bad(`"publish"`),
		send("."+topic, "").bad("no verb"),
		send("backup", "{}").bad("detq backup"),
		send("backup.now", "\x01").bad("detq backup"),
		send("fetch."+group, "").bad("<group>.<topic>"),
		send("ack."+group, "").bad("<group>.<topic>"),
		send("forward", "").bad("<group>.<topic>"),
		send("fetch.g."+absent, "").with("Detq-Key", "k").bad(`"Detq-Key"`),
		send("fetch.g."+absent, "").with("Trace-Id", "a1").passes(),

		send("pub.AZaz09_-.b", "").passes(),
		send("pub."+letters(200), "").passes(),
		send("pub."+letters(201), "").gets(api.BadName, "xxx..."),
		send("pub.dlq."+letters(1020), "").passes(),
		send("pub.dlq."+letters(1021), "").gets(api.BadName, ""),
		send("pub", "").gets(api.BadName, ""),
		send("pub.a..b", "").gets(api.BadName, `"a..b"`),
		send("pub.a.", "").gets(api.BadName, ""),
		send("pub.café", "").gets(api.BadName, ""),
		send("pub.a/b.c", "").gets(api.BadName, ""), send("pub.a:", "").gets(api.BadName, ""), send("pub.a@", "").gets(api.BadName, ""),
		send("pub.a[", "").gets(api.BadName, ""), send("pub.a`", "").gets(api.BadName, ""), send("pub.a{", "").gets(api.BadName, ""),
		send("fetch."+letters(64)+"."+absent, "").passes(),
		send("fetch."+letters(65)+"."+absent, "").gets(api.BadName, "group"),
		send("fetch.g.a+b", "").gets(api.BadName, "topic"),
		send("ack.g+."+absent, `{"receipts":["r"]}`).gets(api.BadName, "group"),
		send("forward.g+."+absent, "").gets(api.BadName, "group"),
		send("read.a+b", "").gets(api.BadName, "topic"),
		send("fetch.nobody."+topic, "").gets(api.GroupNotFound, `"nobody"`),
	}
}

// published returns the request for a publish of the body "b" to the absent topic.
func published(record wire.Record) *api.Publish {
	record.Body = []byte("b")
	return &api.Publish{Topic: absent, Record: record}
}

func headerSamples() []sample {
	valid, refused := send("pub."+absent, "b"), send("pub."+topic, refusedBody)
	immortal, placed := published(wire.Record{}), published(wire.Record{})
	immortal.NeverExpires = true
	placed.Partition = new(3)
	wrongStream := refused.with("Nats-Expected-Stream", "other").bad(`"other"`)
	wrongStream.errCode = 10060
	notFound := valid.with("Nats-Expected-Stream", absent).means(published(wire.Record{}))
	notFound.errCode = 10059

	samples := []sample{
		wrongStream, notFound,
		valid.with("Nats-Msg-Id", "i", "Detq-Key", "k").means(published(wire.Record{ID: "i", Key: "k"})),
		valid.with("nats-msg-id", "i", "DETQ-KEY", "k").means(published(wire.Record{ID: "i", Key: "k"})),
		valid.with("Detq-Partition", "3").means(placed),
		valid.with("Nats-TTL", "90").means(published(wire.Record{TTL: 90 * time.Second})),
		valid.with("Nats-TTL", "1h", "Detq-Delay", "59m").means(published(wire.Record{TTL: time.Hour, Delay: 59 * time.Minute})),
		valid.with("Nats-TTL", "never").means(immortal),
		valid.with("Nats-TTL", "36500d").means(published(wire.Record{TTL: 36500 * day})),
		valid.with("Detq-Delay", "365d").means(published(wire.Record{Delay: 365 * day})),
		valid.with("Detq-Key", letters(kib), "Nats-Msg-Id", letters(kib)).passes(),
		valid.with("B", "2", "B", "1", "A", "").means(published(wire.Record{
			Headers: []wire.Header{{Name: "A"}, {Name: "B", Value: "2"}, {Name: "B", Value: "1"}},
		})),

		refused.with("Nats-TTL", "36500d1s").bad("TTL"),
		refused.with("Detq-Delay", "365d1s").bad("delay"),
		refused.with("Nats-TTL", "1h", "Detq-Delay", "1h").bad("before its delay"),
		refused.with("Nats-TTL", "soon").bad("Nats-TTL"),
		refused.with("Detq-Delay", "5").bad("Detq-Delay"),
		refused.with("Detq-Partition", "first").bad(`"first"`),
		refused.with("Detq-Partition", "1").bad("no partition 1"),
		refused.with("Detq-Partition", "-1").bad("no partition -1"),
		refused.with("Detq-Key", letters(kib+1)).gets(api.TooLarge, "key"),
		refused.with("Nats-Msg-Id", letters(kib+1)).gets(api.TooLarge, "id"),
		refused.with("Detq-Key", "\xff").bad("UTF-8"),
		refused.with("Nats-Msg-Id", "\xff").bad("UTF-8"),
		refused.with("Trace-Id", "\xff").bad("UTF-8"),
		refused.with("\xff", "a1").bad("UTF-8"),
		refused.with("Nats-TTL", "never", "Nats-TTL", "1h").bad("twice"),
		refused.with("Detq-Colour", "1").bad("not known"),
		refused.with("Detq-", "1").bad("not known"),
	}
	for _, name := range []string{"Nats-Msg-Id", "Detq-Key", "Detq-Delay", "Nats-TTL"} {
		samples = append(samples, refused.with(name, "1s", name, "2s").bad("twice"))
	}
	samples = append(samples, refused.with("Detq-Partition", "0", "detq-partition", "0").bad("twice"))
	for _, name := range []string{"Nats-Expected-Last-Sequence", "Nats-Schedule-Target", "Nats-Batch-Id", "Nats-Rollup", "nats-incr"} {
		samples = append(samples, refused.with(name, "1").bad("cannot do"))
	}
	for _, name := range []string{"Detq-Origin", "Detq-Attempts", "Detq-Reason", "Nats-Trace-Dest", "Detq"} {
		samples = append(samples, valid.with(name, "1").means(published(wire.Record{Headers: []wire.Header{{Name: name, Value: "1"}}})))
	}
	return samples
}

// extensionSamples have the headers that give a message a subject, a priority and times.
func extensionSamples() []sample {
	valid, refused := send("pub."+absent, "b"), send("pub."+topic, refusedBody)
	extended := func(extension wire.Extension) *api.Publish { return published(wire.Record{Extension: extension}) }
	const utcNoon = "2026-01-31T12:00:00Z"
	noon := wire.Stamp(time.Date(2026, time.January, 31, 12, 0, 0, 0, time.UTC).UnixNano())
	samples := []sample{
		valid.with("Detq-Subject", "orders.eu").means(extended(wire.Extension{Subject: "orders.eu"})),
		valid.with("detq-subject", "café.a*b").means(extended(wire.Extension{Subject: "café.a*b"})),
		valid.with("Detq-Subject", letters(kib)).passes(),
		valid.with("Detq-Subject", "x"+strings.Repeat(".x", 63)).passes(),
		valid.with("Detq-Priority", "0").means(published(wire.Record{})),
		valid.with("DETQ-PRIORITY", "9").means(extended(wire.Extension{Priority: 9})),
		valid.with("Detq-At", utcNoon).means(extended(wire.Extension{At: noon})),
		valid.with("Detq-At", "2026-01-31T14:00:00+02:00").means(extended(wire.Extension{At: noon})),
		valid.with("Detq-Time", utcNoon).means(extended(wire.Extension{Time: noon})),
		valid.with("Detq-Time", "2026-01-31T12:00:00.000000001Z").means(extended(wire.Extension{Time: noon + 1})),

		refused.with("Detq-Subject", "orders.*").bad("wildcard"),
		refused.with("Detq-Subject", "orders.>").bad("wildcard"),
		refused.with("Detq-Subject", "orders..eu").bad("empty"),
		refused.with("Detq-Subject", "orders eu").bad("space"),
		refused.with("Detq-Subject", "\xff").bad("UTF-8"),
		refused.with("Detq-Subject", letters(kib+1)).bad("too long"),
		refused.with("Detq-Subject", "x"+strings.Repeat(".x", 64)).bad("too long"),
		refused.with("Detq-At", "2026-01-31 12:00").bad("zone"),
		refused.with("Detq-At", "soon").bad("Detq-At"),
		refused.with("Detq-Time", "yesterday").bad("Detq-Time"),
		refused.with("Detq-At", utcNoon, "Detq-Delay", "1s").bad("give one"),
		refused.with("Detq-Subject", "a", "Detq-Subject", "b").bad("twice"),
		refused.with("Detq-Priority", "1", "Detq-Priority", "2").bad("twice"),
		refused.with("Detq-At", utcNoon, "Detq-At", utcNoon).bad("twice"),
		refused.with("Detq-Time", utcNoon, "Detq-Time", utcNoon).bad("twice"),
	}
	for _, priority := range []string{"10", "-1", "256", "1.5", "high", ""} {
		samples = append(samples, refused.with("Detq-Priority", priority).bad("from 0 to 9"))
	}
	return samples
}

func durationSamples() (samples []sample) {
	for _, valid := range []struct {
		text string
		is   time.Duration
	}{
		{"0s", 0}, {"500ms", 500 * time.Millisecond}, {"1h30m", 90 * time.Minute}, {"7d", 7 * day}, {"2w", 14 * day},
		{"1.5d", 36 * time.Hour}, {"1w2d12h", 9*day + 12*time.Hour}, {"0d", 0},
	} {
		samples = append(samples, send("pub."+absent, "b").with("Detq-Delay", valid.text).means(published(wire.Record{Delay: valid.is})))
	}
	for _, text := range []string{"", "-1s", "-1d", "d", "1d1w", "1h2d", "1d-1h", "1y", "40000w", "15000w2000000h"} {
		samples = append(samples, send("pub."+topic, refusedBody).with("Detq-Delay", text).bad("not a duration"))
	}
	return samples
}

func packed(request api.Request) sample {
	subject, data := natscodec.Encode(request)
	return send(subject, string(data))
}

// batch returns a batch of the SDK for the absent topic.
func batch(sequence, floor wire.Sequence, records ...wire.RawRecord) sample {
	b := &api.Batch{Topic: absent, TopicID: 1, Publish: wire.Publish{Producer: 1, Sequence: sequence, Floor: floor, Count: len(records)}}
	for _, record := range records {
		b.Records = b.Records.Append(record)
	}
	return packed(b)
}

func encoded(record wire.Record) wire.RawRecord { return wire.Encode(nil, &record) }

// batchSamples are what a faulty SDK might send. A front end must not let it pass off what only nodes may write.
func batchSamples() []sample {
	sound := encoded(wire.Record{Body: []byte("b")})
	return []sample{
		batch(1, 1, sound).passes(),
		batch(wire.MaxSequence, 1, sound).passes(),
		batch(wire.MaxSequence+1, 1, sound).bad(""),
		batch(1, 0, sound).bad(""),
		batch(1, 2, sound).bad(""),
		batch(1, 1, sound, wire.RawRecord("\xff")).bad("cannot be read"),
		batch(1, 1, sound, encoded(wire.Record{Source: 1})).bad("after its body"),
		batch(1, 1, encoded(wire.Record{Encrypted: true})).bad("only a node"),
		batch(1, 1, encoded(wire.Record{Only: 1})).bad("only a redrive"),
		batch(1, 1, encoded(wire.Record{Delay: -1})).bad("delay"),
		batch(1, 1, encoded(wire.Record{Headers: []wire.Header{{Name: "Nats-Rollup"}}})).bad("cannot travel"),
		packed(&api.Batch{Topic: "a+b"}).gets(api.BadName, ""),
		send("batch."+topic, "{}").bad("others use pub"),
		send("batch."+absent, "\x01\x01\x00seven..").bad("an id is cut off"), // The format, the topic, the partition, and most of a producer.
		send("fetch.g."+absent, "\x01\xff").bad("cannot be read"),
		send("fetch.g."+absent, "\x08").bad("format 8"),
		packed(&api.Fetch{Topic: absent, Group: group, Max: new(-1)}).bad("max is -1"),
		packed(&api.Fetch{Topic: absent, Group: group, Wait: -1}).bad(""),
		packed(&api.BackupRequest{}).bad("step"),
		packed(&api.BackupRequest{BackupOp: wire.BackupOp{Step: wire.CopyCatalog + 1}}).bad("step"),
	}
}
