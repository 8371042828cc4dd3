package api

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/detq/detq/internal/testutil/fuzztest"
	"github.com/detq/detq/internal/wire"
)

var fuzzRecord = wire.Record{ID: "id", Key: "k", Headers: []wire.Header{{Name: "A", Value: "b"}}, Body: []byte("text")}

func FuzzSize(f *testing.F) {
	for _, size := range []Size{0, 1, 1536, 512 << 10, 10e9, maxSize} {
		f.Add(size.String())
	}
	f.Fuzz(func(t *testing.T, text string) {
		var size, again Size
		if size.UnmarshalText([]byte(text)) != nil {
			return
		}
		if err := again.UnmarshalText([]byte(size.String())); size > maxSize || err != nil || again != size {
			t.Fatalf("%q is %d, printed as %s, and read again as %d with error %v", text, size, size, again, err)
		}
	})
}

func FuzzPosition(f *testing.F) {
	for _, p := range []Position{{}, {Offset: 42}, {Offset: End}, PositionAt(time.Unix(1_900_000_000, 7))} {
		f.Add(strings.Trim(string(MustMarshal(p)), `"`))
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, refusal := ParsePosition(text)
		if refusal != nil {
			wantRefusal(t, text, refusal, BadRequest)
			return
		}
		var again Position
		if err := json.Unmarshal(MustMarshal(p), &again); p.Since < 0 || err != nil || again != p {
			t.Fatalf("%q is %+v, and came back as %+v with error %v", text, p, again, err)
		}
	})
}

func FuzzSettings(f *testing.F) {
	for _, s := range TopicSchema {
		f.Add(s.Name, s.Default)
	}
	for _, s := range GroupSchema {
		f.Add(s.Name, s.Default)
	}
	f.Add("start", time.Unix(1_900_000_000, 7).UTC().Format(time.RFC3339Nano))
	f.Fuzz(func(t *testing.T, name, value string) {
		settingsSurvive(t, TopicSchema, Settings{name: SettingValue(value)})
		settingsSurvive(t, GroupSchema, Settings{name: SettingValue(value)})
	})
}

// settingsSurvive checks that what is accepted comes back both from how it is shown, and from the catalog's JSON.
func settingsSurvive[T any](t *testing.T, schema Schema[T], given Settings) {
	t.Helper()
	parsed, refusal := schema.Parse(given)
	if refusal != nil {
		wantRefusal(t, given, refusal, BadRequest)
		return
	}
	shown := Settings{}
	for _, s := range schema {
		shown[s.Name] = SettingValue(s.Show(&parsed))
	}
	var stored T
	again, refusal := schema.Parse(shown)
	if err := json.Unmarshal(MustMarshal(parsed), &stored); refusal != nil || err != nil || !reflect.DeepEqual(again, parsed) ||
		!reflect.DeepEqual(stored, parsed) {
		t.Fatalf("%+v came back as %+v with error %v, and from JSON as %+v with error %v", parsed, again, refusal, stored, err)
	}
}

func FuzzReceipt(f *testing.F) {
	f.Add(string(ReceiptFields{}.Receipt()))
	f.Add(string(ReceiptFields{Cluster: 1<<63 | 5, Shard: wire.ShardOf(9, 3), Group: 7,
		LeaseRef: wire.LeaseRef{Offset: End, Lease: 1 << 40}}.Receipt()))
	f.Fuzz(func(t *testing.T, text string) {
		if fields, ok := Receipt(text).Fields(); ok {
			if again, ok := fields.Receipt().Fields(); !ok || again != fields {
				t.Fatalf("%+v came back as %+v", fields, again)
			}
		}
	})
}

func FuzzHeaders(f *testing.F) {
	for _, name := range []string{IDHeader, TTLHeader, KeyHeader, PartitionHeader, DelayHeader, ReasonHeader, "Nats-Expected-Stream",
		"Mine"} {
		f.Add(name, "3", DelayHeader, Duration(time.Second).String())
	}
	f.Fuzz(func(t *testing.T, name1, value1, name2, value2 string) {
		given := []wire.Header{{Name: name1, Value: value1}, {Name: name2, Value: value2}}
		p := Publish{Topic: "3"}
		if refusal := p.TakeCheckedHeaders(given); refusal != nil {
			wantRefusal(t, given, refusal, BadRequest)
			return
		}
		// A consumer may publish what it has got, and that must ask for nothing.
		var again Publish
		if refusal := again.TakeCheckedHeaders(p.Headers); refusal != nil || !slices.Equal(again.Headers, p.Headers) || p.Delay < 0 ||
			p.TTL < 0 {
			t.Fatalf("%+v gave %+v, whose headers gave %+v with error %v", given, p, again, refusal)
		}
	})
}

func FuzzDeadLetter(f *testing.F) {
	origin := OriginOf("orders", "billing")
	for _, h := range DeadLetter(wire.Record{}, origin, 3, wire.Delivery{Offset: 42, Attempt: 2}, "it broke").Headers {
		f.Add(h.Value)
	}
	f.Fuzz(func(t *testing.T, text string) {
		reason := CleanReason(text)
		if len(reason) > MaxReasonBytes || !utf8.ValidString(reason) || strings.ContainsFunc(reason, unicode.IsControl) {
			t.Fatalf("%q was cleaned to %q", text, reason)
		}
		record, p, offset, ok := FromDeadLetter(wire.Record{Headers: []wire.Header{{Name: OriginHeader, Value: text}}}, origin)
		if !ok {
			return
		}
		again, p2, offset2, ok := FromDeadLetter(DeadLetter(record, origin, p, wire.Delivery{Offset: offset}, reason), origin)
		if !ok || p2 != p || offset2 != offset || len(again.Headers) > 0 {
			t.Fatalf("%d/%d came back as %d/%d, with the headers %+v", p, offset, p2, offset2, again.Headers)
		}
	})
}

func FuzzBatch(f *testing.F) {
	records := wire.Records(nil).Append(fuzzRecord.Append(nil)).Append(new(wire.Record).Append(nil))
	f.Add(wire.Encode(nil, &Batch{}))
	f.Add(wire.Encode(nil, &Batch{TopicID: 1, Partition: 2,
		Publish: wire.Publish{Producer: 3, Sequence: 5, Floor: 4, Count: 2, Records: records}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		batch := fuzztest.Decode[Batch](t, data)
		if batch == nil {
			return
		}
		for _, raw := range (wire.Batch{Count: batch.Count, Records: batch.Records}).All() {
			// Brokers act on the head of a record whose whole the front end has checked.
			head := raw.Head()
			if r := fuzztest.Decode[wire.Record](t, raw); r != nil &&
				(string(head.ID) != r.ID || string(head.Key) != r.Key || head.Delay != r.Delay || head.TTL != r.TTL || head.Only != r.Only) {
				t.Fatalf("%+v has the head %+v", r, head)
			}
		}
	})
}

func FuzzMessage(f *testing.F) {
	f.Add(MustMarshal(Message{Receipt: "r", Partition: 1, Offset: 2, Attempt: 3, Published: time.Unix(1_900_000_000, 7).UTC(),
		Record: fuzzRecord}))
	f.Add(MustMarshal(Message{Record: wire.Record{Body: []byte{0, 0xff}}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		var m, again Message
		if json.Unmarshal(data, &m) != nil {
			return
		}
		m.Published = time.Time{} // Go reads times that it will not write.
		if err := json.Unmarshal(MustMarshal(m), &again); err != nil || !reflect.DeepEqual(again, m) {
			t.Fatalf("%+v came back as %+v, error %v", m, again, err)
		}
	})
}

func FuzzForward(f *testing.F) {
	f.Add(MustMarshal(Forward{Receipt: "r", Publish: []Outgoing{
		{Topic: "a", Key: "k", Body: "text", Headers: map[string]HeaderValues{"A": {"b", "c"}, TTLHeader: {"60"}}},
		{Topic: "b", BodyBase64: []byte{0xff}, Partition: new(1), Delay: Duration(time.Second)},
	}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		refusedOrStable[Forward](t, data)
		var forward Forward
		if Unmarshal(data, &forward) != nil {
			return
		}
		for _, o := range forward.Publish {
			if p, refusal := o.Publish(); refusal == nil {
				refusal = o.From(p)
				if again, second := o.Publish(); refusal != nil || second != nil || !reflect.DeepEqual(again, p) {
					t.Fatalf("%+v came back as %+v, errors %v and %v", p, again, refusal, second)
				}
			}
		}
	})
}
