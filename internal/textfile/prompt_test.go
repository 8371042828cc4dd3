package textfile

import (
	"io"
	"strings"
	"testing"
)

// silence stands for a pipe whose writer has nothing more for now.
type silence struct{ t *testing.T }

func (s silence) Read([]byte) (int, error) {
	s.t.Error("the reader waits for more before it passes on what it has")
	return 0, io.EOF
}

func TestAShortFirstLineIsNotHeldUp(t *testing.T) {
	buffer := make([]byte, 16)
	n, err := NewReader(io.MultiReader(strings.NewReader("a\n"), silence{t})).Read(buffer)
	if got := string(buffer[:n]); got != "a\n" || err != nil {
		t.Errorf("got %q, error %v", got, err)
	}
}
