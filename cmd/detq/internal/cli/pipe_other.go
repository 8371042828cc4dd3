//go:build !linux && !darwin

package cli

import (
	"context"
	"os"
)

// On these systems detq does not look into a pipe, and treats one as any other file.
type pipe struct{}

func asPipe(*os.File) *pipe { return nil }

func (*pipe) awaitEmpty(context.Context) error { return nil }

func (*pipe) awaitReaderEnd(context.Context) bool { return false }

func (*pipe) narrow() (restore func()) { return func() {} }
