//go:build unix && !linux

package chaos

import "syscall"

// childAttributes keep the terminal's Ctrl-C from a node.
func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
