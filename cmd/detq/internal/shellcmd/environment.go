// Package shellcmd runs the command of "detq consume --exec" for one message, or one batch.
//
// [Environment] describes the message in variables that any system can pass on, however large its headers are.
// A batch's command names the messages that have failed in a [FailureFile].
// [Run] starts the command so that it can be stopped with all that it has started.
package shellcmd

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

const (
	headersVariable = "DETQ_HEADERS"
	headerPrefix    = "DETQ_HEADER_"
	omittedVariable = "DETQ_HEADERS_OMITTED"

	// Linux starts no program with a variable of 128 KiB, and macOS none with 1 MiB of them.
	// Without these bounds, one message with large headers would stop every consumer that got it.
	maxVariableBytes   = 128<<10 - 1
	maxAllHeadersBytes = 512 << 10
	variableOverhead   = 16 // What a variable costs beyond its text: a terminator, and a pointer.
)

// Environment returns this process's environment, with the variables that describe a message added.
// It reports whether some headers were omitted because they do not fit.
func Environment(topic, group string, m *api.Message) (variables []string, omitted bool) {
	headers, omitted := headerVariables(m.Headers)
	if omitted {
		headers = append(headers, omittedVariable+"=1")
	}
	metadata := []string{
		"DETQ_TOPIC=" + topic,
		"DETQ_GROUP=" + group,
		"DETQ_KEY=" + withoutNUL(m.Key),
		"DETQ_ID=" + withoutNUL(m.ID),
		"DETQ_SUBJECT=" + withoutNUL(m.Subject),
		fmt.Sprint("DETQ_PRIORITY=", int(m.Priority)),
		fmt.Sprint("DETQ_PARTITION=", m.Partition),
		fmt.Sprint("DETQ_OFFSET=", m.Offset),
		fmt.Sprint("DETQ_ATTEMPT=", m.Attempt),
	}
	return slices.Concat(inherited(), headers, metadata), omitted
}

// BatchEnvironment returns this process's environment, with the variables that describe a batch added.
func BatchEnvironment(topic, group string, size int, failures FailureFile) []string {
	return append(inherited(), "DETQ_TOPIC="+topic, "DETQ_GROUP="+group, fmt.Sprint("DETQ_BATCH_SIZE=", size), "DETQ_FAILURES="+string(failures))
}

// inherited returns this process's environment, without what describes another message or batch. It has that if detq itself runs under --exec.
func inherited() []string {
	described := []string{
		"DETQ_KEY", "DETQ_ID", "DETQ_SUBJECT", "DETQ_PRIORITY", "DETQ_PARTITION", "DETQ_OFFSET", "DETQ_ATTEMPT", "DETQ_BATCH_SIZE", "DETQ_FAILURES",
	}
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return strings.HasPrefix(name, headerPrefix) || strings.HasPrefix(name, headersVariable) || slices.Contains(described, name)
	})
}

// headerVariables returns one variable with all headers as JSON, and one for each name. It reports whether any did not fit.
func headerVariables(headers []wire.Header) (variables []string, omitted bool) {
	values := map[string][]string{}
	for _, h := range headers {
		name := headerPrefix + strings.Map(variableRune, h.Name)
		values[name] = append(values[name], withoutNUL(h.Value))
	}
	wanted := []string{headersVariable + "=" + string(api.MustMarshal(api.HeaderMap(headers)))}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		wanted = append(wanted, name+"="+strings.Join(values[name], "\n")) // A header's value never contains a line end.
	}
	room := maxAllHeadersBytes
	for _, variable := range wanted {
		if len(variable) > min(maxVariableBytes, room) {
			omitted = true
			continue
		}
		variables = append(variables, variable)
		room -= len(variable) + variableOverhead
	}
	return variables, omitted
}

// variableRune maps a character of a header's name to one that a shell allows in a variable's.
func variableRune(r rune) rune {
	switch {
	case 'a' <= r && r <= 'z':
		return r - 'a' + 'A'
	case 'A' <= r && r <= 'Z', '0' <= r && r <= '9':
		return r
	default:
		return '_'
	}
}

// withoutNUL drops the one byte that a variable cannot hold.
func withoutNUL(text string) string { return strings.ReplaceAll(text, "\x00", "") }
