package localcluster

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
)

// Nodes listen below the ports that systems give to outgoing connections and to listeners on port 0.
// One of those could otherwise take a node's port while the node is down, and its restart would fail.
const (
	firstPort = 12000
	lastPort  = 32000
)

// ReserveAddress finds a free TCP address on loopback. No other call, in this process or in
// another, returns the same address until the lock is closed.
func ReserveAddress() (address string, lock io.Closer, err error) {
	const tries = 1000
	for range tries {
		address = fmt.Sprintf("127.0.0.1:%d", firstPort+rand.IntN(lastPort-firstPort))
		lock, err = lockAddress(address)
		if err == nil {
			return address, lock, nil
		}
	}
	return "", nil, fmt.Errorf("find a free port from %d to %d on loopback: %w; stop what uses them", firstPort, lastPort, err)
}

// lockAddress binds the UDP port of the same number, and then checks that the TCP port is free.
// The TCP port itself cannot serve as the lock, since the node's process has to bind that.
func lockAddress(address string) (io.Closer, error) {
	var config net.ListenConfig
	lock, err := config.ListenPacket(context.Background(), "udp", address)
	if err != nil {
		return nil, err
	}
	probe, err := config.Listen(context.Background(), "tcp", address)
	if err == nil {
		err = probe.Close()
	}
	if err != nil {
		_ = lock.Close() // The first error is the one to report.
		return nil, err
	}
	return lock, nil
}
