package join_test

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
)

// records has the IPv4 addresses of each name that resolves, as a []netip.Addr.
var records sync.Map

// TestMain hands this process a resolver that answers from records, and opens no socket.
// It must be the default one, because the embedded NATS server takes no other.
func TestMain(m *testing.M) {
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go serveDNS(server)
		return client, nil
	}}
	os.Exit(m.Run())
}

func setRecord(name string, addresses ...string) {
	var ips []netip.Addr
	for _, address := range addresses {
		ips = append(ips, netip.MustParseAddr(address))
	}
	records.Store(name, ips)
}

// serveDNS answers one query, which is framed as over TCP (RFC 1035, section 4).
func serveDNS(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	var size uint16
	if binary.Read(conn, binary.BigEndian, &size) != nil {
		return
	}
	query := make([]byte, size)
	if _, err := io.ReadFull(conn, query); err != nil {
		return
	}
	reply := answer(query)
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
}

func answer(query []byte) []byte {
	const headerBytes, typeA, noSuchName = 12, 1, 3
	var labels []string
	at := headerBytes
	for ; query[at] != 0; at += 1 + int(query[at]) {
		labels = append(labels, string(query[at+1:][:query[at]]))
	}
	question := query[headerBytes : at+5] // The name, its type and its class.
	stored, found := records.Load(strings.Join(labels, "."))
	ips, _ := stored.([]netip.Addr)
	if binary.BigEndian.Uint16(query[at+1:]) != typeA {
		ips = nil
	}
	var code byte
	if !found {
		code = noSuchName
	}
	reply := append([]byte{query[0], query[1], 0x85, 0x80 | code, 0, 1, 0, byte(len(ips)), 0, 0, 0, 0}, question...)
	for _, ip := range ips {
		reply = append(reply, 0xc0, headerBytes, 0, typeA, 0, 1, 0, 0, 0, 0, 0, 4) // The question's name, in class IN, for 0 s, in 4 bytes.
		reply = append(reply, ip.AsSlice()...)
	}
	return reply
}
