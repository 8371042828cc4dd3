//go:build unix

package chaos

import "syscall"

// Supported says whether this system has the signals that a run needs.
const Supported = true

func (p *process) pause() error  { return p.Signal(syscall.SIGSTOP) }
func (p *process) resume() error { return p.Signal(syscall.SIGCONT) }
