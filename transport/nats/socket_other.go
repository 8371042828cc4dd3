//go:build !unix

package nats

import "net/netip"

// socketsOf finds no socket, since this system does not list those of a process.
func socketsOf(uint16, func(netip.AddrPort) bool) []sharedSocket { return nil }
