package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/detq/detq/internal/api"
)

// maxLineBytes leaves room for a whole message in JSON.
const maxLineBytes = 8 << 20

// A line is one message of the input, or the reason why the input ends there.
type line struct {
	number  int
	end     int64 // About how many bytes of the input reach to its end.
	message api.Publish
	err     error
}

// scanLines sends the lines that are not empty, until the input ends or done closes.
func scanLines(in io.Reader, template api.Publish, jsonl bool, lines chan<- line, done <-chan struct{}) {
	defer close(lines)
	scanner := bufio.NewScanner(in)
	scanner.Buffer(make([]byte, 64<<10), maxLineBytes)
	for l := (line{number: 1}); l.err == nil; l.number++ {
		more := scanner.Scan()
		text := bytes.Clone(scanner.Bytes())
		if l.end += int64(len(text)) + 1; l.number == 1 || jsonl { // Files that were joined have one each.
			text = bytes.TrimPrefix(text, []byte("\ufeff"))
		}
		switch l.message = template; {
		case errors.Is(scanner.Err(), bufio.ErrTooLong):
			l.err = api.TooLarge.Errorf("it is longer than %d bytes, and a body may have %d; split it", maxLineBytes, api.MaxBodyBytes)
		case !more || scanner.Err() != nil: // What came before a failed read is no whole line.
			if l.err = scanner.Err(); l.err == nil {
				return
			}
		case l.number == 1 && (bytes.HasPrefix(text, []byte{0xff, 0xfe}) || bytes.HasPrefix(text, []byte{0xfe, 0xff})):
			l.err = errors.New("the input is UTF-16; save it as UTF-8")
		case len(text) == 0 || jsonl && len(bytes.TrimSpace(text)) == 0:
			continue
		case jsonl:
			l.err = parseLine(text, &l.message)
		default:
			l.message.Body = text
		}
		select {
		case lines <- l:
		case <-done:
			return
		}
	}
}

func parseLine(text []byte, into *api.Publish) error {
	var m api.Message
	if !utf8.Valid(text) { // The decoder would replace what it cannot read.
		return errors.New("it is not UTF-8; save the input as that, or use body_base64")
	}
	if err := json.Unmarshal(text, &m); err != nil {
		return fmt.Errorf(`it is not a message in JSON (%w); write one such as {"key":"k","body":"text"}`, err)
	}
	into.ID, into.Key, into.Body, into.Headers = m.ID, cmp.Or(m.Key, into.Key), m.Body, slices.Clip(into.Headers)
	if err := into.TakeCheckedHeaders(m.Headers); err != nil {
		return err
	}
	return nil
}
