//go:build !unix

package nats

import "net/netip"

// shutDownSocket finds no socket, since this system does not list those of a process.
func shutDownSocket(uint16, netip.AddrPort) bool { return false }
