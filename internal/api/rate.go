package api

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// maxRate is the most deliveries a second that a rate may allow.
const maxRate = 1_000_000

// A Rate is a number of deliveries in some time, written as "50/s", "100/m" or "5/10s". The zero Rate is "none".
type Rate struct {
	Count int
	Per   time.Duration
}

// rateUnits are the times that are written without a number.
var rateUnits = []struct {
	names  []string // The first is the one that is shown.
	length time.Duration
}{
	{[]string{"s", "sec", "second"}, time.Second},
	{[]string{"m", "min", "minute"}, time.Minute},
	{[]string{"h", "hour"}, time.Hour},
	{[]string{"d", "day"}, day},
}

func (r Rate) String() string {
	if r.Count == 0 {
		return none
	}
	for _, unit := range rateUnits {
		if r.Per == unit.length {
			return fmt.Sprintf("%d/%s", r.Count, unit.names[0])
		}
	}
	return fmt.Sprintf("%d/%s", r.Count, Duration(r.Per))
}

// Interval returns the time that one delivery takes of the rate. It is zero if there is no rate.
func (r Rate) Interval() time.Duration {
	if r.Count == 0 {
		return 0
	}
	return r.Per / time.Duration(r.Count)
}

// MarshalText implements encoding.TextMarshaler.
func (r Rate) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Rate) UnmarshalText(text []byte) error {
	*r = Rate{}
	if strings.EqualFold(string(text), none) {
		return nil
	}
	number, per, _ := strings.Cut(strings.ToLower(string(text)), "/")
	count, err := strconv.Atoi(strings.TrimSpace(number))
	length := lengthOf(strings.TrimSpace(per))
	if err != nil || count < 1 || length <= 0 || length > MaxDelay {
		return fmt.Errorf("%s is not a rate; write a whole number of deliveries and a time, such as 50/s, 100/m or 1/10s, or none", Quote(string(text)))
	}
	if float64(count)/length.Seconds() > maxRate {
		return fmt.Errorf("%s is too high; give at most %d/s, or none", Quote(string(text)), maxRate)
	}
	*r = Rate{count, length}
	return nil
}

// lengthOf returns the time that a unit or a duration stands for, or zero if the text is neither.
func lengthOf(text string) time.Duration {
	for _, unit := range rateUnits {
		if slices.Contains(unit.names, text) {
			return unit.length
		}
	}
	length, _ := ParseDuration(text)
	return time.Duration(length)
}
