// Package textfile reads the text files that people write, as UTF-8.
//
// It takes UTF-8, with or without a byte-order mark, and UTF-16 with one, which is what Windows
// PowerShell saves. Input without a mark is passed on unchanged, so that a parser can still refuse
// bytes that are not UTF-8.
//
// It is not for message bodies, which must be stored byte for byte.
package textfile

import (
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader returns the text of r as UTF-8, without a byte-order mark.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// ReadFile returns the text of the named file as UTF-8, without a byte-order mark.
// Its errors are those of os.ReadFile.
func ReadFile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(NewReader(file))
}
