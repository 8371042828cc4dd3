package textfile_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/detq/detq/internal/textfile"
)

func TestReadFile(t *testing.T) {
	for _, c := range []struct{ name, saved, want string }{
		{"UTF-8", "é\r\n", "é\r\n"},
		{"UTF-8 with a mark", "\xef\xbb\xbfé\n", "é\n"},
		{"UTF-16 little-endian", "\xff\xfe\xe9\x00\n\x00", "é\n"},
		{"UTF-16 big-endian", "\xfe\xff\x00\xe9\x00\n", "é\n"},
		{"Latin-1 is left for the parser to refuse", "caf\xe9", "caf\xe9"},
		{"shorter than a mark", "1", "1"},
		{"empty", "", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "text")
			if err := os.WriteFile(path, []byte(c.saved), 0o600); err != nil {
				t.Fatal(err)
			}
			got, err := textfile.ReadFile(path)
			if err != nil || string(got) != c.want {
				t.Errorf("read %q, %v; want %q", got, err, c.want)
			}
		})
	}
}

func TestMissingFile(t *testing.T) {
	_, err := textfile.ReadFile(filepath.Join(t.TempDir(), "missing"))
	if !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want an error that says the file does not exist", err)
	}
}
