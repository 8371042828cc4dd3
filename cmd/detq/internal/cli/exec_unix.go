//go:build unix

package cli

import (
	"context"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// runIsolated gives a command a process group of its own. Ctrl-C then reaches it only through
// detq, which thus never takes it for a failure. If ctx ends, so does the whole group.
func runIsolated(ctx context.Context, child *exec.Cmd) error {
	child.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := child.Start(); err != nil {
		return err
	}
	gone := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(gone)
		endGroup(child.Process.Pid)
	})
	err := child.Wait()
	if !stop() {
		<-gone
	}
	return err
}

func endGroup(leader int) {
	deadline := time.Now().Add(killAfter)
	for err := syscall.Kill(-leader, syscall.SIGTERM); err == nil; err = syscall.Kill(-leader, 0) {
		if time.Now().After(deadline) {
			_ = syscall.Kill(-leader, syscall.SIGKILL) // It fails only if they have just ended.
			return
		}
		time.Sleep(10 * time.Millisecond) // Only a parent can wait for a process.
	}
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
