//go:build !unix

package cli

import (
	"context"
	"os"
	"os/exec"
)

func runIsolated(ctx context.Context, child *exec.Cmd) error {
	if err := child.Start(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = child.Process.Kill() })() // It fails only if it has just ended.
	return child.Wait()
}

func brokePipe(*os.ProcessState) bool { return false }
