package api

import (
	"cmp"
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/detq/detq/internal/wire"
)

const (
	day  = 24 * time.Hour
	week = 7 * day
)

// A Duration is written as in Go, and may begin with a number of weeks and one of days: "1w2d12h".
type Duration time.Duration

// Forever is the value of the setting retain that keeps settled messages for good.
const (
	Forever     Duration = math.MaxInt64
	foreverName          = "forever"
)

// longUnits are those that Go lacks, in the order in which they are written.
var longUnits = []struct {
	name   string
	length time.Duration
}{{"w", week}, {"d", day}}

// ParseDuration reads a duration that is not negative.
func ParseDuration(s string) (Duration, *Error) {
	var total time.Duration
	rest := s
	ok := true
	add := func(d time.Duration, err error) {
		ok = ok && err == nil && d >= 0 && total+d >= total
		total += d
	}
	for _, unit := range longUnits {
		if number, after, found := strings.Cut(rest, unit.name); found {
			// The number is read as hours, so that Go's rules for it hold.
			hours, err := time.ParseDuration(number + "h")
			factor := int64(unit.length / time.Hour)
			ok = ok && strings.Trim(number, "0123456789.") == "" && int64(hours) <= math.MaxInt64/factor
			add(time.Duration(int64(hours)*factor), err)
			rest = after
		}
	}
	if rest != "" || s == "" {
		add(time.ParseDuration(rest))
	}
	if !ok {
		return 0, BadRequest.Errorf("%s is not a duration; write one such as 500ms, 30s, 5m, 12h, 7d or 2w", Quote(s))
	}
	return Duration(total), nil
}

// String leaves out the units that are zero: "5m", not "5m0s". It writes no weeks, which nodes of cluster version 1 cannot read.
func (d Duration) String() string {
	if d == Forever {
		return foreverName
	}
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
	err := json.Unmarshal(data, &s)
	if err != nil {
		return BadRequest.Errorf(`%s is not a duration; give a string with a unit, such as "30s"`, Quote(string(data)))
	}
	if s == foreverName {
		*d = Forever
		return nil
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
	*t = 0
	if strings.EqualFold(string(text), none) {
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

// timeLayouts are RFC 3339, with a T or a space, and the same without a zone and with less precision.
var timeLayouts = []string{
	time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04",
	"2006-01-02 15:04:05Z07:00", "2006-01-02 15:04Z07:00", time.DateTime, "2006-01-02 15:04", time.DateOnly,
}

// ParseTime reads a time in RFC 3339, or a date with or without a time of day. It takes one that names no zone to be in the given one.
func ParseTime(s string, zone *time.Location) (time.Time, bool) {
	for _, layout := range timeLayouts {
		if t, err := time.ParseInLocation(layout, s, zone); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

// ParsePosition reads an offset, a time, "earliest" or "latest". A time that names no zone is in UTC.
func ParsePosition(s string) (Position, *Error) {
	offset, err := strconv.ParseUint(s, 10, 64)
	switch {
	case err == nil:
		return Position{Offset: wire.Offset(offset)}, nil
	case strings.EqualFold(s, string(Earliest)):
		return Position{}, nil
	case strings.EqualFold(s, string(Latest)):
		return Position{Offset: End}, nil
	}
	t, ok := ParseTime(s, time.UTC)
	if !ok {
		return Position{}, BadRequest.Errorf(
			"%s is neither an offset nor a time; give earliest, latest, a whole number, or a time such as 2026-01-31T12:00:00Z", Quote(s))
	}
	return PositionAt(t), nil
}

// An Instant is a stamp that is written as in RFC 3339. Zero stands for none.
type Instant wire.Stamp

// ParseInstant reads a time that names its zone. A guess at the zone would deliver a message hours early or late.
func ParseInstant(s string) (Instant, *Error) {
	t, ok := ParseTime(s, time.UTC)
	inOtherZone, _ := ParseTime(s, time.FixedZone("", 1))
	if !ok || !t.Equal(inOtherZone) {
		return 0, BadRequest.Errorf("%s is not a time with its zone; write one such as 2026-01-31T12:00:00Z or 2026-01-31T13:00:00+01:00", Quote(s))
	}
	return Instant(StampOf(t)), nil
}

// MarshalJSON writes the time in UTC.
func (i Instant) MarshalJSON() ([]byte, error) { return json.Marshal(wire.Stamp(i).Time()) }

// UnmarshalJSON reads what [ParseInstant] does.
func (i *Instant) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	parsed, err := ParseInstant(strings.Trim(string(data), `"`))
	if err != nil {
		return err
	}
	*i = parsed
	return nil
}

// StampOf returns the stamp of a time. That of the zero time is zero, which stands for none, and that of no other time is.
func StampOf(t time.Time) wire.Stamp {
	if t.IsZero() {
		return 0
	}
	return cmp.Or(wire.Stamp(t.Sub(time.Unix(0, 0))), 1) // Sub saturates where UnixNano would wrap around.
}

// TimeOf undoes [StampOf].
func TimeOf(s wire.Stamp) time.Time {
	if s == 0 {
		return time.Time{}
	}
	return s.Time()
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
