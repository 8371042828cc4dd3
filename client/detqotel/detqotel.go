// Package detqotel traces a detq client with OpenTelemetry.
//
// Each published message gets a producer span, whose context it carries in the W3C headers. The handler of that
// message runs in a consumer span of the same trace. Forwards, dead letters and redrives continue the trace.
// Spans are named and described as OpenTelemetry's conventions for messaging say.
//
// Package client does not import this one, so a program that does not trace links no part of OpenTelemetry. Start at [Hooks].
package detqotel

import (
	"context"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/detq/detq/client"
)

// scopeName is the instrumentation scope of the spans.
const scopeName = "github.com/detq/detq/client/detqotel"

// An Option changes how messages are traced.
type Option func(*config)

type config struct {
	provider   trace.TracerProvider
	propagator propagation.TextMapPropagator
}

// WithTracerProvider sets where spans go. The default, and what nil means, is the global provider.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(c *config) { c.provider = provider }
}

// WithPropagator sets how a context is written into headers. The default, and what nil means, is W3C trace context
// and baggage. It is not the global propagator, which carries nothing unless a program has set it.
func WithPropagator(propagator propagation.TextMapPropagator) Option {
	return func(c *config) { c.propagator = propagator }
}

func configure(opts []Option) config {
	var c config
	for _, opt := range opts {
		opt(&c)
	}
	if c.provider == nil {
		c.provider = otel.GetTracerProvider()
	}
	if c.propagator == nil {
		c.propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	}
	return c
}

// Hooks returns the hooks that trace a client:
//
//	c, err := client.Connect(url, client.WithHooks(detqotel.Hooks()))
func Hooks(opts ...Option) client.Hooks {
	c := configure(opts)
	t := &tracing{tracer: c.provider.Tracer(scopeName, trace.WithSchemaURL(semconv.SchemaURL)), propagator: c.propagator}
	return client.Hooks{Publish: t.publish, Handle: t.handle, HandleBatch: t.handleBatch}
}

// Extract returns ctx with the trace context and the baggage that a message carries. Use it to continue
// the trace of one message of a batch, or of one from [client.Client.Fetch] or [client.Client.Read].
func Extract(ctx context.Context, d *client.Delivery, opts ...Option) context.Context {
	return configure(opts).propagator.Extract(ctx, headerCarrier(d.Headers))
}
