package api

import (
	"strings"
	"testing"
)

func TestNames(t *testing.T) {
	long := func(n int) string { return strings.Repeat("x", n) }
	for _, tc := range []struct {
		name         string
		topic, group bool
	}{
		{"azAZ09_-", true, true},
		{long(MaxNameBytes), true, true},
		{long(MaxNameBytes + 1), true, false},
		{long(MaxTopicNameBytes), true, false},
		{"orders.eu.new", true, false},
		{name: long(MaxTopicNameBytes + 1)},
		{name: ""}, {name: "."}, {name: ".a"}, {name: "a."}, {name: "a..b"},
		{name: "a b"}, {name: "a\n"}, {name: "a.*"}, {name: "a.>"}, {name: "+"}, {name: "é"},
		{name: "/"}, {name: ":"}, {name: "@"}, {name: "["}, {name: "`"}, {name: "{"}, // Next to the allowed ranges.
	} {
		check := func(noun string, err *Error, allowed bool) {
			if !allowed {
				wantRefusal(t, tc.name, err, BadName, noun+" name", "A-Z a-z 0-9")
			} else if err != nil {
				t.Errorf("%q: %v", tc.name, err)
			}
		}
		check("topic", CheckTopicName(tc.name), tc.topic)
		check("group", CheckName("group", tc.name), tc.group)
	}
}
