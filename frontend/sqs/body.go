package sqs

import (
	"errors"
	"io"
	"strings"

	"github.com/detq/detq/frontend/edge"
	"github.com/detq/detq/internal/api"
)

const (
	maxMessageBytes = 1 << 20
	// maxBodyBytes leaves room for escapes, which may make a message six times as long.
	maxBodyBytes = 6*maxMessageBytes + 256<<10
	// smallBodyBytes is the size up to which a body is taken even over the budget.
	// Deletes are small, and they are what lets an overloaded queue drain.
	smallBodyBytes = 4 << 10
)

var (
	errTooLong    = errors.New("the body is too long")
	errOverBudget = errors.New("the bodies of all requests are over the budget")
)

// A bodyBudget counts the bytes in the bodies of all open requests.
type bodyBudget struct {
	capacity int64
	lock     edge.Lock // Guards used.
	used     int64
}

// add changes the count, and returns the new one.
func (b *bodyBudget) add(bytes int64) int64 {
	b.lock.Lock()
	defer b.lock.Unlock()
	b.used += bytes
	return b.used
}

// A meteredBody charges a body to the budget as it arrives, so that a slow sender uses no more than it has sent.
type meteredBody struct {
	budget *bodyBudget
	source io.Reader
	read   int64
}

func (m *meteredBody) Read(p []byte) (int, error) {
	n, err := m.source.Read(p)
	m.read += int64(n)
	used := m.budget.add(int64(n))
	switch {
	case m.read > maxBodyBytes:
		return n, errTooLong
	case used > m.budget.capacity && m.read > smallBodyBytes:
		return n, errOverBudget
	default:
		return n, err
	}
}

// release gives back to the budget all that the body has been charged.
func (m *meteredBody) release() { m.budget.add(-m.read) }

// readAll returns the body. It refuses one that is announced as too long without reading any of it.
func (m *meteredBody) readAll(r *Request) ([]byte, *failure) {
	if r.ContentLength > maxBodyBytes {
		return nil, bodyTooLong(r)
	}
	body, err := io.ReadAll(m)
	switch {
	case errors.Is(err, errTooLong):
		return nil, bodyTooLong(r)
	case errors.Is(err, errOverBudget):
		return nil, unavailable.errorf("this node already holds %s of requests; send again", api.Size(m.budget.capacity))
	case err != nil:
		return nil, unavailable.errorf("the request was cut off; send it again")
	default:
		return body, nil
	}
}

func bodyTooLong(r *Request) *failure {
	kind := invalidValue
	if strings.HasSuffix(r.Header.Get(targetHeader), "Batch") {
		kind = batchTooLong
	}
	return kind.errorf("the request has more than %d bytes; a message or a batch may have %s", maxBodyBytes, api.Size(maxMessageBytes))
}
