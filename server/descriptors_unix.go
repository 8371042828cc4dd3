//go:build unix

package server

import (
	"math"
	"syscall"
)

// descriptorLimit returns how many files the process may have open. Go has raised that to the hard limit.
func descriptorLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
