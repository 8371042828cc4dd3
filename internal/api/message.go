package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/detq/detq/internal/wire"
)

// JSONGrowth bounds how many times larger a stored message is in a reply. An escape alone takes six bytes.
const JSONGrowth = 8

// A Message is a stored message as a client gets it. Only a fetch gives it a
// receipt and an attempt.
type Message struct {
	Receipt        Receipt
	Partition      wire.Partition
	Offset         wire.Offset
	Attempt        wire.Attempt
	Published      time.Time
	FirstDelivered wire.Stamp // When this group first got the message. No reply over NATS has it.
	wire.Record
}

type messageJSON struct {
	Receipt    Receipt             `json:"receipt"`
	Partition  wire.Partition      `json:"partition"`
	Offset     wire.Offset         `json:"offset"`
	Attempt    wire.Attempt        `json:"attempt"`
	Key        string              `json:"key"`
	KeyBase64  []byte              `json:"key_base64,omitzero"` // In place of a key that is not text, or is there and empty.
	ID         string              `json:"id"`
	Subject    string              `json:"subject,omitempty"`
	Priority   wire.Priority       `json:"priority,omitempty"`
	Time       Instant             `json:"time,omitempty"`
	Headers    map[string][]string `json:"headers"`
	Published  time.Time           `json:"published"`
	Due        time.Time           `json:"due,omitzero"`         // When its delay ends.
	Expires    time.Time           `json:"expires,omitzero"`     // When its own TTL ends.
	OnlyGroup  wire.GroupID        `json:"only_group,omitempty"` // Set on a copy that a redrive has addressed to one group.
	Body       *string             `json:"body,omitempty"`
	BodyBase64 []byte              `json:"body_base64,omitempty"`
	NullBody   bool                `json:"body_is_null,omitempty"`

	// HeadersBase64 has the headers whose values are null, or are not UTF-8.
	HeadersBase64 map[string][][]byte `json:"headers_base64,omitempty"`
}

// messagesJSON has the JSON of [Messages]. Its field Messages hides the one in the embedded type.
type messagesJSON struct {
	Messages []messageJSON `json:"messages"`
	*messagesFields
}

type messagesFields Messages

// MarshalJSON writes the body as "body" if it is text, and as "body_base64" if not.
func (m Message) MarshalJSON() ([]byte, error) { return marshal(m.toJSON()) }

// MarshalResponse is [MustMarshal], at less cost for messages: it spares
// encoding/json from parsing again what [Message.MarshalJSON] has written.
func MarshalResponse(response Response) []byte {
	got, ok := response.(*Messages)
	if !ok {
		return MustMarshal(response)
	}
	encoded := make([]messageJSON, len(got.Messages))
	for i := range encoded {
		encoded[i] = got.Messages[i].toJSON()
	}
	return MustMarshal(messagesJSON{encoded, (*messagesFields)(got)})
}

func (m *Message) toJSON() messageJSON {
	out := messageJSON{
		Receipt: m.Receipt, Partition: m.Partition, Offset: m.Offset, Attempt: m.Attempt,
		Key: m.Key, ID: m.ID, Published: m.Published,
		Subject: m.Subject, Priority: m.Priority, Time: Instant(m.Time), NullBody: m.NullBody,
	}
	out.setHeaders(m.Headers)
	if m.EmptyKey || !utf8.ValidString(m.Key) {
		out.Key = ""
		out.KeyBase64 = append([]byte{}, m.Key...)
	}
	if m.Delay > 0 {
		out.Due = m.Published.Add(m.Delay)
	}
	if m.TTL > 0 {
		out.Expires = m.Published.Add(m.TTL)
	}
	if m.Receipt == "" { // To the group that fetches it, a redriven copy is a message like any other.
		out.OnlyGroup = m.Only
	}
	if isText(m.Body) {
		out.Body = new(string(m.Body))
	} else {
		out.BodyBase64 = m.Body
	}
	return out
}

func (out *messageJSON) setHeaders(headers []wire.Header) {
	out.Headers = make(map[string][]string, len(headers))
	for _, h := range headers {
		if !h.Null && utf8.ValidString(h.Value) {
			out.Headers[h.Name] = append(out.Headers[h.Name], h.Value)
			continue
		}
		var value []byte
		if !h.Null {
			value = []byte(h.Value)
		}
		if out.HeadersBase64 == nil {
			out.HeadersBase64 = map[string][][]byte{}
		}
		out.HeadersBase64[h.Name] = append(out.HeadersBase64[h.Name], value)
	}
}

// UnmarshalJSON reads either form of the body.
func (m *Message) UnmarshalJSON(data []byte) error {
	var in messageJSON
	err := json.Unmarshal(data, &in)
	if err != nil {
		return err
	}
	return m.setFromJSON(&in)
}

// UnmarshalResponse is [json.Unmarshal], at less cost for messages: it spares encoding/json from parsing each of them twice.
func UnmarshalResponse(data []byte, response Response) error {
	into, ok := response.(*Messages)
	if !ok {
		return json.Unmarshal(data, response)
	}
	in := messagesJSON{messagesFields: (*messagesFields)(into)}
	err := json.Unmarshal(data, &in)
	into.Messages = make([]Message, len(in.Messages))
	for i := range in.Messages {
		err = cmp.Or(err, into.Messages[i].setFromJSON(&in.Messages[i]))
	}
	return err
}

func (m *Message) setFromJSON(in *messageJSON) error {
	if (in.Body == nil) == (in.BodyBase64 == nil) {
		return errors.New(`it must have one of "body" and "body_base64"`)
	}
	*m = Message{
		Receipt: in.Receipt, Partition: in.Partition, Offset: in.Offset, Attempt: in.Attempt, Published: in.Published,
		Record: wire.Record{ID: in.ID, Key: in.Key, Only: in.OnlyGroup, Headers: HeaderList(in.Headers), Body: in.BodyBase64},
	}
	m.Extension = wire.Extension{Subject: in.Subject, Priority: in.Priority, Time: wire.Stamp(in.Time), NullBody: in.NullBody}
	if in.KeyBase64 != nil {
		m.Key = string(in.KeyBase64)
		m.EmptyKey = m.Key == ""
	}
	for _, name := range slices.Sorted(maps.Keys(in.HeadersBase64)) {
		for _, value := range in.HeadersBase64[name] {
			m.Headers = append(m.Headers, wire.Header{Name: name, Value: string(value), Null: value == nil})
		}
	}
	if !in.Due.IsZero() {
		m.Delay = in.Due.Sub(in.Published)
	}
	if !in.Expires.IsZero() {
		m.TTL = in.Expires.Sub(in.Published)
	}
	if in.Body != nil {
		m.Body = []byte(*in.Body)
	}
	return nil
}

// isText reports whether b is UTF-8 with no control characters but tabs and line ends.
func isText(b []byte) bool {
	for _, c := range b {
		if c < ' ' && c != '\n' && c != '\r' && c != '\t' {
			return false
		}
	}
	return utf8.Valid(b)
}
