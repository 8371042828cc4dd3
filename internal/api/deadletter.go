package api

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/detq/detq/internal/wire"
)

// The headers that a dead letter gains. Clients may publish them too, so that a dead letter can be copied.
const (
	OriginHeader   = "Detq-Origin" // TOPIC/GROUP/PARTITION/OFFSET
	AttemptsHeader = "Detq-Attempts"
	ReasonHeader   = "Detq-Reason"
)

// IsDeadLetterHeader reports whether a header is one of those that a dead letter gains.
func IsDeadLetterHeader(name string) bool {
	return strings.EqualFold(name, OriginHeader) || strings.EqualFold(name, AttemptsHeader) || strings.EqualFold(name, ReasonHeader)
}

// OriginOf returns how the Detq-Origin of a group's dead letters begins.
func OriginOf(topic, group string) string { return topic + "/" + group + "/" }

// IsOrigin reports whether a text has the form of a Detq-Origin.
func IsOrigin(text string) bool {
	parts := strings.Split(text, "/")
	if len(parts) != 4 {
		return false
	}
	validNames := CheckTopicName(parts[0]) == nil && CheckName("group", parts[1]) == nil
	onlyDigits := strings.Trim(parts[2]+parts[3], "0123456789") == ""
	return validNames && onlyDigits
}

// OriginIn returns where a dead letter was stored, and whether the headers are those of one.
func OriginIn(headers []wire.Header) (topic string, p wire.Partition, offset wire.Offset, ok bool) {
	for _, h := range headers {
		if h.Name == OriginHeader && IsOrigin(h.Value) {
			return parseOrigin(h.Value)
		}
	}
	return "", 0, 0, false
}

// parseOrigin stands apart because Sscanf moves its targets to the heap, which every publish would otherwise pay for.
func parseOrigin(origin string) (topic string, p wire.Partition, offset wire.Offset, ok bool) {
	parts := strings.SplitN(origin, "/", 3)
	_, err := fmt.Sscanf(parts[2], "%d/%d", &p, &offset)
	return parts[0], p, offset, err == nil
}

// Stripped returns a record without what applied only in the topic that it is leaving:
// its delay, its TTL, the group that it was addressed to, and the headers of a dead letter.
func Stripped(r wire.Record) wire.Record {
	headers := slices.DeleteFunc(slices.Clone(r.Headers), func(h wire.Header) bool { return IsDeadLetterHeader(h.Name) })
	r.At = 0
	return wire.Record{ID: r.ID, Key: r.Key, Encrypted: r.Encrypted, Headers: headers, Body: r.Body, Extension: r.Extension}
}

// DeadLetter returns the dead letter of a record. origin is from [OriginOf].
func DeadLetter(r wire.Record, origin string, p wire.Partition, last wire.Delivery, reason string) wire.Record {
	r = Stripped(r)
	r.Headers = append(r.Headers,
		wire.Header{Name: OriginHeader, Value: fmt.Sprintf("%s%d/%d", origin, p, last.Offset)},
		wire.Header{Name: AttemptsHeader, Value: strconv.Itoa(int(last.Attempt))},
		wire.Header{Name: ReasonHeader, Value: reason})
	return r
}

// FromDeadLetter undoes [DeadLetter], and also returns where the record was stored. It reports
// false if it is not a dead letter of that origin.
func FromDeadLetter(r wire.Record, origin string) (original wire.Record, p wire.Partition, offset wire.Offset, ok bool) {
	for _, h := range r.Headers {
		if place, ours := strings.CutPrefix(h.Value, origin); ours && h.Name == OriginHeader {
			_, err := fmt.Sscanf(place, "%d/%d", &p, &offset)
			return Stripped(r), p, offset, err == nil
		}
	}
	return r, 0, 0, false
}

// CleanReason makes a consumer's reason one short line, fit for a header and a terminal.
func CleanReason(reason string) string {
	reason = strings.ToValidUTF8(reason[:min(len(reason), MaxReasonBytes)], "")
	return strings.Join(strings.FieldsFunc(reason, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
}
