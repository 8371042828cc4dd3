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
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader returns the text of r as UTF-8, without a byte-order mark.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, &prompt{Transformer: unicode.BOMOverride(transform.Nop)})
}

// prompt keeps a short first line in a pipe from being held up. BOMOverride waits for three
// bytes before it passes on any, unless it is told that no more will come.
type prompt struct {
	transform.Transformer
	begun bool
}

func (p *prompt) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	if !p.begun && len(src) > 0 {
		p.begun = true
		atEOF = atEOF || src[0] < utf8.RuneSelf // No mark begins with ASCII.
	}
	return p.Transformer.Transform(dst, src, atEOF)
}

// ReadFile returns the text of the named file as UTF-8, without a byte-order mark.
// Its errors are those of os.ReadFile.
func ReadFile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // It was only read.
	return io.ReadAll(NewReader(file))
}
