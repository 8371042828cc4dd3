package detqotel_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/detq/detq/client"
	"github.com/detq/detq/client/detqotel"
	"github.com/detq/detq/sim"
)

func TestTracesHoldInTheSimulator(t *testing.T) {
	sim.Test(t, sim.TestConfig{Seeds: 3}, func(s *sim.Service) {
		recorder := tracetest.NewSpanRecorder()
		provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
		s.ClientOptions(client.WithHooks(detqotel.Hooks(detqotel.WithTracerProvider(provider))))
		for _, topic := range []string{"orders", "shipping"} {
			s.Topic(topic, nil)
			s.Group(topic, "g", client.Settings{"lease": "2s"})
		}
		s.Publisher("shop", 10, func(ctx context.Context, c *client.Client, n int) error {
			_, err := c.Publish(ctx, client.Message{Topic: "orders", Body: fmt.Append(nil, "order-", n)})
			return err
		})
		s.Consumer("billing", func(ctx context.Context, c *client.Client) error {
			return c.Consume(ctx, "orders", "g", func(ctx context.Context, d *client.Delivery) error {
				return c.Forward(ctx, d, client.Message{Topic: "shipping", Body: d.Body})
			})
		})
		shipped := map[trace.TraceID]bool{}
		s.Consumer("shipper", func(ctx context.Context, c *client.Client) error {
			return c.Consume(ctx, "shipping", "g", func(ctx context.Context, _ *client.Delivery) error {
				shipped[trace.SpanContextFromContext(ctx).TraceID()] = true
				return nil
			})
		})
		s.AtEnd(func() error {
			confirmed := 0
			for _, span := range recorder.Ended() {
				if span.Name() != "publish orders" || span.Status().Code == codes.Error {
					continue
				}
				confirmed++
				if !shipped[span.SpanContext().TraceID()] {
					return errors.New("the trace of an order has not reached shipping")
				}
			}
			if confirmed == 0 {
				return errors.New("no publish has a span")
			}
			return nil
		})
	})
}
