package api

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/detq/detq/internal/wire"
)

const day = 24 * time.Hour

// A Duration is written as in Go, and may begin with a number of days: "1d12h".
type Duration time.Duration

// ParseDuration reads a duration that is not negative.
func ParseDuration(s string) (Duration, *Error) {
	var total time.Duration
	rest, ok := s, true
	if number, after, found := strings.Cut(s, "d"); found {
		// Days are read as hours, so that Go's rules for the number hold.
		hours, err := time.ParseDuration(number + "h")
		ok = err == nil && strings.Trim(number, "0123456789.") == "" && hours <= math.MaxInt64/24
		total, rest = hours*24, after
	}
	if rest != "" || s == "" {
		d, err := time.ParseDuration(rest)
		ok = ok && err == nil && d >= 0 && total+d >= total
		total += d
	}
	if !ok {
		return 0, BadRequest.Errorf("%s is not a duration; write one such as 500ms, 30s, 5m, 12h or 7d", Quote(s))
	}
	return Duration(total), nil
}

// String leaves out the units that are zero: "5m", not "5m0s".
func (d Duration) String() string {
	v := time.Duration(d)
	if v >= day && v%day == 0 {
		return strconv.FormatInt(int64(v/day), 10) + "d"
	}
	s := v.String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalJSON refuses a bare number, whose unit would be a guess.
func (d *Duration) UnmarshalJSON(data []byte) error {
	var s string
	if string(data) == "null" {
		return nil
	}
	if json.Unmarshal(data, &s) != nil {
		return BadRequest.Errorf(`%s is not a duration; give a string with a unit, such as "30s"`, Quote(string(data)))
	}
	return d.Set(s)
}

// Set makes a Duration a command-line flag.
func (d *Duration) Set(s string) error {
	v, err := ParseDuration(s)
	if err != nil {
		return err
	}
	*d = v
	return nil
}

// Type names the flag's type in help.
func (*Duration) Type() string { return "duration" }

// A Position is a place in a partition: an offset, or else a time. The zero
// Position is the earliest message.
type Position struct {
	Offset wire.Offset
	Since  wire.Stamp
}

// ParsePosition reads an offset or an RFC 3339 time.
func ParsePosition(s string) (Position, *Error) {
	if offset, err := strconv.ParseUint(s, 10, 64); err == nil {
		return Position{Offset: wire.Offset(offset)}, nil
	}
	t, err := time.Parse(time.RFC3339Nano, s)
	if err != nil {
		return Position{}, BadRequest.Errorf(
			"%s is neither an offset nor a time; give a whole number, or a time such as 2026-01-31T12:00:00Z", Quote(s))
	}
	// Sub saturates where UnixNano would wrap around.
	return Position{Since: wire.Stamp(max(t.Sub(time.Unix(0, 0)), 0))}, nil
}

// MarshalJSON writes a number or a time.
func (p Position) MarshalJSON() ([]byte, error) {
	if p.Since != 0 {
		return json.Marshal(p.Since.Time())
	}
	return json.Marshal(p.Offset)
}

// UnmarshalJSON reads a number or a time.
func (p *Position) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	v, err := ParsePosition(strings.Trim(string(data), `"`))
	if err != nil {
		return err
	}
	*p = v
	return nil
}
