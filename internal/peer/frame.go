// Package peer defines all that nodes say to each other: the frame, and each kind of packet that it can carry.
//
// Decoding never panics, whatever the bytes. Decoded byte slices alias their input, so
// nobody may change a frame once it has been handed over. Start at [Frame].
package peer

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/detq/detq/internal/wire"
)

// A Frame is all that one node has for another at one moment. The network may
// lose, repeat and reorder frames.
type Frame struct {
	// Version is the first byte. A node sends a version only once it knows that the cluster has risen to it.
	Version  wire.ClusterVersion
	Cluster  wire.ClusterID // Zero on a Hello and a Welcome, which go by name alone.
	From, To wire.NodeID    // Frames are routed by name. The ids tell a node from the one that had its name before it lost its disk.
	Packets  []Packet
}

// A Packet goes from a role on one node to a role on another, or on the same.
// Neither side changes it once it is sent.
//
//sumtype:decl
type Packet interface {
	wire.Coder
	packetKind() wire.Kind
}

// The numbers are part of the format.
var newPacket = []func() Packet{
	1:  func() Packet { return new(Hello) },
	2:  func() Packet { return new(Heartbeat) },
	3:  func() Packet { return new(Raft) },
	4:  func() Packet { return new(SnapshotPull) },
	5:  func() Packet { return new(SnapshotChunk) },
	6:  func() Packet { return new(Nominate) },
	7:  func() Packet { return new(Call) },
	8:  func() Packet { return new(Answer) },
	9:  func() Packet { return new(Wake) },
	10: func() Packet { return new(CatalogPull) },
	11: func() Packet { return new(CatalogPush) },
	12: func() Packet { return new(Welcome) },
	13: func() Packet { return new(MoveDone) },
	14: func() Packet { return new(LogEndQuery) },
	15: func() Packet { return new(LogEnd) },
	16: func() Packet { return new(RepairPull) },
	17: func() Packet { return new(RepairChunk) },
	18: func() Packet { return new(PartitionClosed) },
	19: func() Packet { return new(LoyaltyQuery) },
	20: func() Packet { return new(LoyaltyAnswer) },
}

func (*Hello) packetKind() wire.Kind           { return 1 }
func (*Heartbeat) packetKind() wire.Kind       { return 2 }
func (*Raft) packetKind() wire.Kind            { return 3 }
func (*SnapshotPull) packetKind() wire.Kind    { return 4 }
func (*SnapshotChunk) packetKind() wire.Kind   { return 5 }
func (*Nominate) packetKind() wire.Kind        { return 6 }
func (*Call) packetKind() wire.Kind            { return 7 }
func (*Answer) packetKind() wire.Kind          { return 8 }
func (*Wake) packetKind() wire.Kind            { return 9 }
func (*CatalogPull) packetKind() wire.Kind     { return 10 }
func (*CatalogPush) packetKind() wire.Kind     { return 11 }
func (*Welcome) packetKind() wire.Kind         { return 12 }
func (*MoveDone) packetKind() wire.Kind        { return 13 }
func (*LogEndQuery) packetKind() wire.Kind     { return 14 }
func (*LogEnd) packetKind() wire.Kind          { return 15 }
func (*RepairPull) packetKind() wire.Kind      { return 16 }
func (*RepairChunk) packetKind() wire.Kind     { return 17 }
func (*PartitionClosed) packetKind() wire.Kind { return 18 }
func (*LoyaltyQuery) packetKind() wire.Kind    { return 19 }
func (*LoyaltyAnswer) packetKind() wire.Kind   { return 20 }

// StartFrame appends to buf a frame without packets, ready for [AppendPacket].
func StartFrame(buf []byte, version wire.ClusterVersion, cluster wire.ClusterID, from, to wire.NodeID) []byte {
	buf = binary.LittleEndian.AppendUint64(append(buf, byte(version)), uint64(cluster))
	return binary.AppendUvarint(binary.AppendUvarint(buf, uint64(from)), uint64(to))
}

// AppendPacket adds a packet to a frame, in the encoding of the frame's version.
func AppendPacket(frame []byte, m Packet) []byte { return new(Encoder).AppendPacket(frame, m) }

// An Encoder adds packets to frames without allocating a codec for each.
type Encoder struct{ codec wire.Codec }

// AppendPacket does what the function [AppendPacket] does.
func (e *Encoder) AppendPacket(frame []byte, m Packet) []byte {
	e.codec.StartWriting(binary.AppendUvarint(frame, uint64(m.packetKind())), wire.ClusterVersion(frame[0]))
	m.Code(&e.codec)
	return e.codec.TakeBuffer()
}

// ParseFrame decodes a frame whole, or not at all.
func ParseFrame(data []byte) (Frame, error) { return new(Parser).Parse(data) }

// A Parser decodes one frame after another, and allocates only their packets.
type Parser struct {
	codec   wire.Codec
	packets [8]Packet // A frame with more gets a slice of its own.
}

// Parse is [ParseFrame], except that the next call reuses the slice of packets.
func (p *Parser) Parse(data []byte) (Frame, error) {
	f, err := p.start(data)
	c := &p.codec
	if c.More() {
		f.Packets = p.packets[:0]
	}
	for c.More() {
		f.Packets = append(f.Packets, nil)
		wire.CodeVariant(c, &f.Packets[len(f.Packets)-1], Packet.packetKind, newPacket)
	}
	err = cmp.Or(err, c.Err())
	if err != nil {
		return Frame{}, err
	}
	return f, nil
}

// RaftHeads appends to heads those of a frame's Raft messages. It fails where [Parser.Parse] does, at far less cost.
func (p *Parser) RaftHeads(heads []RaftHead, data []byte) ([]RaftHead, error) {
	_, err := p.start(data)
	c := &p.codec
	for c.More() {
		if wire.Kind(c.Buffer()[0]) != (*Raft)(nil).packetKind() {
			wire.CodeVariant(c, &p.packets[0], Packet.packetKind, newPacket)
			continue
		}
		wire.Uint(c, new(wire.Kind))
		heads = append(heads, RaftHead{})
		heads[len(heads)-1].read(c)
	}
	return heads, cmp.Or(err, c.Err())
}

func (p *Parser) start(data []byte) (f Frame, err error) {
	*p = Parser{}
	if len(data) == 0 || data[0] == 0 {
		return f, fmt.Errorf("%w: a frame has no version", wire.ErrMalformed)
	}
	f.Version = wire.ClusterVersion(data[0])
	if f.Version > wire.LatestVersion {
		return f, wire.NewerVersion("frame format", uint64(f.Version))
	}
	c := &p.codec
	c.StartReading(data[1:], f.Version)
	wire.Fixed(c, &f.Cluster)
	wire.Uint(c, &f.From)
	wire.Uint(c, &f.To)
	return f, nil
}
