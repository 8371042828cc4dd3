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
	if v > day && v%day == 0 {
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

// A TTL is a duration, or "none", which is zero.
type TTL Duration

func (t TTL) String() string {
	if t == 0 {
		return none
	}
	return Duration(t).String()
}

// MarshalText implements encoding.TextMarshaler.
func (t TTL) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *TTL) UnmarshalText(text []byte) error {
	if *t = 0; string(text) == none {
		return nil
	}
	return setDuration((*Duration)(t), string(text), 0, maxAge)
}

// A Position is a place in a partition: an offset, or else a time. The zero
// Position is the earliest message.
type Position struct {
	Offset wire.Offset
	Since  wire.Stamp
}

// End is the position after the latest message.
const End = wire.Offset(math.MaxUint64)

// ParsePosition reads an offset, an RFC 3339 time, "earliest" or "latest".
func ParsePosition(s string) (Position, *Error) {
	switch offset, err := strconv.ParseUint(s, 10, 64); {
	case err == nil:
		return Position{Offset: wire.Offset(offset)}, nil
	case s == string(Earliest):
		return Position{}, nil
	case s == string(Latest):
		return Position{Offset: End}, nil
	}
	t, err := time.Parse(time.RFC3339Nano, s)
	if err != nil {
		return Position{}, BadRequest.Errorf(
			"%s is neither an offset nor a time; give earliest, latest, a whole number, or a time such as 2026-01-31T12:00:00Z", Quote(s))
	}
	return PositionAt(t), nil
}

// PositionAt returns the position of a time.
func PositionAt(t time.Time) Position {
	return Position{Since: wire.Stamp(max(t.Sub(time.Unix(0, 0)), 0))} // Sub saturates where UnixNano would wrap around.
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
