//go:build !linux

package cli

import "os"

// createDraft creates a file that is at path once link has been called.
func createDraft(path string) (file *os.File, link func() error, err error) {
	return createNamedDraft(path)
}
