package natsadapter

import (
	"strconv"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/detq/detq/frontend/edge/edgetest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// flood sends numbered messages on two subjects to a stream that nobody takes any from. It returns those that the stream has kept.
func flood(t *testing.T, s *stream, count int, inProcess bool) (kept []*nats.Msg) {
	t.Helper()
	running, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true})
	check(t, err)
	running.Start()
	defer running.Shutdown()
	if !running.ReadyForConnections(overrunLogInterval) {
		t.Fatal("NATS did not start")
	}
	var options []nats.Option
	if inProcess {
		options = append(options, nats.InProcessServer(running))
	}
	conn, err := nats.Connect(running.ClientURL(), append(options, s.attach)...)
	check(t, err)
	defer conn.Close()
	subjects := []string{"a", "b"}
	for _, subject := range subjects {
		_, err = conn.ChanSubscribe(subject, s.parsed)
		check(t, err)
	}
	for i := range count {
		check(t, conn.Publish(subjects[i%2], []byte(strconv.Itoa(i))))
	}
	check(t, conn.Flush())
	s.collect()
	for _, b := range s.batches.Take(nil) {
		kept = append(kept, b.messages...)
	}
	return kept
}

func TestAStreamKeepsFarMoreThanItsChannelHoldsInOrder(t *testing.T) {
	const count = 10 * maxParsed
	for _, inProcess := range []bool{true, false} {
		kept := flood(t, newStream(edgetest.NewHost(1), 1<<20), count, inProcess)
		if len(kept) != count {
			t.Fatalf("%d of %d messages are there", len(kept), count)
		}
		for i, m := range kept {
			if string(m.Data) != strconv.Itoa(i) {
				t.Fatalf("message %s is in place %d", m.Data, i)
			}
		}
	}
}

func TestAFullStreamCountsWhatItDropsAndLogsOnce(t *testing.T) {
	const count, room = 1000, 20 // The first ten messages have two bytes each.
	host := edgetest.NewHost(1)
	s := newStream(host, room)
	kept := flood(t, s, count, true)
	if len(kept) != 10 || s.dropped.Load() != count-10 || len(host.Lines) != 1 {
		t.Errorf("%d messages are kept and %d dropped, and the log has %q", len(kept), s.dropped.Load(), host.Lines)
	}
}
