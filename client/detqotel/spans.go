package detqotel

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/detq/detq/client"
)

// The attributes that the conventions leave to each messaging system.
const (
	offsetKey    = attribute.Key("messaging.detq.offset")
	attemptKey   = attribute.Key("messaging.detq.attempt")
	subjectKey   = attribute.Key("messaging.detq.subject")
	duplicateKey = attribute.Key("messaging.detq.duplicate")
	postponedKey = attribute.Key("messaging.detq.postponed")
	failedKey    = attribute.Key("messaging.detq.batch.failed_count")
)

var system = semconv.MessagingSystemKey.String("detq")

// tracing has the hooks of one client.
type tracing struct {
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
}

// originOf returns the span that a message's headers name. It is not valid if they name none.
func (t *tracing) originOf(headers map[string][]string) trace.SpanContext {
	return trace.SpanContextFromContext(t.propagator.Extract(context.Background(), headerCarrier(headers)))
}

// publish begins a message's producer span, and writes that into its headers.
func (t *tracing) publish(ctx context.Context, m *client.Message, forwarded *client.Delivery) (func(client.Stored, error), error) {
	operation := "publish"
	if forwarded != nil {
		operation = "forward"
	}
	attributes := append(describeMessage(m.ID, m.Subject, m.Body),
		system, semconv.MessagingOperationName(operation), semconv.MessagingOperationTypeSend, semconv.MessagingDestinationName(m.Topic))
	ctx, links := t.parentOf(ctx, m, forwarded)
	ctx, span := t.tracer.Start(ctx, operation+" "+m.Topic,
		trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(attributes...), trace.WithLinks(links...))
	if span.SpanContext().IsValid() {
		// Headers that were copied from another message may have the state of another trace.
		headerCarrier(m.Headers).remove("tracestate")
	}
	t.propagator.Inject(ctx, headerCarrier(m.Headers))
	return func(stored client.Stored, err error) {
		if stored.Offset != 0 {
			span.SetAttributes(describePlace(stored.Partition, stored.Offset)...)
			span.SetAttributes(duplicateKey.Bool(stored.Duplicate))
		}
		noteError(span, err)
		span.End()
	}, nil
}

// parentOf returns the context in which a message's producer span begins, and that span's links.
func (t *tracing) parentOf(ctx context.Context, m *client.Message, forwarded *client.Delivery) (context.Context, []trace.Link) {
	current := trace.SpanContextFromContext(ctx)
	if forwarded != nil {
		// A forward stays in the trace of its message, also from the span of a batch, which belongs to none of its messages' traces.
		if origin := t.originOf(forwarded.Headers); origin.IsValid() && origin.TraceID() != current.TraceID() {
			return t.propagator.Extract(ctx, headerCarrier(forwarded.Headers)), linksTo(current)
		}
	}
	if !current.IsValid() { // The message may be a copy of one that has a trace, such as a dead letter.
		return t.propagator.Extract(ctx, headerCarrier(m.Headers)), nil
	}
	return ctx, nil
}

// handle runs a handler in a consumer span, which is a child of its message's producer span.
func (t *tracing) handle(next client.Handler) client.Handler {
	return func(ctx context.Context, d *client.Delivery) error {
		links := linksTo(t.originOf(d.Headers))
		if len(links) > 0 { // The consumer's own span, if it has one, is then not the parent.
			links = append(links, linksTo(trace.SpanContextFromContext(ctx))...)
		}
		ctx = t.propagator.Extract(ctx, headerCarrier(d.Headers))
		ctx, span := t.startProcessing(ctx, d, describeDelivery(d), links)
		defer span.End()
		err := next(ctx, d)
		noteError(span, err)
		return err
	}
}

// handleBatch runs a handler in one consumer span. A span has only one parent, so this one has a link to each message's producer span.
func (t *tracing) handleBatch(next client.BatchHandler) client.BatchHandler {
	return func(ctx context.Context, b *client.Batch) error {
		deliveries := slices.Clone(b.Deliveries) // The handler may change the slice.
		var links []trace.Link
		for _, d := range deliveries {
			if origin := t.originOf(d.Headers); origin.IsValid() {
				links = append(links, trace.Link{SpanContext: origin, Attributes: describeDelivery(d)})
			}
		}
		ctx, span := t.startProcessing(ctx, deliveries[0], []attribute.KeyValue{semconv.MessagingBatchMessageCount(len(deliveries))}, links)
		defer span.End()
		err := next(ctx, b)
		noteFailures(span, b, deliveries)
		noteError(span, err)
		return err
	}
}

func (t *tracing) startProcessing(
	ctx context.Context, d *client.Delivery, attributes []attribute.KeyValue, links []trace.Link,
) (context.Context, trace.Span) {
	attributes = append(attributes, system, semconv.MessagingOperationName("process"), semconv.MessagingOperationTypeProcess,
		semconv.MessagingDestinationName(d.Topic), semconv.MessagingConsumerGroupName(d.Group))
	return t.tracer.Start(ctx, "process "+d.Topic,
		trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(attributes...), trace.WithLinks(links...))
}

// linksTo returns a link to a span, or none if that is not valid.
func linksTo(span trace.SpanContext) []trace.Link {
	if !span.IsValid() {
		return nil
	}
	return []trace.Link{{SpanContext: span}}
}

// describeMessage leaves the key out, which often names a person.
func describeMessage(id, subject string, body []byte) []attribute.KeyValue {
	attributes := []attribute.KeyValue{semconv.MessagingMessageBodySize(len(body))}
	if id != "" {
		attributes = append(attributes, semconv.MessagingMessageID(id))
	}
	if subject != "" {
		attributes = append(attributes, subjectKey.String(subject))
	}
	return attributes
}

func describePlace(partition client.Partition, offset client.Offset) []attribute.KeyValue {
	return []attribute.KeyValue{semconv.MessagingDestinationPartitionID(strconv.Itoa(int(partition))), offsetKey.Int64(int64(offset))}
}

func describeDelivery(d *client.Delivery) []attribute.KeyValue {
	attributes := append(describeMessage(d.ID, d.Subject, d.Body), describePlace(d.Partition, d.Offset)...)
	return append(attributes, attemptKey.Int(d.Attempt))
}

// noteFailures gives a batch's span an event for each message that has failed by itself.
func noteFailures(span trace.Span, b *client.Batch, deliveries []*client.Delivery) {
	failed := 0
	for _, d := range deliveries {
		err := b.Err(d)
		if err == nil || errors.Is(err, client.ErrHeldBack) || errors.Is(err, client.ErrPostponed) {
			continue
		}
		failed++
		span.RecordError(err, trace.WithAttributes(describeDelivery(d)...))
	}
	span.SetAttributes(failedKey.Int(failed))
	if failed > 0 {
		span.SetAttributes(semconv.ErrorTypeOther)
		span.SetStatus(codes.Error, strconv.Itoa(failed)+" of its messages failed")
	}
}

// noteError marks a span as failed, unless the error is nil or only postpones a message.
func noteError(span trace.Span, err error) {
	if err == nil {
		return
	}
	if errors.Is(err, client.ErrPostponed) {
		span.SetAttributes(postponedKey.Bool(true))
		return
	}
	errorType := semconv.ErrorTypeOther
	if refusal, ok := errors.AsType[*client.Error](err); ok {
		errorType = semconv.ErrorTypeKey.String(string(refusal.Name))
	}
	span.SetAttributes(errorType)
	span.SetStatus(codes.Error, err.Error())
}
