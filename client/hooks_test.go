package client_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"testing"

	"github.com/detq/detq/client"
)

// A hookLog has a line for each thing that its hooks have seen.
type hookLog struct {
	mu    sync.Mutex
	lines []string
}

func (l *hookLog) addf(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, fmt.Sprintf(format, args...))
}

// want compares the lines since its last call.
func (l *hookLog) want(t *testing.T, want ...string) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Equal(l.lines, want) {
		t.Fatalf("the hooks have seen %q, want %q", l.lines, want)
	}
	l.lines = nil
}

var errVetoed = errors.New("vetoed")

// hooks logs under a name, and adds that to a header. It refuses a message whose body is its name.
func (l *hookLog) hooks(name string) client.Option {
	return client.WithHooks(client.Hooks{
		Publish: func(_ context.Context, m *client.Message, forwarded *client.Delivery) (func(client.Stored, error), error) {
			if string(m.Body) == name {
				return nil, errVetoed
			}
			l.addf("%s begins %s, forward %t", name, m.Body, forwarded != nil)
			m.Headers["Via"] = append(m.Headers["Via"], name)
			return func(stored client.Stored, err error) {
				l.addf("%s ends %s at %d, failed %t", name, m.Body, stored.Offset, err != nil)
			}, nil
		},
		Handle: func(next client.Handler) client.Handler {
			return func(ctx context.Context, d *client.Delivery) error {
				l.addf("%s enters", name)
				err := next(ctx, d)
				l.addf("%s leaves with %v", name, err)
				return err
			}
		},
	})
}

func TestPublishHooksSeeEachMessageAndItsOutcomeOnce(t *testing.T) {
	var log hookLog
	f := setUp(t, nil, log.hooks("outer"), log.hooks("inner"))
	headers := map[string][]string{"Via": {"caller"}}
	_, err := f.PublishAsync(t.Context(), client.Message{Topic: topic, Headers: headers, Body: []byte("m")})
	must(t, err)
	must(t, f.Flush(t.Context()))
	log.want(t, "outer begins m, forward false", "inner begins m, forward false",
		"inner ends m at 1, failed false", "outer ends m at 1, failed false")
	d := f.take(group, 1)[0]
	if !slices.Equal(d.Headers["Via"], []string{"caller", "outer", "inner"}) || !reflect.DeepEqual(headers, map[string][]string{"Via": {"caller"}}) {
		t.Fatalf("the message has the headers %v, and its publisher's map has become %v", d.Headers, headers)
	}

	// A message may be refused by the client, by a node, or by a later hook.
	for _, badTopic := range []string{"no topic", "missing"} {
		_, err = f.Publish(t.Context(), client.Message{Topic: badTopic, Body: []byte("m")})
		if err == nil {
			t.Fatalf("%q has taken a message", badTopic)
		}
		log.want(t, "outer begins m, forward false", "inner begins m, forward false",
			"inner ends m at 0, failed true", "outer ends m at 0, failed true")
	}
	_, err = f.Publish(t.Context(), client.Message{Topic: topic, Body: []byte("inner")})
	wantError(t, err, errVetoed)
	log.want(t, "outer begins inner, forward false", "outer ends inner at 0, failed true")

	// One refused message stops a whole forward, and leaves its delivery unsettled.
	next := client.Message{Topic: topic, Body: []byte("f")}
	wantError(t, f.Forward(t.Context(), d, next, client.Message{Topic: topic, Body: []byte("outer")}), errVetoed)
	log.want(t, "outer begins f, forward true", "inner begins f, forward true", "inner ends f at 0, failed true", "outer ends f at 0, failed true")
	must(t, f.Forward(t.Context(), d, next))
	log.want(t, "outer begins f, forward true", "inner begins f, forward true", "inner ends f at 0, failed false", "outer ends f at 0, failed false")
	if got := f.take(group, 1)[0].Headers["Via"]; !slices.Equal(got, []string{"outer", "inner"}) {
		t.Fatalf("the forwarded message has come via %v", got)
	}
}

func TestASlowPublishHookHoldsUpOnlyFlush(t *testing.T) {
	entered, proceed := make(chan struct{}), make(chan struct{})
	slow := func(context.Context, *client.Message, *client.Delivery) (func(client.Stored, error), error) {
		return func(client.Stored, error) {
			close(entered)
			<-proceed
		}, nil
	}
	f := setUp(t, nil, client.WithHooks(client.Hooks{Publish: slow}))
	_, err := f.PublishAsync(t.Context(), client.Message{Topic: topic})
	must(t, err)
	<-entered
	f.take(group, 1)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	err = f.Flush(ended)
	close(proceed)
	wantError(t, err, context.Canceled)
	must(t, f.Flush(t.Context()))
}

func TestHandleHooksSeeAPanicAsAnError(t *testing.T) {
	var log hookLog
	f := setUp(t, client.Settings{"backoff": "1h"}, log.hooks("outer"), log.hooks("inner"))
	f.send("a")
	log.lines = nil
	stop := f.consume(func(context.Context, *client.Delivery) error { panic("boom") })
	f.await(func(info *client.GroupInfo) bool { return info.Waiting == 1 })
	stop()
	log.want(t, "outer enters", "inner enters", "inner leaves with panic: boom", "outer leaves with panic: boom")
}
