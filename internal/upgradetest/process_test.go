//go:build upgrade && linux

package upgradetest

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"
)

// A process is a program that runs beside a test: a node or a workload.
type process struct {
	name    string
	cmd     *exec.Cmd
	logFile string
	ended   chan struct{} // It is closed when cmd.ProcessState has been set.
}

// startProcess starts a command, and appends its standard error to a file. The end of the test kills it.
func startProcess(t *testing.T, name string, cmd *exec.Cmd, logFile string) *process {
	t.Helper()
	log, err := os.OpenFile(logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(t, err)
	_, err = fmt.Fprintf(log, "== %s\n", cmd)
	must(t, err)
	cmd.Stderr = log
	must(t, cmd.Start())
	must(t, log.Close())

	p := &process{name: name, cmd: cmd, logFile: logFile, ended: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // ProcessState has the outcome.
		close(p.ended)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // It may have ended.
		<-p.ended
	})
	return p
}

func (p *process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// wait waits for the end of the process, which must be clean unless it has been killed.
func (p *process) wait(t *testing.T, killed bool) {
	t.Helper()
	select {
	case <-p.ended:
	case <-time.After(timeout):
		t.Fatalf("%s does not end", p.name)
	}
	if !killed && !p.cmd.ProcessState.Success() {
		t.Fatalf("%s has ended with %s", p.name, p.cmd.ProcessState)
	}
}

func (p *process) stop(t *testing.T, signal syscall.Signal) {
	t.Helper()
	if p.hasEnded() {
		t.Fatalf("%s has ended by itself, with %s", p.name, p.cmd.ProcessState)
	}
	must(t, p.cmd.Process.Signal(signal))
	p.wait(t, signal == syscall.SIGKILL)
}
