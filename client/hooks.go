package client

import (
	"context"
	"slices"
)

// Hooks run around a client's publishing and handling, for tracing, metrics and the like. Any of them may be nil.
// They must be safe for concurrent use. Package [github.com/detq/detq/client/detqotel] is built on them.
type Hooks struct {
	// Publish sees each message of [Client.Publish], [Client.PublishAsync] and [Client.Forward].
	Publish PublishHook
	// Handle wraps the handler of each [Client.Consume]. A panic of that handler reaches it as an error.
	Handle func(next Handler) Handler
	// HandleBatch does the same for each [Client.ConsumeBatch].
	HandleBatch func(next BatchHandler) BatchHandler
}

// A PublishHook is called once for a message, before that is checked and sent, however often it is then retried.
// It may change the message, which is a copy with a map of headers of its own, but not the bytes of the body.
// For a message of a forward, forwarded is the delivery that the forward acks. Otherwise it is nil.
//
// If the hook returns an error, the call fails with it and sends nothing. Otherwise done, unless it is nil,
// is called once with the outcome, before [Pending.Wait], [Client.Flush] or [Client.Forward] reports that.
// A forward does not learn where its messages are stored, so there Stored is zero.
// done may run on another goroutine. It must not call the client, whose later outcomes wait for it.
type PublishHook func(ctx context.Context, m *Message, forwarded *Delivery) (done func(Stored, error), err error)

// WithHooks adds hooks. If it is given several times, the first are the outermost: they begin first, and end last.
func WithHooks(hooks Hooks) Option {
	return func(o *options) {
		if hooks.Publish != nil {
			o.hooks.publish = append(o.hooks.publish, hooks.Publish)
		}
		if hooks.Handle != nil {
			o.hooks.handle = append(o.hooks.handle, hooks.Handle)
		}
		if hooks.HandleBatch != nil {
			o.hooks.handleBatch = append(o.hooks.handleBatch, hooks.HandleBatch)
		}
	}
}

// hookLists has a client's hooks of each kind, outermost first.
type hookLists struct {
	publish     []PublishHook
	handle      []func(Handler) Handler
	handleBatch []func(BatchHandler) BatchHandler
}

// publishEndings are the callbacks of the hooks that wait for an outcome, in the order in which those began.
type publishEndings []func(Stored, error)

func (e publishEndings) report(stored Stored, err error) {
	for _, done := range slices.Backward(e) {
		done(stored, err)
	}
}

// beginPublish runs the publish hooks on a copy of a message, and returns that copy.
// The caller must report to the endings, also if a later hook has refused the message.
func (h *hookLists) beginPublish(ctx context.Context, m Message, forwarded *Delivery) (*Message, publishEndings, error) {
	// Callers share one map between messages, and pass on that of a delivery. A hook must not write to those.
	headers := make(map[string][]string, len(m.Headers))
	for name, values := range m.Headers {
		headers[name] = slices.Clone(values)
	}
	m.Headers = headers
	var endings publishEndings
	for _, hook := range h.publish {
		done, err := hook(ctx, &m, forwarded)
		if err != nil {
			return nil, endings, err
		}
		if done != nil {
			endings = append(endings, done)
		}
	}
	return &m, endings, nil
}

// wrapped returns a handler inside its hooks. guard turns a panic into an error. It goes around
// every layer, so that each hook sees the end of what it has begun, and none can end the process.
func wrapped[H Handler | BatchHandler](handler H, hooks []func(H) H, guard func(H) H) H {
	handler = guard(handler)
	for _, hook := range slices.Backward(hooks) {
		handler = guard(hook(handler))
	}
	return handler
}
