package api

import (
	"fmt"
	"slices"
)

// version1Settings are those that release 95f6df8 knows, of topics and of groups.
var version1Settings = []string{
	"partitions", "replicas", "confirm", "dedup-window", "retain", "ttl", "max-bytes",
	"order", "delivery", "lease", "backoff", "max-attempts", "dlq", "start",
}

// ForVersion1 returns some settings in the form that a node of release 95f6df8 reads. They must have passed [Schema.Parse].
// It leaves out the later settings that have their defaults. If any other needs cluster version 2, it names that instead.
func (schema Schema[T]) ForVersion1(given Settings) (known Settings, later string) {
	known, _ = schema.Canonical(given)
	for _, s := range schema {
		value, isGiven := known[s.Name]
		isLater := !slices.Contains(version1Settings, s.Name)
		switch {
		case !isGiven:
		case isLater && string(value) == s.Default:
			delete(known, s.Name)
		case isLater || s.Name == "retain" && value == foreverName:
			return nil, fmt.Sprintf("the setting %s %s", s.Name, value)
		}
	}
	return known, ""
}
