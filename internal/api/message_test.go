package api

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/detq/detq/internal/wire"
)

func TestABodyIsTextOrBase64(t *testing.T) {
	for body, want := range map[string]string{
		"":            `"body":""`,
		"héllo <&>":   `"body":"héllo <&>"`,
		"a\tb\r\n":    `"body":"a\tb\r\n"`,
		"\x00":        `"body_base64":"AA=="`,
		"\x1b[0m":     `"body_base64":"G1swbQ=="`,
		"caf\xe9":     `"body_base64":"Y2Fm6Q=="`,
		`{"json":[]}`: `"body":"{\"json\":[]}"`,
	} {
		m := Message{
			Receipt: "r", Partition: 1, Offset: 2, Attempt: 3, Published: time.Unix(4, 5).UTC(),
			Record: wire.Record{ID: "id", Key: "key", Body: []byte(body), Headers: []wire.Header{
				{Name: "A", Value: "2"}, {Name: "A", Value: "1"}, {Name: "B", Value: ""},
			}},
		}
		data := MustMarshal(m)
		if !strings.Contains(string(data), want) || strings.Count(string(data), `"body`) != 1 {
			t.Errorf("%q: got %s; want %s as its only body", body, data, want)
		}
		var again Message
		if err := json.Unmarshal(data, &again); err != nil || !reflect.DeepEqual(again, m) {
			t.Errorf("%+v came back as %+v, error %v", m, again, err)
		}
	}
}

func TestAMessageTellsWhenItIsDueAndExpires(t *testing.T) {
	m := Message{Published: time.Unix(0, 0).UTC(), Record: wire.Record{Delay: time.Hour, TTL: day, Only: 7, Body: []byte("m")}}
	data := MustMarshal(m)
	if want := `"due":"1970-01-01T01:00:00Z","expires":"1970-01-02T00:00:00Z","only_group":7`; !strings.Contains(string(data), want) {
		t.Errorf("%s lacks %s", data, want)
	}
	var again Message
	if err := json.Unmarshal(data, &again); err != nil || !reflect.DeepEqual(again, m) {
		t.Errorf("%+v came back as %+v, error %v", m, again, err)
	}
}

func TestAMessageHasEveryFieldEvenIfEmpty(t *testing.T) {
	data := string(MustMarshal(Message{}))
	for _, want := range []string{
		`"receipt":""`, `"partition":0`, `"offset":0`, `"attempt":0`, `"key":""`, `"id":""`, `"headers":{}`, `"published":"`,
	} {
		if !strings.Contains(data, want) {
			t.Errorf("%s lacks %s", data, want)
		}
	}
}

func TestAMessageNeedsExactlyOneBody(t *testing.T) {
	for _, data := range []string{`{}`, `{"body":"a","body_base64":"YQ=="}`, `{"body_base64":"!"}`} {
		if json.Unmarshal([]byte(data), new(Message)) == nil {
			t.Errorf("%s was accepted", data)
		}
	}
}
