//go:build !unix

package cli

import (
	"os"
	"os/exec"
)

func isolate(*exec.Cmd) {}

func brokePipe(*os.ProcessState) bool { return false }
