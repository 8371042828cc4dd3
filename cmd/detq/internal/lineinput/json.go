package lineinput

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// A jsonLine is a message as "pub --jsonl" takes it.
type jsonLine struct {
	Body       *api.TextBody               `json:"body"`
	BodyBase64 []byte                      `json:"body_base64"`
	Key        string                      `json:"key"`
	ID         string                      `json:"id"`
	Headers    map[string]api.HeaderValues `json:"headers"`
	Delay      *api.Duration               `json:"delay"`
	TTL        *api.Duration               `json:"ttl"`
	Partition  *int                        `json:"partition"`
	Subject    string                      `json:"subject"`
	Priority   *int                        `json:"priority"`
	At         api.Instant                 `json:"at"`
	Time       api.Instant                 `json:"time"`

	// The rest are as "read --json" and "consume --json" print them.
	Due       string       `json:"due"`
	Expires   string       `json:"expires"`
	OnlyGroup wire.GroupID `json:"only_group"`
	Offset    *wire.Offset `json:"offset"`
	Published string       `json:"published"`
	Receipt   string       `json:"receipt"`
	Attempt   wire.Attempt `json:"attempt"`
}

// isCopy reports whether the line is a copy of a stored message, as "read --json" and "consume --json" print them.
func (j *jsonLine) isCopy() bool { return j.Offset != nil || j.Published != "" }

// An Omission is why a copied message is not published. It is worded to follow "Left out 2 messages".
type Omission string

const (
	// A redriven message is meant for one group. Published anew, it would reach the other groups a second time.
	omittedRedriven Omission = `that a redrive had addressed to one group; to send those too, remove their "only_group"`
	omittedExpired  Omission = "whose TTL had ended; to send those too, give --ttl"
)

// parse decodes a line of JSON into a message, which already has the template's values.
func (f *Format) parse(text []byte, into *api.Publish) (Omission, error) {
	if !utf8.Valid(text) { // The decoder would replace what it cannot read.
		return "", errors.New("it is not UTF-8; save the input as that, or use body_base64")
	}
	var j jsonLine
	if err := api.UnmarshalObject("it", text, &j); err != nil {
		return "", explainLine(text, err)
	}
	if (j.Body == nil) == (j.BodyBase64 == nil) {
		return "", errors.New(`it must have one of "body" and "body_base64"; write a message such as {"key":"k","body":"text"}`)
	}
	if j.OnlyGroup != 0 {
		return omittedRedriven, nil
	}
	expired, err := f.setTimes(&j, into)
	if err != nil {
		return "", err
	}
	if expired {
		return omittedExpired, nil
	}
	return "", j.setContent(into)
}

// explainLine improves the error for a line that is no JSON object at all. Mostly such a line is a piece of an array, or of indented JSON.
func explainLine(text []byte, refusal error) error {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(text, &fields); err != nil {
		return fmt.Errorf("it is not a valid JSON object (%s); write one whole object on each line, as jq -c does", api.DescribeJSONError(err))
	}
	return refusal
}

// setTimes sets the delay and the TTL. The line's own "delay" and "ttl" take precedence,
// then the flags, and last what remains of a copied message's, by its "due" and "expires".
func (f *Format) setTimes(j *jsonLine, into *api.Publish) (expired bool, err error) {
	now := f.Now()
	into.Time = cmp.Or(wire.Stamp(j.Time), into.Time)
	switch {
	case j.Delay != nil || j.At != 0:
		into.Delay = time.Duration(*cmp.Or(j.Delay, new(api.Duration)))
		into.At = wire.Stamp(j.At)
	case j.Due != "" && !f.DelayGiven:
		into.Delay, err = remaining("due", j.Due, now)
	}
	if err != nil {
		return false, err
	}
	switch {
	case j.TTL != nil:
		into.TTL = time.Duration(*j.TTL)
	case j.Expires != "" && !f.TTLGiven:
		into.TTL, err = remaining("expires", j.Expires, now)
		expired = into.TTL == 0 // As a TTL, zero would mean that it never expires.
	}
	return expired, err
}

// remaining returns how long it is until the time in a field, or zero if that has passed.
func remaining(field, text string, now time.Time) (time.Duration, error) {
	end, err := time.Parse(time.RFC3339Nano, text)
	if err != nil {
		return 0, fmt.Errorf("%q is %s; give a time such as 2026-01-31T12:00:00Z", field, api.Quote(text))
	}
	return max(end.Sub(now), 0), nil
}

func (j *jsonLine) setContent(into *api.Publish) error {
	into.ID = j.ID
	into.Key = cmp.Or(j.Key, into.Key)
	into.Subject = cmp.Or(j.Subject, into.Subject)
	if j.Priority != nil {
		if err := into.SetPriority(*j.Priority); err != nil {
			return err
		}
	}
	into.Headers = slices.Clip(into.Headers) // The template's are shared by all lines.
	into.Body = j.BodyBase64
	if j.Body != nil {
		into.Body = []byte(*j.Body)
	}
	takeHeaders := into.TakeCheckedHeaders
	if j.isCopy() {
		// A copy's headers are not checked: what one topic has accepted, such as an SQS attribute with accents in its name,
		// another must accept too. Its partition is ignored, since the new topic may have another number of them.
		takeHeaders = into.TakeHeaders
	} else if j.Partition != nil {
		into.Partition = j.Partition
	}
	if err := takeHeaders(api.HeaderList(j.Headers)); err != nil {
		return err
	}
	return nil
}
