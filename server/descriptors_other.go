//go:build !unix

package server

import "math"

// descriptorLimit returns how many files the process may have open. Here there is no such limit to ask for.
func descriptorLimit() int { return math.MaxInt32 }
