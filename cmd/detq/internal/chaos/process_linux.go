package chaos

import "syscall"

// childAttributes keep the terminal's Ctrl-C from a node, and end it with its parent, however that ends.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
