package cli

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/textfile"
)

// maxLineBytes leaves room for a whole message in JSON.
const maxLineBytes = 8 << 20

// A line is one message of the input, or the reason why the input ends there.
type line struct {
	number  int
	end     int64 // About how many bytes of the input reach to its end.
	message api.Publish
	omitted omission // If set, the message is not to be sent.
	err     error
}

// A lineFormat says how lines become messages.
type lineFormat struct {
	template api.Publish // What the flags give to every message.
	jsonl    bool
	// delayGiven and ttlGiven say that the template's, even if zero, take the place of what remains of a copied message's.
	delayGiven, ttlGiven bool
	now                  func() time.Time
}

// scan sends the lines that are not empty, until the input ends or done closes.
func (f *lineFormat) scan(in io.Reader, lines chan<- line, done <-chan struct{}) {
	defer close(lines)
	scanner := bufio.NewScanner(textfile.NewReader(in))
	scanner.Buffer(make([]byte, 64<<10), maxLineBytes)
	var end int64
	for number := 1; ; number++ {
		more := scanner.Scan()
		text := bytes.Clone(scanner.Bytes())
		end += int64(len(text)) + 1
		if f.jsonl { // Files that were joined have a byte-order mark each.
			text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff")))
		}
		l := line{number: number, end: end, message: f.template}
		switch {
		case errors.Is(scanner.Err(), bufio.ErrTooLong):
			l.err = api.TooLarge.Errorf("it is longer than %d bytes, and a body may have %d; split it", maxLineBytes, api.MaxBodyBytes)
		case scanner.Err() != nil: // What came before a failed read is no whole line.
			l.err = scanner.Err()
		case !more:
			return
		case len(text) == 0:
			continue
		case f.jsonl:
			l.omitted, l.err = f.parse(text, &l.message)
		default:
			l.message.Body = text
		}
		select {
		case lines <- l:
		case <-done:
			return
		}
		if l.err != nil {
			return
		}
	}
}
