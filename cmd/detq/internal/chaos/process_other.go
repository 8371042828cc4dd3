//go:build !unix

package chaos

import (
	"errors"
	"syscall"
)

// Supported says whether this system has the signals that a run needs.
const Supported = false

func childAttributes() *syscall.SysProcAttr { return nil }

func (*process) pause() error  { return errors.ErrUnsupported }
func (*process) resume() error { return errors.ErrUnsupported }
