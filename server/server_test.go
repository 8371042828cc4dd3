package server_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/server"
)

const testTimeout = time.Minute

// start runs a lone node with the topic orders and its group billing.
func start(t *testing.T, dir string) (*server.Server, *nats.Conn) {
	t.Helper()
	s, err := server.Start(server.Config{Data: dir, HTTP: "127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Stop(context.Background()); err != nil {
			t.Error(err)
		}
	})
	conn, err := nats.Connect(s.URL(), nats.NoReconnect())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	expect(t, conn, "admin.topic.create", `{"topic":"orders","group":"billing"}`, `"name":"orders"`)
	return s, conn
}

func expect(t *testing.T, conn *nats.Conn, subject, body, want string) {
	t.Helper()
	reply, err := conn.Request("detq."+subject, []byte(body), testTimeout)
	if err != nil || !strings.Contains(string(reply.Data), want) {
		t.Fatalf("%s %s: want %s, got %v, %v", subject, body, want, reply, err)
	}
}

func TestBadRequestsNameCauseAndRemedy(t *testing.T) {
	_, conn := start(t, t.TempDir())
	for _, c := range []struct {
		subject, body string
		header        nats.Header
		kind          api.Kind
		says          string
	}{
		{"pub.nowhere", "m", nil, api.TopicNotFound, "create it with: detq topic create nowhere"},
		{"fetch.nobody.orders", "", nil, api.GroupNotFound, "create it with: detq group create orders nobody"},
		{"pub.a$b", "m", nil, api.BadName, "use 1 to 200 of"},
		{"fetch.billing.orders", `{"max":`, nil, api.BadRequest, "not a valid JSON object"},
		{"fetch.billing.orders", `{"mux":1}`, nil, api.BadRequest, `unknown field "mux"; its fields are max, wait`},
		{"fetch.billing.orders", `{"max":0}`, nil, api.BadRequest, "give 1 to 10000"},
		{"fetch.billing.orders", `{"wait":5}`, nil, api.BadRequest, "give a string with a unit"},
		{"fetch.billing.orders", `{"wait":"61s"}`, nil, api.BadRequest, "give 0s to 1m"},
		{"fetch.billing.orders", "\x01\x01", nil, api.BadRequest, "send JSON, or use an SDK"},
		{"ack.billing.orders", "\x02", nil, api.BadRequest, "format 2"},
		{"fetch.billing", "", nil, api.BadRequest, "fetch.<group>.<topic>"},
		{"ack.billing.orders", `{}`, nil, api.BadRequest, "send 1 to 10000"},
		{"ack.billing.orders", `{"receipts":["x"]}`, nil, api.BadRequest, "is not a receipt"},
		{"pub.orders", strings.Repeat("x", 1<<20+1), nil, api.TooLarge, "split it"},
		{"pub.orders", "m", nats.Header{"Big": {strings.Repeat("x", 64<<10)}}, api.TooLarge, "move data into the body"},
		{"pub.orders", "m", nats.Header{"Detq-Key": {strings.Repeat("x", 1025)}}, api.TooLarge, "use its hash"},
		{"pub.orders", "m", nats.Header{"Detq-Colour": {"red"}}, api.BadRequest, "another prefix"},
		{"pub.orders", "m", nats.Header{"Detq-Partition": {"1"}}, api.BadRequest, "give 0 to 0"},
		{"pub.orders", "m", nats.Header{"Nats-Expected-Last-Sequence": {"1"}}, api.BadRequest, "send the message without it"},
		{"admin.topic.create", `{"topic":"t","settings":{"colour":1}}`, nil, api.BadRequest, "the settings are partitions"},
		{"admin.topic.juggle", "", nil, api.BadRequest, "there is no action"},
		{"pub.orders", "m", nats.Header{"Detq-Delay": {"366d"}}, api.BadRequest, "give 0s to 365d"},
		{"pub.orders", "m", nats.Header{"Nats-TTL": {"soon"}}, api.BadRequest, "Nats-TTL: \"soon\" is not a duration"},
		{"pub.orders", "m", nats.Header{"Nats-TTL": {"5"}, "Detq-Delay": {"5s"}}, api.BadRequest, "would expire after 5s"},
		{"batch.orders", "m", nil, api.BadRequest, "others use pub"},
		{"fetch.billing.orders", `{"cancel":true}`, nil, api.BadRequest, "add that fetch's request_id"},
		{"ack.billing.orders", `{"receipts":["x"],"delay":"1s"}`, nil, api.BadRequest, "ack takes no delay"},
		{"extend.billing.orders", `{"receipts":["x"],"lease":"13h"}`, nil, api.BadRequest, "give 0s to 12h"},
		{"forward.billing.orders", `{"publish":[]}`, nil, api.BadRequest, "is not a receipt"},
		{"forward.billing.orders", `{"publish":[{"topic":"nowhere"}]}`, nil, api.TopicNotFound, "detq topic create nowhere"},
		{"forward.billing.orders", `{"publish":[{"topic":"orders","colour":1}]}`, nil, api.BadRequest, `unknown field "colour"`},
		{"forward.billing.orders", `{"publish":[{"topic":"orders","headers":{"A":"b\r\nC: d"}}]}`, nil, api.BadRequest,
			"message 1 of the forward: the value"},
		{"admin.group.seek", `{"topic":"orders","group":"billing"}`, nil, api.BadRequest, `needs the field "to"`},
		{"admin.group.redrive", `{"topic":"orders","group":"billing","cursor":"x"}`, nil, api.BadRequest, "is not a cursor"},
		{"admin.topic.purge", `{"topic":"orders","group":"billing"}`, nil, api.BadRequest, `takes no field "group"`},
		{"juggle", "", nil, api.BadRequest, "there is no verb"},
	} {
		reply, err := conn.RequestMsg(&nats.Msg{Subject: "detq." + c.subject, Data: []byte(c.body), Header: c.header}, testTimeout)
		if err != nil {
			t.Fatal(c.subject, err)
		}
		var got api.ErrorReply
		if json.Unmarshal(reply.Data, &got) != nil || got.Error == nil || got.Error.Name != c.kind || got.Error.Retry ||
			!strings.Contains(got.Error.Description, c.says) {
			t.Errorf("%s: want %s with %q, got %s", c.subject, c.kind, c.says, reply.Data)
		} else if reply.Header.Get("Nats-Service-Error") != got.Error.Description ||
			reply.Header.Get("Nats-Service-Error-Code") != strconv.Itoa(got.Error.Code) {
			t.Errorf("%s: the headers %v disagree with %s", c.subject, reply.Header, reply.Data)
		}
	}
	expect(t, conn, "pub.orders", "m", `{"stream":"orders","seq":1,"partition":0,"duplicate":false}`)
}

func TestJetStreamClientUnderstandsErrors(t *testing.T) {
	_, conn := start(t, t.TempDir())
	js, err := jetstream.New(conn)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := js.Publish(t.Context(), "detq.pub.nowhere", nil); !errors.Is(err, jetstream.ErrStreamNotFound) {
		t.Fatalf("got %v", err)
	}
}

func TestAFetchWhoseClientHasGoneCostsNoAttempt(t *testing.T) {
	for _, fetch := range [][]byte{[]byte(`{"wait":"1m"}`), wire.Encode(nil, &api.Fetch{Wait: api.Duration(time.Minute)})} {
		_, conn := start(t, t.TempDir())
		gone, err := conn.SubscribeSync(nats.NewInbox())
		if err == nil {
			err = conn.PublishRequest("detq.fetch.billing.orders", gone.Subject, fetch)
		}
		expect(t, conn, "fetch.billing.orders", "", `{"messages":[]}`) // Requests keep their order, so the first fetch is waiting by now.
		if err := errors.Join(err, gone.Unsubscribe()); err != nil {
			t.Fatal(err)
		}
		expect(t, conn, "pub.orders", "m", `"seq":1`)
		expect(t, conn, "fetch.billing.orders", `{"wait":"1m"}`, `"attempt":1`)
	}
}

func TestProfilesAreServedOnlyOnRequest(t *testing.T) {
	for pprof, statuses := range map[bool]map[string]int{
		false: {"heap": http.StatusNotFound},
		true:  {"heap": http.StatusOK, "juggle": http.StatusNotFound, "profile?seconds=0": http.StatusBadRequest},
	} {
		s, err := server.Start(server.Config{Data: t.TempDir(), HTTP: "127.0.0.1:0", Pprof: pprof})
		if err != nil {
			t.Fatal(err)
		}
		for name, want := range statuses {
			if response, err := http.Get(s.HTTPURL() + "/debug/pprof/" + name); err != nil || response.Body.Close() != nil ||
				response.StatusCode != want {
				t.Errorf("%s, with Pprof %t: got %v, %v", name, pprof, response, err)
			}
		}
		if err := s.Stop(t.Context()); err != nil {
			t.Error(err)
		}
	}
}

func TestRestartKeepsMessages(t *testing.T) {
	dir := t.TempDir()
	s, conn := start(t, dir)
	if err := conn.Publish("detq.pub.orders", []byte{0xff}); err != nil { // No reply subject.
		t.Fatal(err)
	}
	expect(t, conn, "pub.orders", "text", `"seq":2`)
	if err := s.Stop(t.Context()); err != nil {
		t.Fatal(err)
	}
	_, conn = start(t, dir)
	expect(t, conn, "fetch.billing.orders", "", `"body_base64":"/w=="`)
	expect(t, conn, "read.orders", `{"from":2}`, `"body":"text"`)
}

func TestHTTPRoutes(t *testing.T) {
	s, conn := start(t, t.TempDir())
	expect(t, conn, "pub.orders", "m", `"seq":1`)
	for route, want := range map[string]string{"/healthz": "ok", "/metrics": "\ndetq_partitions_led 1\n"} {
		response, err := http.Get(s.HTTPURL() + route)
		if err != nil {
			t.Fatal(err)
		}
		body, err := io.ReadAll(response.Body)
		if errors.Join(err, response.Body.Close()) != nil || response.StatusCode != http.StatusOK || !strings.Contains(string(body), want) {
			t.Errorf("%s: %s %s %v", route, response.Status, body, err)
		}
	}
}
