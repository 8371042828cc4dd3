//go:build unix

package nats

import (
	"net"
	"net/netip"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// socketsOf returns this process's connections between a local port and the remote addresses that are wanted.
func socketsOf(localPort uint16, isWanted func(remote netip.AddrPort) bool) (sockets []sharedSocket) {
	matches := func(fd int) bool {
		peer, err := unix.Getpeername(fd) // It fails for anything but a connected socket.
		if err != nil || !isWanted(addressOf(peer)) {
			return false
		}
		own, _ := unix.Getsockname(fd)
		return addressOf(own).Port() == localPort
	}
	entries, _ := os.ReadDir("/dev/fd") // Without that directory, none is found.
	var found []int
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && matches(fd) {
			found = append(found, fd)
		}
	}
	for _, fd := range found {
		// The descriptor's owner may close it at any moment, and its number may go to another socket. A duplicate stays what it is.
		duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			continue
		}
		file := os.NewFile(uintptr(duplicate), "client")
		if matches(duplicate) {
			conn, _ := net.FileConn(file) // It fails only for lack of descriptors.
			if socket, isTCP := conn.(*net.TCPConn); isTCP {
				sockets = append(sockets, sharedSocket{TCPConn: socket, serverHasIt: func() bool { return matches(fd) }})
			}
		}
		_ = file.Close() // Nothing was written through it.
	}
	return sockets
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
