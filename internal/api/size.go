package api

import (
	"fmt"
	"strconv"
	"strings"
)

// A Size is a number of bytes, written as "512KiB" or "10GB", or "none", which is zero.
type Size uint64

const maxSize = 1 << 53 // Any JSON reader keeps it exact.

// sizeUnits are in falling order.
var sizeUnits = []struct {
	name  string
	bytes Size
}{
	{"TiB", 1 << 40}, {"TB", 1e12}, {"GiB", 1 << 30}, {"GB", 1e9}, {"MiB", 1 << 20}, {"MB", 1e6}, {"KiB", 1 << 10}, {"KB", 1e3}, {"B", 1},
}

// String uses the largest unit that leaves a whole number.
func (s Size) String() string {
	for _, unit := range sizeUnits {
		if s > 0 && s%unit.bytes == 0 {
			return strconv.FormatUint(uint64(s/unit.bytes), 10) + unit.name
		}
	}
	return none
}

// Rounded returns the size in whole MiB, or in whole KiB if it is small, for a figure that a person reads.
func (s Size) Rounded() Size {
	unit := Size(1 << 20)
	if s < 10*unit {
		unit = 1 << 10
	}
	return max((s+unit/2)/unit, 1) * unit
}

// MarshalText implements encoding.TextMarshaler.
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler. A bare number is bytes. As in
// Kubernetes, a unit may lack its B: 10G is 10GB, and 10Gi is 10GiB.
func (s *Size) UnmarshalText(text []byte) error {
	*s = 0
	if strings.EqualFold(string(text), none) {
		return nil
	}
	suffix := strings.TrimLeft(string(text), "0123456789.")
	number, err := strconv.ParseFloat(string(text[:len(text)-len(suffix)]), 64)
	name := strings.TrimSpace(suffix)
	for _, unit := range sizeUnits {
		bytes := number * float64(unit.bytes)
		matches := strings.EqualFold(name, unit.name) || strings.EqualFold(name+"B", unit.name)
		inRange := bytes <= maxSize && (bytes >= 1 || number == 0)
		if matches && err == nil && inRange {
			*s = Size(bytes)
			return nil
		}
	}
	return fmt.Errorf("%s is not a size; write one such as 512KiB or 10GB, or none", Quote(string(text)))
}
