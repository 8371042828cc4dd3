//go:build unix

package cli

import (
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// isolate gives a command a process group of its own. Ctrl-C then reaches it only through
// detq, which thus never takes it for a failure, and ending it ends its whole pipeline.
func isolate(child *exec.Cmd) {
	child.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	child.Cancel = func() error { return syscall.Kill(-child.Process.Pid, syscall.SIGTERM) }
}

// brokePipe reports whether a command died because nobody reads detq's standard output any more.
func brokePipe(state *os.ProcessState) bool {
	status, _ := state.Sys().(syscall.WaitStatus)
	if state.ExitCode() != 128+int(syscall.SIGPIPE) && (!status.Signaled() || status.Signal() != syscall.SIGPIPE) {
		return false
	}
	out := []unix.PollFd{{Fd: int32(syscall.Stdout), Events: unix.POLLOUT}}
	_, err := unix.Poll(out, 0)
	return err == nil && out[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
}
