package api

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/detq/detq/internal/wire"
)

func TestLaterSettingsAreReadOrRefusedWithARemedy(t *testing.T) {
	for _, c := range []struct{ name, given, shown, refusal string }{
		{name: "rate", given: "50/s", shown: "50/s"},
		{name: "rate", given: "100 / Min", shown: "100/m"},
		{name: "rate", given: "1/10s", shown: "1/10s"},
		{name: "rate", given: "50", refusal: "such as 50/s"},
		{name: "rate", given: "0/s", refusal: "or none"},
		{name: "rate", given: "0.5/s", refusal: "1/10s"},
		{name: "rate", given: "2000/1ms", refusal: "at most 1000000/s"},
		{name: "filter", given: "b.>, a.*,b.>", shown: "a.*,b.>"},
		{name: "filter", given: "", shown: "none"},
		{name: "filter", given: "orders*", refusal: "whole word"},
		{name: "filter", given: "a.>.b", refusal: "last word"},
		{name: "filter", given: "a,,b", refusal: "empty"},
		{name: "max-leased", given: "0", shown: "none"},
		{name: "max-leased", given: "-1", refusal: "from 1 to"},
		{name: "max-lease", given: "90s", shown: "1m30s"},
		{name: "max-lease", given: "5", refusal: "such as 500ms"},
		{name: "expire-after", given: "10ms", refusal: "give 1s to"},
		{name: "retain", given: "Forever", shown: "forever"},
		{name: "retain", given: "always", refusal: "or forever"},
		{name: "on-full", given: "Drop-Oldest", shown: "drop-oldest"},
		{name: "on-full", given: "drop", refusal: `"refuse" "drop-oldest"`},
		{name: "max-messages", given: "1e6", refusal: "whole number"},
	} {
		canonical := GroupSchema.Canonical
		if slices.ContainsFunc(TopicSchema, func(s Setting[TopicSettings]) bool { return s.Name == c.name }) {
			canonical = TopicSchema.Canonical
		}
		got, err := canonical(Settings{c.name: SettingValue(c.given)})
		if string(got[c.name]) != c.shown || err != nil && !strings.Contains(err.Description, c.refusal) {
			t.Errorf("%s %q: got %q, error %v; want %q, or an error with %q", c.name, c.given, got[c.name], err, c.shown, c.refusal)
		}
	}
}

func TestLaterSettingsSurviveJSON(t *testing.T) {
	topic, _ := TopicSchema.Parse(Settings{"retain": "forever", "on-full": "drop-oldest", "max-messages": "7", "subjects": "a.>"})
	group, _ := GroupSchema.Parse(Settings{"rate": "3/7s", "filter": "a.*", "max-leased": "2", "max-lease": "1h", "expire-after": "7d"})
	type both struct {
		Topic TopicSettings
		Group GroupSettings
	}
	var got both
	err := json.Unmarshal(MustMarshal(both{topic, group}), &got)
	if err != nil || !reflect.DeepEqual(got, both{topic, group}) || got.Topic.Retain != Forever {
		t.Errorf("got %+v, error %v; want %+v", got, err, both{topic, group})
	}
}

func TestVersion1TakesALaterSettingOnlyWithItsDefault(t *testing.T) {
	known, later := TopicSchema.ForVersion1(Settings{"on-full": "refuse", "ttl": "1w"})
	if !maps.Equal(known, Settings{"ttl": "7d"}) || later != "" {
		t.Errorf("got %v and %q", known, later)
	}
	for name, value := range (Settings{"retain": "forever", "max-messages": "1"}) {
		if _, later := TopicSchema.ForVersion1(Settings{name: value}); !strings.Contains(later, name) {
			t.Errorf("%s %s: got %q", name, value, later)
		}
	}
}

// extendedMessage has all that Kafka's protocol keeps apart.
func extendedMessage() Message {
	return Message{Published: time.Unix(5, 0).UTC(), Record: wire.Record{
		Key:       "\xff\x00",
		Headers:   []wire.Header{{Name: "a", Value: "text"}, {Name: "b", Null: true}, {Name: "b", Value: "\xfe"}},
		Body:      []byte{},
		Extension: wire.Extension{Subject: "orders.eu", Priority: 3, Time: 7, NullBody: true},
	}}
}

func TestJSONKeepsBinaryAndNullParts(t *testing.T) {
	emptyKey := extendedMessage()
	emptyKey.Key = ""
	emptyKey.EmptyKey = true
	for _, want := range []Message{extendedMessage(), emptyKey} {
		var got Message
		err := json.Unmarshal(MustMarshal(want), &got)
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, error %v; want %+v", got, err, want)
		}
	}
}

func TestOnlyAClientThatAsksGetsAPackedReplyWithTheLaterFields(t *testing.T) {
	sent := &Messages{Messages: []Message{extendedMessage()}, MaxLease: 9}
	for _, extended := range []bool{false, true} {
		data := EncodePacked(nil, sent, extended)
		var got Messages
		if err := wire.Decode(data, &got); err != nil {
			t.Fatal(err)
		}
		isOldFormat := data[0] == packedVersion
		if m := got.Messages[0]; isOldFormat == extended || m.IsExtended() != extended || (got.MaxLease != 0) != extended || m.Key != sent.Messages[0].Key {
			t.Errorf("extended %t: got format %d with %+v", extended, data[0], got)
		}
	}
}
