package config

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

func TestAFileMayHaveAByteOrderMark(t *testing.T) {
	for _, marked := range []encoding.Encoding{
		unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		text, err := marked.NewEncoder().String("[[users]]\r\nsecret = 'café'\r\n")
		if err != nil {
			t.Fatal(err)
		}
		path := filepath.Join(t.TempDir(), "detq.toml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if f, err := Read(path, someFlags()); err != nil || f.Users[0].Secret != "café" {
			t.Errorf("%s: got %+v, %v", marked, f, err)
		}
	}
}
