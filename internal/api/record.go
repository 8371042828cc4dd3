package api

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/detq/detq/internal/subjects"
	"github.com/detq/detq/internal/wire"
)

// RecordBytes returns about how many bytes a record takes.
func RecordBytes(r *wire.Record) int {
	return len(r.Body) + len(r.Key) + len(r.ID) + len(r.Subject) + headerBytes(r.Headers)
}

func headerBytes(headers []wire.Header) (size int) {
	for _, h := range headers {
		size += len(h.Name) + len(h.Value) + len(": \r\n")
	}
	return size
}

// CheckRecord returns an error unless a client may publish a record.
func CheckRecord(r *wire.Record) *Error { return CheckRecordWithin(r, headerLimit(r.Headers)) }

const (
	// deadLetterBytes is more than the headers that a dead letter gains can have.
	deadLetterBytes = 1 << 10
	// maxBundledHeaders is more than the number of headers that the attributes of an SQS message become.
	maxBundledHeaders = 32
)

// headerLimit returns how many bytes the headers may have. Any dead letter can be published
// again, though it has gained headers, and may have come in a bundle with its higher limit.
func headerLimit(headers []wire.Header) int {
	if _, _, _, dead := OriginIn(headers); !dead {
		return MaxHeaderBytes
	}
	// Headers from a bundle have no control characters. That many bytes of those, escaped for JSON, would not fit in a reply.
	binary := func(h wire.Header) bool { return !isText([]byte(h.Name)) || !isText([]byte(h.Value)) }
	if len(headers) > maxBundledHeaders || slices.ContainsFunc(headers, binary) {
		return MaxHeaderBytes + deadLetterBytes
	}
	return MaxBundledHeaderBytes + deadLetterBytes
}

// CheckRecordWithin is [CheckRecord] with another limit on the headers.
func CheckRecordWithin(r *wire.Record, maxHeaderBytes int) *Error {
	switch size := headerBytes(r.Headers); {
	case len(r.Body) > MaxBodyBytes:
		return TooLarge.Errorf("the body has %d bytes, and the limit is %d (1 MiB); split it, or store it elsewhere and send a reference",
			len(r.Body), MaxBodyBytes)
	case size > maxHeaderBytes:
		return TooLarge.Errorf("the headers have %d bytes, and the limit is %d (%d KiB); move data into the body",
			size, maxHeaderBytes, maxHeaderBytes>>10)
	case r.TTL > 0 && r.Delay >= r.TTL:
		return BadRequest.Errorf("the message would expire after %s, before its delay of %s ends; "+
			"the TTL counts from publishing, so give a longer one", Duration(r.TTL), Duration(r.Delay))
	case r.Encrypted:
		return BadRequest.Errorf("only a node can encrypt a message; send it as it is")
	case r.Only != 0:
		return BadRequest.Errorf("only a redrive can address a message to one group; publish it for all")
	}
	if r.Extension != (wire.Extension{}) {
		if err := checkExtension(r); err != nil {
			return err
		}
	}
	for _, h := range r.Headers {
		if h.Null && h.Value != "" {
			return BadRequest.Errorf("the header %s is null, and has a value; give it one of the two", Quote(h.Name))
		}
		if !utf8.ValidString(h.Name) || !utf8.ValidString(h.Value) {
			return BadRequest.Errorf("the header %s is not UTF-8 text; encode it, for example as base64", Quote(h.Name))
		}
		if !isPlainHeader(h.Name) {
			return BadRequest.Errorf("the header %s cannot travel with a message; send it without", Quote(h.Name))
		}
	}
	return cmp.Or(CheckText("key", r.Key, MaxKeyBytes), CheckText("message id", r.ID, MaxKeyBytes),
		CheckDuration("the delay", Duration(r.Delay), MaxDelay), CheckDuration("the TTL", Duration(r.TTL), maxAge))
}

func checkExtension(r *wire.Record) *Error {
	switch {
	case r.Priority > wire.MaxPriority:
		return badPriority(strconv.Itoa(int(r.Priority)))
	case r.At != 0 && r.Delay != 0:
		return BadRequest.Errorf("the message has both a delay and a time to be delivered at; give one")
	case r.EmptyKey && r.Key != "" || r.NullBody && len(r.Body) > 0:
		return BadRequest.Errorf("the message has a key or a body of which it says that there is none; leave one of the two out")
	case r.Subject == "":
		return nil
	}
	if err := subjects.Check(r.Subject); err != nil {
		return BadRequest.Errorf("%s cannot be a message's subject: %v", Quote(r.Subject), err)
	}
	return nil
}

// CheckText checks a key, an id or a name. It must be text, or JSON could not give it back unchanged.
func CheckText(what, s string, maxBytes int) *Error {
	if len(s) > maxBytes {
		return TooLarge.Errorf("the %s has %d bytes, and the limit is %d; shorten it, or use its hash", what, len(s), maxBytes)
	}
	if !utf8.ValidString(s) {
		return BadRequest.Errorf("the %s is not UTF-8 text; encode it, for example as hex", what)
	}
	return nil
}

// CheckDuration returns an error unless d is between zero and most.
func CheckDuration(what string, d Duration, most time.Duration) *Error {
	if d < 0 || time.Duration(d) > most {
		return BadRequest.Errorf("%s is %s; give 0s to %s", what, d, Duration(most))
	}
	return nil
}

// A TextBody is a body as a user writes it in JSON. A string stands for its
// content, and any other value, such as an object, for its own text.
type TextBody string

// UnmarshalJSON takes any value.
func (b *TextBody) UnmarshalJSON(data []byte) error {
	if data[0] == '"' || string(data) == "null" {
		return json.Unmarshal(data, (*string)(b))
	}
	if !utf8.Valid(data) {
		return BadRequest.Errorf(`"body" is not UTF-8 text; give other bytes as "body_base64"`)
	}
	*b = TextBody(data)
	return nil
}

// Outgoing is one message of a [Forward].
type Outgoing struct {
	Topic      string                  `json:"topic"`
	Key        string                  `json:"key,omitempty"`
	Headers    map[string]HeaderValues `json:"headers,omitempty"`
	Body       TextBody                `json:"body,omitempty"`
	BodyBase64 []byte                  `json:"body_base64,omitempty"`
	Partition  *int                    `json:"partition,omitempty"`
	Delay      Duration                `json:"delay,omitempty"`
	TTL        Duration                `json:"ttl,omitempty"`
	Subject    string                  `json:"subject,omitempty"`
	Priority   int                     `json:"priority,omitempty"`
	At         Instant                 `json:"at,omitempty"`
	Time       Instant                 `json:"time,omitempty"`
}

// Publish returns the message, checked.
func (o *Outgoing) Publish() (*Publish, *Error) {
	p := &Publish{Topic: o.Topic, Partition: o.Partition}
	p.Key = o.Key
	p.Body = o.BodyBase64
	p.Delay = time.Duration(o.Delay)
	p.TTL = time.Duration(o.TTL)
	p.Subject = o.Subject
	p.At = wire.Stamp(o.At)
	p.Time = wire.Stamp(o.Time)
	if o.Body != "" {
		p.Body = []byte(o.Body)
		if len(o.BodyBase64) > 0 {
			return nil, BadRequest.Errorf(`it has both "body" and "body_base64"; give one`)
		}
	}
	priorityErr := p.SetPriority(o.Priority)
	err := cmp.Or(CheckTopicName(o.Topic), priorityErr)
	if err != nil {
		return nil, err
	}
	err = p.TakeCheckedHeaders(HeaderList(o.Headers))
	if err != nil {
		return nil, err
	}
	return p, checkForwardable(p)
}

// From is the reverse of [Outgoing.Publish].
func (o *Outgoing) From(p *Publish) *Error {
	*o = Outgoing{Topic: p.Topic, Key: p.Key, Partition: p.Partition, Delay: Duration(p.Delay), TTL: Duration(p.TTL)}
	o.Subject = p.Subject
	o.Priority = int(p.Priority)
	o.At = Instant(p.At)
	o.Time = Instant(p.Time)
	// The shorter encoding is no longer than that in a reply, so a message that NATS carries in a fetch also fits in a forward.
	if isText(p.Body) && len(MustMarshal(string(p.Body))) < base64.StdEncoding.EncodedLen(len(p.Body)) {
		o.Body = TextBody(p.Body)
	} else {
		o.BodyBase64 = slices.Clone(p.Body)
	}
	o.Headers = map[string]HeaderValues{}
	for _, h := range p.Headers {
		o.Headers[h.Name] = append(o.Headers[h.Name], h.Value)
	}
	if p.NeverExpires {
		o.Headers[TTLHeader] = HeaderValues{ttlNever}
	}
	return checkForwardable(p)
}

func checkForwardable(p *Publish) *Error {
	if p.ID != "" {
		return BadRequest.Errorf("a forward happens once by its receipt, and does not look at message ids; leave the id out")
	}
	return CheckRecord(&p.Record)
}
