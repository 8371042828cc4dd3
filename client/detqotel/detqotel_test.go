package detqotel_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/detq/detq/client"
	"github.com/detq/detq/client/detqotel"
	"github.com/detq/detq/server"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A fixture is a node with the topics "orders" and "shipping", each with a group "g", and a client that traces.
type fixture struct {
	*client.Client
	t        *testing.T
	url      string
	recorder *tracetest.SpanRecorder
	tracer   trace.Tracer
}

func setUp(t *testing.T) fixture {
	t.Helper()
	s, err := server.Start(server.Config{Data: t.TempDir()})
	must(t, err)
	t.Cleanup(func() { must(t, s.Stop(context.Background())) })
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	c, err := client.Connect(s.URL(), client.WithHooks(detqotel.Hooks(detqotel.WithTracerProvider(provider))))
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	for _, topic := range []string{"orders", "shipping"} {
		must(t, c.CreateTopic(t.Context(), topic, nil))
		must(t, c.CreateGroup(t.Context(), topic, "g", client.Settings{"dlq": "dead"}))
	}
	return fixture{c, t, s.URL(), recorder, provider.Tracer("test")}
}

// handleOne consumes one message of a topic.
func (f fixture) handleOne(topic string, handler client.Handler) {
	f.t.Helper()
	ctx, stop := context.WithTimeout(f.t.Context(), time.Minute)
	defer stop()
	must(f.t, f.Consume(ctx, topic, "g", func(ctx context.Context, d *client.Delivery) error {
		stop()
		return handler(ctx, d)
	}))
}

// span returns the last span with a name that has ended.
func (f fixture) span(name string) sdktrace.ReadOnlySpan {
	f.t.Helper()
	for _, span := range slices.Backward(f.recorder.Ended()) {
		if span.Name() == name {
			return span
		}
	}
	f.t.Fatalf("no span %q has ended", name)
	return nil
}

// lineage returns the names of a span's ancestors and its own, from the root on.
func lineage(spans []sdktrace.ReadOnlySpan, span sdktrace.ReadOnlySpan) string {
	for _, parent := range spans {
		if parent.SpanContext().SpanID() == span.Parent().SpanID() {
			return lineage(spans, parent) + " > " + span.Name()
		}
	}
	return span.Name()
}

func (f fixture) wantLineage(name, want string) {
	f.t.Helper()
	if got := lineage(f.recorder.Ended(), f.span(name)); got != want {
		f.t.Errorf("got the spans %q, want %q", got, want)
	}
}

func wantAttributes(t *testing.T, got []attribute.KeyValue, want ...string) {
	t.Helper()
	for _, pair := range want {
		if !slices.ContainsFunc(got, func(kv attribute.KeyValue) bool { return fmt.Sprint(kv.Key, "=", kv.Value.AsInterface()) == pair }) {
			t.Errorf("there is no attribute %s among %v", pair, got)
		}
	}
}

func TestOneTraceGoesThroughAForwardADeadLetterAndARedrive(t *testing.T) {
	f := setUp(t)
	tenant, err := baggage.Parse("tenant=acme")
	must(t, err)
	ctx, checkout := f.tracer.Start(baggage.ContextWithBaggage(t.Context(), tenant), "checkout")
	_, err = f.Publish(ctx, client.Message{Topic: "orders", ID: "order-1", Subject: "orders.placed", Body: []byte("abc")})
	must(t, err)
	checkout.End()
	f.handleOne("orders", func(ctx context.Context, d *client.Delivery) error {
		return f.Forward(ctx, d, client.Message{Topic: "shipping"})
	})
	f.handleOne("shipping", func(context.Context, *client.Delivery) error { return client.Permanent(errors.New("no address")) })
	const toShipping = "checkout > publish orders > process orders > forward shipping"
	f.wantLineage("process shipping", toShipping+" > process shipping")
	if got := f.span("process shipping").Status(); got.Code != codes.Error || got.Description != "no address" {
		t.Errorf("the failed handler's span has the status %+v", got)
	}

	for deadline := time.Now().Add(time.Minute); ; { // The dead letter's topic is made when it first arrives.
		count, err := f.Redrive(t.Context(), "shipping", "g", client.RedriveOptions{})
		if count == 1 {
			break
		}
		if time.Now().After(deadline) {
			t.Fatalf("nothing is redriven: %v", err)
		}
	}
	f.handleOne("shipping", func(ctx context.Context, _ *client.Delivery) error {
		if got := baggage.FromContext(ctx).String(); got != "tenant=acme" {
			t.Errorf("the handler has the baggage %q", got)
		}
		return nil
	})
	f.wantLineage("process shipping", toShipping+" > process shipping")
	if got := f.span("process shipping").Status().Code; got != codes.Unset {
		t.Errorf("the redriven message's span has the status %v", got)
	}
	must(t, f.CreateGroup(t.Context(), "dead", "g", nil))
	f.handleOne("dead", func(context.Context, *client.Delivery) error { return nil })
	f.wantLineage("process dead", toShipping+" > process dead")

	published, processed := f.span("publish orders"), f.span("process orders")
	if published.SpanKind() != trace.SpanKindProducer || processed.SpanKind() != trace.SpanKindConsumer {
		t.Errorf("the spans are of the kinds %v and %v", published.SpanKind(), processed.SpanKind())
	}
	for _, span := range []sdktrace.ReadOnlySpan{published, processed} {
		wantAttributes(t, span.Attributes(), "messaging.destination.name=orders", "messaging.message.id=order-1",
			"messaging.destination.partition.id=0", "messaging.detq.offset=1", "messaging.message.body.size=3",
			"messaging.detq.subject=orders.placed", "messaging.system=detq")
	}
	wantAttributes(t, published.Attributes(), "messaging.operation.type=send", "messaging.operation.name=publish")
	wantAttributes(t, processed.Attributes(), "messaging.operation.type=process", "messaging.consumer.group.name=g", "messaging.detq.attempt=1")
}

func TestABatchLinksToItsMessagesAndTheirForwardsKeepTheirTraces(t *testing.T) {
	f := setUp(t)
	for _, key := range []string{"a", "b", "b"} {
		_, err := f.Publish(t.Context(), client.Message{Topic: "orders", Key: key})
		must(t, err)
	}
	published := f.recorder.Ended()
	ctx, stop := context.WithCancel(t.Context())
	must(t, f.ConsumeBatch(ctx, "orders", "g", client.BatchOptions{Max: 3, Min: 1}, func(ctx context.Context, b *client.Batch) error {
		stop()
		b.Fail(b.Deliveries[1], errors.New("bad row"))
		return f.Forward(ctx, b.Deliveries[0], client.Message{Topic: "shipping"})
	}))

	batch := f.span("process orders")
	wantAttributes(t, batch.Attributes(), "messaging.batch.message_count=3", "messaging.detq.batch.failed_count=1")
	if len(batch.Links()) != 3 || batch.Parent().IsValid() {
		t.Fatalf("the batch has the links %v and the parent %v, want three and none", batch.Links(), batch.Parent())
	}
	for i, link := range batch.Links() {
		if link.SpanContext.SpanID() != published[i].SpanContext().SpanID() {
			t.Errorf("link %d does not lead to its message's span", i)
		}
	}
	f.wantLineage("forward shipping", "publish orders > forward shipping")
	if links := f.span("forward shipping").Links(); len(links) != 1 || !links[0].SpanContext.Equal(batch.SpanContext()) {
		t.Errorf("the forward has the links %v, want one to the batch", links)
	}
}

func TestACopyOfAMessageKeepsItsTraceWhateverTheHeadersCase(t *testing.T) {
	f := setUp(t)
	const traceID = "0af7651916cd43dd8448eb211c80319c"
	headers := map[string][]string{"Traceparent": {"00-" + traceID + "-b7ad6b7169203331-01"}}
	_, err := f.Publish(t.Context(), client.Message{Topic: "orders", Headers: headers})
	must(t, err)
	got, err := f.Read(t.Context(), "orders", 0, client.Position{}, 1)
	must(t, err)
	origin := trace.SpanContextFromContext(detqotel.Extract(t.Context(), got[0]))
	if origin.TraceID().String() != traceID || origin.SpanID() != f.span("publish orders").SpanContext().SpanID() || len(got[0].Headers) != 1 {
		t.Errorf("the message has the headers %v, want one that names its own span in the trace %s", got[0].Headers, traceID)
	}
}

func TestARefusalIsAnErrorAndAPostponementIsNot(t *testing.T) {
	f := setUp(t)
	if _, err := f.Publish(t.Context(), client.Message{Topic: "missing"}); err == nil {
		t.Fatal("a topic that does not exist has taken a message")
	}
	wantAttributes(t, f.span("publish missing").Attributes(), "error.type=topic_not_found")

	_, err := f.Publish(t.Context(), client.Message{Topic: "orders"})
	must(t, err)
	f.handleOne("orders", func(context.Context, *client.Delivery) error { return client.Postpone(0) })
	wantAttributes(t, f.span("process orders").Attributes(), "messaging.detq.postponed=true")
	if got := f.span("process orders").Status().Code; got != codes.Unset {
		t.Errorf("a postponed message's span has the status %v", got)
	}
}

func TestOnlyThisPackageLinksOpenTelemetry(t *testing.T) {
	linksIt := func(path string) bool {
		out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "github.com/detq/detq/"+path).Output()
		must(t, err)
		return strings.Contains(string(out), "go.opentelemetry.io/")
	}
	if !linksIt("client/detqotel") {
		t.Fatal("the check does not even find OpenTelemetry in this package")
	}
	for _, path := range []string{"client", "server", "sim", "cmd/detq"} {
		if linksIt(path) {
			t.Errorf("a program that imports %s links OpenTelemetry", path)
		}
	}
}
