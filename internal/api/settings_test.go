package api

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestSettingsAreParsed(t *testing.T) {
	var request Admin
	if err := Unmarshal([]byte(`{"settings":{"partitions":1024,"replicas":"7","confirm":"every-replica"}}`), &request); err != nil {
		t.Fatal(err)
	}
	topic, err := TopicSchema.Parse(request.Settings)
	if err != nil || topic.Partitions != 1024 || topic.Replicas != 7 || topic.Confirm != EveryReplica {
		t.Errorf("got %+v, error %v", topic, err)
	}
	group, err := GroupSchema.Parse(Settings{"lease": "1ms", "backoff": "0s, 1d", "start": "latest"})
	if err != nil || group.Lease != Duration(time.Millisecond) || group.Backoff.String() != "0s,24h" || group.Start != Latest {
		t.Errorf("got %+v, error %v", group, err)
	}
}

func TestDefaults(t *testing.T) {
	checkDefaults(t, TopicSchema)
	checkDefaults(t, GroupSchema)
}

// checkDefaults checks that the defaults parse, are shown as help gives them, and survive JSON.
func checkDefaults[T any](t *testing.T, schema Schema[T]) {
	t.Helper()
	parsed, refusal := schema.Parse(nil)
	if refusal != nil {
		t.Fatal(refusal)
	}
	for _, s := range schema {
		if got := s.Show(&parsed); got != s.Default {
			t.Errorf("the default of %s is %q, but is shown as %q", s.Name, s.Default, got)
		}
	}
	var again T
	if err := json.Unmarshal(MustMarshal(parsed), &again); err != nil || !reflect.DeepEqual(again, parsed) {
		t.Errorf("%+v came back as %+v, error %v", parsed, again, err)
	}
}

func TestBadSettings(t *testing.T) {
	topic := func(s Settings) *Error { _, err := TopicSchema.Parse(s); return err }
	group := func(s Settings) *Error { _, err := GroupSchema.Parse(s); return err }
	for _, tc := range []struct {
		parse               func(Settings) *Error
		name, value, remedy string
	}{
		{topic, "partition", "4", "partitions"},
		{topic, "partitions", "0", "1 to 1024"},
		{topic, "partitions", "1025", "1 to 1024"},
		{topic, "partitions", "", "whole number"},
		{topic, "replicas", "8", "1 to 7"},
		{topic, "confirm", "all", "every-replica"},
		{topic, "dedup-window", "366d", "365d"},
		{group, "colour", "red", "lease"},
		{group, "order", "random", "give one of"},
		{group, "lease", "0s", "1ms to 12h"},
		{group, "lease", "30", "such as"},
		{group, "backoff", "1s,,2s", "such as"},
		{group, "backoff", strings.Repeat("1s,", maxBackoffSteps) + "1s", "at most"},
		{group, "start", "middle", "earliest"},
	} {
		given := Settings{tc.name: SettingValue(tc.value)}
		wantRefusal(t, given, tc.parse(given), BadRequest, tc.name, tc.remedy)
	}
}

func TestDifferencesCompareValuesNotSpellings(t *testing.T) {
	have, _ := TopicSchema.Parse(Settings{"partitions": "2", "replicas": "auto", "dedup-window": "60s"})
	wanted, _ := TopicSchema.Parse(Settings{"partitions": "4", "replicas": "3", "dedup-window": "1m"})
	if got, want := TopicSchema.Differences(&have, &wanted), "partitions is 2, not 4; replicas is auto, not 3"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
