package wire

// RequestIDs are the two ids of a user's request: its id at cluster version 1, and its id from version 2 on.
// The tries of one request may come before and after the rise, and must still count as one. Both are zero if the id is the same throughout.
type RequestIDs struct {
	Former  RequestID
	Present RequestID
}

// RequestOf returns the id of an op that a client may try again under its own request_id. For other ops it returns zero.
func RequestOf(op Op) RequestID {
	switch op := op.(type) {
	case *Fetch:
		return op.Request
	case *Settle:
		return op.Request
	case *Seek:
		return op.Request
	case *Purge:
		return op.Request
	case *Admin:
		return op.Request
	default:
		return RequestID{}
	}
}

// WithRequest returns a copy of an op in which [RequestOf] finds another id. An op that has none is returned as it is.
func WithRequest(op Op, id RequestID) Op {
	switch op := op.(type) {
	case *Fetch:
		renamed := *op
		renamed.Request = id
		return &renamed
	case *Settle:
		renamed := *op
		renamed.Request = id
		return &renamed
	case *Seek:
		renamed := *op
		renamed.Request = id
		return &renamed
	case *Purge:
		renamed := *op
		renamed.Request = id
		return &renamed
	case *Admin:
		renamed := *op
		renamed.Request = id
		return &renamed
	default:
		return op
	}
}
