package api

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/detq/detq/internal/wire"
)

// The headers that set a message's fields. They are not stored with it as headers.
const (
	IDHeader        = "Nats-Msg-Id"
	TTLHeader       = "Nats-TTL"
	KeyHeader       = "Detq-Key"
	PartitionHeader = "Detq-Partition"
	DelayHeader     = "Detq-Delay"
	AtHeader        = "Detq-At"
	SubjectHeader   = "Detq-Subject"
	PriorityHeader  = "Detq-Priority"
	TimeHeader      = "Detq-Time"

	ExpectedStreamHeader = "Nats-Expected-Stream"
)

// ttlNever is the value of [TTLHeader] for a message that must not expire.
const ttlNever = "never"

// HeaderValues are one name's values. In JSON a single one needs no list.
type HeaderValues []string

// UnmarshalJSON takes a list of strings, or one.
func (v *HeaderValues) UnmarshalJSON(data []byte) error {
	*v = make(HeaderValues, 1)
	err := json.Unmarshal(data, &(*v)[0])
	if err == nil {
		return nil
	}
	err = json.Unmarshal(data, (*[]string)(v))
	if err == nil {
		return nil
	}
	return BadRequest.Errorf("%s cannot be a header's value; give a string, or a list of strings", Quote(string(data)))
}

// HeaderMap groups headers by name. It never returns nil.
func HeaderMap(list []wire.Header) map[string][]string {
	byName := make(map[string][]string, len(list))
	for _, h := range list {
		byName[h.Name] = append(byName[h.Name], h.Value)
	}
	return byName
}

// HeaderList flattens headers, sorted by name. One name's values keep their order.
func HeaderList[V ~[]string](byName map[string]V) []wire.Header {
	if len(byName) == 0 {
		return nil
	}
	var list []wire.Header
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		for _, value := range byName[name] {
			list = append(list, wire.Header{Name: name, Value: value})
		}
	}
	return list
}

// IsOwnHeader reports whether a header's name begins as detq's do.
func IsOwnHeader(name string) bool { return hasPrefixFold(name, "Detq-") }

func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}

// isPlainHeader reports whether a header is only data, to be stored with its message. A header that
// asks the server for something is never ignored, in whatever case its name is written.
func isPlainHeader(name string) bool {
	if IsOwnHeader(name) {
		return IsDeadLetterHeader(name)
	}
	return !hasPrefixFold(name, "Nats-") || !slices.ContainsFunc([]string{
		IDHeader, TTLHeader, "Nats-Rollup", "Nats-Incr", "Nats-Expected-", "Nats-Schedule", "Nats-Batch-",
	}, func(prefix string) bool { return hasPrefixFold(name, prefix) })
}

// TakeHeaders applies each header that sets a field, refuses each that asks for what detq cannot do, and adds the rest to the message.
//
// The rules are NATS's, but they hold for every way to publish: the NATS edge, the SDK, the CLI and a forward.
// So a message means the same, whichever of them it goes through.
func (p *Publish) TakeHeaders(headers []wire.Header) *Error {
	for _, h := range headers {
		if isPlainHeader(h.Name) {
			p.Headers = append(p.Headers, h)
			continue
		}
		err := p.applyHeader(h)
		if err != nil {
			return err
		}
	}
	return nil
}

// alreadySet reports whether the field that a header sets has a value.
func (p *Publish) alreadySet(header string) bool {
	is := func(name string) bool { return strings.EqualFold(header, name) }
	switch {
	case is(IDHeader):
		return p.ID != ""
	case is(KeyHeader):
		return p.Key != ""
	case is(PartitionHeader):
		return p.Partition != nil
	case is(DelayHeader):
		return p.Delay != 0
	case is(AtHeader):
		return p.At != 0
	case is(SubjectHeader):
		return p.Subject != ""
	case is(PriorityHeader):
		return p.Priority != 0
	case is(TimeHeader):
		return p.Time != 0
	case is(TTLHeader):
		return p.TTL != 0 || p.NeverExpires
	default:
		return false
	}
}

func (p *Publish) applyHeader(h wire.Header) *Error {
	is := func(name string) bool { return strings.EqualFold(h.Name, name) }
	switch {
	case p.alreadySet(h.Name):
		return BadRequest.Errorf("what the header %s sets is given twice; give it once", Quote(h.Name))
	case is(IDHeader):
		p.ID = h.Value
	case is(KeyHeader):
		p.Key = h.Value
	case is(DelayHeader):
		return headerDuration(&p.Delay, h.Name, h.Value)
	case is(AtHeader):
		return headerTime(&p.At, h.Name, h.Value)
	case is(TimeHeader):
		return headerTime(&p.Time, h.Name, h.Value)
	case is(SubjectHeader):
		p.Subject = h.Value
	case is(PriorityHeader):
		n, err := strconv.Atoi(h.Value)
		if err != nil {
			return badPriority(Quote(h.Value))
		}
		return p.SetPriority(n)
	case is(TTLHeader) && strings.EqualFold(h.Value, ttlNever):
		p.NeverExpires = true
	case is(TTLHeader):
		if _, err := strconv.ParseUint(h.Value, 10, 64); err == nil {
			h.Value += "s" // As in JetStream, a bare number is seconds.
		}
		return headerDuration(&p.TTL, h.Name, h.Value)
	case is(PartitionHeader):
		n, err := strconv.Atoi(h.Value)
		p.Partition = &n
		if err != nil {
			return BadRequest.Errorf("%s is %s; give a partition's number, from 0", PartitionHeader, Quote(h.Value))
		}
	case is(ExpectedStreamHeader):
		if h.Value != p.Topic {
			return wrongStream(h.Value, p.Topic)
		}
	case IsOwnHeader(h.Name):
		return BadRequest.Errorf("the header %s is not known; detq's own are %s. Give yours another prefix", Quote(h.Name),
			strings.Join([]string{KeyHeader, SubjectHeader, PriorityHeader, PartitionHeader, DelayHeader, AtHeader, TimeHeader}, ", "))
	default:
		return BadRequest.Errorf("detq cannot do what the header %s asks; send the message without it", Quote(h.Name))
	}
	return nil
}

func headerDuration(into *time.Duration, name, value string) *Error {
	d, err := ParseDuration(value)
	*into = time.Duration(d)
	if err != nil {
		return BadRequest.Errorf("the header %s: %v", name, err)
	}
	return nil
}

func headerTime(into *wire.Stamp, name, value string) *Error {
	at, err := ParseInstant(value)
	*into = wire.Stamp(at)
	if err != nil {
		return BadRequest.Errorf("the header %s: %v", name, err)
	}
	return nil
}

// SetPriority sets the message's priority, or refuses one that is out of range.
func (p *Publish) SetPriority(priority int) *Error {
	if priority < 0 || priority > int(wire.MaxPriority) {
		return badPriority(strconv.Itoa(priority))
	}
	p.Priority = wire.Priority(priority)
	return nil
}

func badPriority(given string) *Error {
	return BadRequest.Errorf("the priority is %s; give a whole number from 0 to %d, of which the higher goes first", given, wire.MaxPriority)
}

// TakeCheckedHeaders is [Publish.TakeHeaders] for headers that have not come through
// NATS. It refuses those that NATS could not carry, since consumers may pass them on.
func (p *Publish) TakeCheckedHeaders(headers []wire.Header) *Error {
	for _, h := range headers {
		if h.Name == "" || strings.ContainsFunc(h.Name, isForbiddenInHeaderName) {
			return BadRequest.Errorf("%s cannot be a header's name; use letters, digits and dashes", Quote(h.Name))
		}
		if strings.ContainsAny(h.Value, "\r\n") {
			return BadRequest.Errorf("the value of %s has a line break, which a header cannot carry; remove or encode it", Quote(h.Name))
		}
	}
	return p.TakeHeaders(headers)
}

func isForbiddenInHeaderName(r rune) bool {
	return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
}
