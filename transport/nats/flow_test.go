package nats

import (
	"bufio"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/transport"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	timeout := time.After(20 * time.Second) // Less than ClientWriteTimeout.
	for ticks := time.Tick(time.Millisecond); !holds(); {
		select {
		case <-ticks:
		case <-timeout:
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

// startAlone returns a server without users or peers, and a client of it.
func startAlone(t *testing.T) (*EmbeddedServer, *nats.Conn) {
	t.Helper()
	s, err := StartEmbedded(EmbeddedConfig{Name: "a", Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)})
	check(t, err)
	t.Cleanup(s.Shutdown)
	client, err := nats.Connect(s.ClientAddress())
	check(t, err)
	t.Cleanup(client.Close)
	return s, client
}

// pauseProbe returns a function that publishes on a subject, and reports whether the server has paused the client for it.
func pauseProbe(t *testing.T, s *EmbeddedServer, client *nats.Conn) func(subject string) bool {
	t.Helper()
	return func(subject string) bool {
		before := s.server.NumStalledClients()
		check(t, client.Publish(subject, []byte("x")))
		check(t, client.Flush())
		return s.server.NumStalledClients() > before
	}
}

func TestABrakeWithNobodyToSlowGivesItsSlotToAnother(t *testing.T) {
	s, client := startAlone(t)
	isPaused := pauseProbe(t, s, client)
	first := s.NewBrake("")
	first.linger = time.Hour
	first.Set("first", true)
	eventually(t, "the first flood is paused", func() bool { return isPaused("first") })
	first.Set("first", false)
	s.NewBrake("").Set("second", true)
	eventually(t, "the second flood is paused", func() bool { return isPaused("second") })
}

func TestABrakePausesOnlyTheSendersOfItsSubjects(t *testing.T) {
	s, client := startAlone(t)
	everything, err := client.SubscribeSync(">")
	check(t, err)
	isPaused := pauseProbe(t, s, client)
	brake := s.NewBrake("")
	brake.Set("flooded", true)
	eventually(t, "the sender is paused", func() bool { return isPaused("flooded") })
	if isPaused("quiet") {
		t.Errorf("the sender is paused on another subject too")
	}
	for range 20 { // This is more than one connection of the brake can take.
		check(t, client.Publish("flooded", make([]byte, 1<<20)))
	}
	eventually(t, "the sender is paused again", func() bool { return isPaused("flooded") })

	brake.Set("flooded", false)
	eventually(t, "the brake's connection is gone", func() bool { return s.server.NumClients() == 1 })
	if isPaused("flooded") {
		t.Errorf("the sender is still paused")
	}
	for m, err := everything.NextMsg(0); err == nil; m, err = everything.NextMsg(0) {
		if m.Subject == ballastSubject {
			t.Fatalf("a client has got the ballast")
		}
	}
}

func TestAHangUpEndsAWriteThatWaitsForItsClient(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not list the sockets of a process")
	}
	s, client := startAlone(t)
	deaf, err := new(net.Dialer).DialContext(t.Context(), "tcp", s.ClientAddress())
	check(t, err)
	defer func() { _ = deaf.Close() }()
	_, err = fmt.Fprint(deaf, "CONNECT {\"verbose\":false}\r\nSUB deaf 1\r\nPING\r\n")
	check(t, err)
	for lines := bufio.NewScanner(deaf); lines.Scan(); {
		if lines.Text() == "PONG" {
			break
		}
	}
	for range 40 {
		check(t, client.Publish("deaf", make([]byte, 1<<20)))
	}
	check(t, client.Flush())
	var hungUp int
	s.EachPending(func(id uint64, _, unsent int64) {
		if unsent > 1<<20 && s.HangUp(id) {
			hungUp++
		}
	})
	if hungUp != 1 {
		t.Fatalf("%d clients were hung up on and freed, want 1", hungUp)
	}
	eventually(t, "the server has closed the socket", func() bool {
		_, err := fmt.Fprint(deaf, "PING\r\n")
		return err != nil
	})
	check(t, client.Flush())
}

// A logBuffer collects a log that several goroutines write.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) has(text string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Contains(b.text.String(), text)
}

func TestAnOverrunOfTheNodesOwnConnectionIsLoggedAndMended(t *testing.T) {
	const pendingBytes = transport.EmbeddedPayloadBytes
	log := &logBuffer{}
	s, err := StartEmbedded(EmbeddedConfig{Name: "a", Listen: "127.0.0.1:0", Logger: slog.New(slog.NewTextHandler(log, nil)), PendingBytes: pendingBytes})
	check(t, err)
	t.Cleanup(s.Shutdown)
	edge, err := s.ConnectAsFrontend("")
	check(t, err)
	t.Cleanup(edge.Close)
	_, err = edge.Subscribe("requests", func(m *nats.Msg) { _ = m.Respond(nil) })
	check(t, errors.Join(err, edge.Flush()))
	client, err := nats.Connect(s.ClientAddress())
	check(t, err)
	t.Cleanup(client.Close)

	check(t, client.Publish("requests", make([]byte, pendingBytes))) // With its first line, it is more than may be queued.
	eventually(t, "the overrun is logged", func() bool { return log.has("event=nats_overrun") })
	eventually(t, "requests are answered again", func() bool {
		_, err := client.Request("requests", nil, time.Second)
		return err == nil
	})
}

func TestHangingUpWorksInLameDuckMode(t *testing.T) {
	s, client := startAlone(t)
	id, err := client.GetClientID()
	check(t, err)
	s.BeginLameDuck(1)
	s.HangUp(id)
	eventually(t, "the client is disconnected", func() bool { return !client.IsConnected() })
}

func TestAClientThatStillSendsGetsAllItsRepliesAtAHangUp(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not list the sockets of a process")
	}
	const replies = 1000
	s, sender := startAlone(t)
	late, err := new(net.Dialer).DialContext(t.Context(), "tcp", s.ClientAddress())
	check(t, err)
	_, err = fmt.Fprint(late, "CONNECT {\"verbose\":false}\r\nSUB late 1\r\nPING\r\n")
	check(t, err)
	lines := bufio.NewScanner(late)
	for lines.Scan() {
		if lines.Text() == "PONG" {
			break
		}
	}
	for range replies {
		check(t, sender.Publish("late", []byte(strings.Repeat("x", 1000))))
	}
	check(t, sender.Flush())

	var hangingUp sync.WaitGroup
	hangingUp.Go(s.DisconnectClients)
	eventually(t, "the server has dropped its clients", func() bool { return !s.HasClients() })
	got := 0
	for lines.Scan() {
		if strings.HasPrefix(lines.Text(), "MSG late") {
			got++
			_, _ = fmt.Fprint(late, "PONG\r\n") // If the socket has been reset, the count shows it.
		}
	}
	check(t, late.Close())
	hangingUp.Wait()
	if got != replies || lines.Err() != nil {
		t.Errorf("the client has got %d of %d replies, and then the error %v", got, replies, lines.Err())
	}
}
