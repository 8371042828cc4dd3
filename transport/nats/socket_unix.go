//go:build unix

package nats

import (
	"net/netip"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// shutDownSocket ends this process's connection between a local port and a remote address, which fails any write that waits on it.
// It reports whether it has found one.
func shutDownSocket(localPort uint16, remote netip.AddrPort) bool {
	isWanted := func(fd int) bool {
		peer, _ := unix.Getpeername(fd) // It is nil for anything but a connected socket.
		if addressOf(peer) != remote {
			return false
		}
		own, _ := unix.Getsockname(fd)
		return addressOf(own).Port() == localPort
	}
	entries, _ := os.ReadDir("/dev/fd") // Without that directory, none is found.
	for _, entry := range entries {
		fd, err := strconv.Atoi(entry.Name())
		if err != nil || !isWanted(fd) {
			continue
		}
		// The descriptor's owner may close it at any moment, and its number may go to another socket. A duplicate stays what it is.
		duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return false
		}
		ended := isWanted(duplicate) && unix.Shutdown(duplicate, unix.SHUT_RDWR) == nil
		_ = unix.Close(duplicate) // Nothing was written through it.
		return ended
	}
	return false
}

func addressOf(address unix.Sockaddr) netip.AddrPort {
	switch address := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(address.Addr), uint16(address.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(address.Addr).Unmap(), uint16(address.Port))
	default:
		return netip.AddrPort{}
	}
}
