package api

import "strings"

// Limits on names, in bytes.
const (
	MaxTopicNameBytes = 200
	MaxNameBytes      = 64
	maxDLQNameBytes   = 1024 // A dead-letter topic's name holds a group's and a topic's.
)

const dlqPrefix = "dlq."

// DefaultDLQ returns the name of a group's dead-letter topic, unless its settings give another.
func DefaultDLQ(topic, group string) string { return dlqPrefix + group + "." + topic }

// FIFOSuffix ends the name of a topic that is a FIFO queue of SQS. Such a topic ignores priorities.
const FIFOSuffix = ".fifo"

// RedriveGroup is the group of a dead-letter topic that settles what has been redriven.
const RedriveGroup = "redrive"

// CheckTopicName returns an error unless name can be a topic's.
func CheckTopicName(name string) *Error {
	maxBytes := MaxTopicNameBytes
	if strings.HasPrefix(name, dlqPrefix) {
		maxBytes = maxDLQNameBytes
	}
	ok := len(name) <= maxBytes
	for word := range strings.SplitSeq(name, ".") {
		ok = ok && isWord(word)
	}
	if ok {
		return nil
	}
	return BadName.Errorf("%s is not a topic name; use 1 to %d of A-Z a-z 0-9 _ -, with single dots inside",
		Quote(name), MaxTopicNameBytes)
}

// CheckName returns an error unless name can be a group's or a node's, as noun says.
func CheckName(noun, name string) *Error {
	if len(name) <= MaxNameBytes && isWord(name) {
		return nil
	}
	return BadName.Errorf("%s is not a %s name; use 1 to %d of A-Z a-z 0-9 _ -", Quote(name), noun, MaxNameBytes)
}

func isWord(s string) bool {
	for _, c := range []byte(s) {
		isLetter := ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z')
		isDigit := '0' <= c && c <= '9'
		if !isLetter && !isDigit && c != '_' && c != '-' {
			return false
		}
	}
	return s != ""
}
