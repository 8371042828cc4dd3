package wire

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
)

// ErrNewerVersion reports data from a later release.
var ErrNewerVersion = errors.New("written by a newer detq")

func newerVersion(what string, found uint64) error {
	return fmt.Errorf("%s %d was %w, and this one reads up to %d; upgrade this node", what, found, ErrNewerVersion, LatestVersion)
}

// A Frame is all that one node has for another at one moment. The network may
// lose, repeat and reorder frames.
type Frame struct {
	// Version is the first byte. A node sends a version only once it knows that the cluster has risen to it.
	Version  ClusterVersion
	Cluster  ClusterID // Zero on a Hello and a Welcome, which go by name alone.
	From, To NodeID    // Frames travel by name, and a name passes on when a node loses its disk.
	Messages []Message
}

// A Message goes from a role on one node to a role on another, or on the same.
// Neither side changes it once it is sent.
type Message interface {
	Coder
	messageKind() kind
}

type kind uint8

// The numbers are part of the format.
var newMessage = []func() Message{
	1:  func() Message { return new(Hello) },
	2:  func() Message { return new(Beat) },
	3:  func() Message { return new(Raft) },
	4:  func() Message { return new(SnapshotPull) },
	5:  func() Message { return new(SnapshotChunk) },
	6:  func() Message { return new(Nominate) },
	7:  func() Message { return new(Call) },
	8:  func() Message { return new(Answer) },
	9:  func() Message { return new(Wake) },
	10: func() Message { return new(MetadataPull) },
	11: func() Message { return new(MetadataPush) },
	12: func() Message { return new(Welcome) },
	13: func() Message { return new(Arrived) },
	14: func() Message { return new(Inquiry) },
	15: func() Message { return new(Standing) },
	16: func() Message { return new(MendPull) },
	17: func() Message { return new(MendChunk) },
	18: func() Message { return new(Closed) },
}

func (*Hello) messageKind() kind         { return 1 }
func (*Beat) messageKind() kind          { return 2 }
func (*Raft) messageKind() kind          { return 3 }
func (*SnapshotPull) messageKind() kind  { return 4 }
func (*SnapshotChunk) messageKind() kind { return 5 }
func (*Nominate) messageKind() kind      { return 6 }
func (*Call) messageKind() kind          { return 7 }
func (*Answer) messageKind() kind        { return 8 }
func (*Wake) messageKind() kind          { return 9 }
func (*MetadataPull) messageKind() kind  { return 10 }
func (*MetadataPush) messageKind() kind  { return 11 }
func (*Welcome) messageKind() kind       { return 12 }
func (*Arrived) messageKind() kind       { return 13 }
func (*Inquiry) messageKind() kind       { return 14 }
func (*Standing) messageKind() kind      { return 15 }
func (*MendPull) messageKind() kind      { return 16 }
func (*MendChunk) messageKind() kind     { return 17 }
func (*Closed) messageKind() kind        { return 18 }

// codeVariant codes one of several types behind the number of its kind.
func codeVariant[T Coder](c *Codec, v *T, kindOf func(T) kind, makers []func() T) {
	var k kind
	if !c.reading {
		k = kindOf(*v)
	}
	Uint(c, &k)
	if c.reading {
		if int(k) >= len(makers) || makers[k] == nil {
			c.Fail("unknown kind %d", k)
			return
		}
		*v = makers[k]()
	}
	(*v).Code(c)
}

// StartFrame appends to buf a frame without messages, ready for [AppendMessage].
func StartFrame(buf []byte, version ClusterVersion, cluster ClusterID, from, to NodeID) []byte {
	buf = binary.LittleEndian.AppendUint64(append(buf, byte(version)), uint64(cluster))
	return binary.AppendUvarint(binary.AppendUvarint(buf, uint64(from)), uint64(to))
}

// AppendMessage adds a message to a frame, in the encoding of the frame's version.
func AppendMessage(frame []byte, m Message) []byte { return new(Codec).AppendMessage(frame, m) }

// AppendMessage is to [AppendMessage] what [Codec.Encode] is to [Encode].
func (c *Codec) AppendMessage(frame []byte, m Message) []byte {
	*c = Codec{buf: binary.AppendUvarint(frame, uint64(m.messageKind())), version: ClusterVersion(frame[0])}
	m.Code(c)
	frame, c.buf = c.buf, nil
	return frame
}

// ParseFrame decodes a frame whole, or not at all.
func ParseFrame(data []byte) (Frame, error) { return new(Parser).Parse(data) }

// A Parser decodes one frame after another, and allocates only their messages.
type Parser struct {
	codec    Codec
	messages [8]Message // A frame with more gets a slice of its own.
}

// Parse is [ParseFrame], except that the next call reuses the slice of messages.
func (p *Parser) Parse(data []byte) (Frame, error) {
	f, err := p.start(data)
	c := &p.codec
	if c.More() {
		f.Messages = p.messages[:0]
	}
	for c.More() {
		f.Messages = append(f.Messages, nil)
		codeVariant(c, &f.Messages[len(f.Messages)-1], Message.messageKind, newMessage)
	}
	if err = cmp.Or(err, c.err); err != nil {
		return Frame{}, err
	}
	return f, nil
}

// RaftHeads appends to heads those of a frame's Raft messages. It fails where [Parser.Parse] does, at far less cost.
func (p *Parser) RaftHeads(heads []RaftHead, data []byte) ([]RaftHead, error) {
	_, err := p.start(data)
	c := &p.codec
	for c.More() {
		if kind(c.buf[0]) != (*Raft)(nil).messageKind() {
			codeVariant(c, &p.messages[0], Message.messageKind, newMessage)
			continue
		}
		c.buf, heads = c.buf[1:], append(heads, RaftHead{})
		heads[len(heads)-1].read(c)
	}
	return heads, cmp.Or(err, c.err)
}

func (p *Parser) start(data []byte) (f Frame, err error) {
	*p = Parser{}
	if len(data) == 0 || data[0] == 0 {
		return f, fmt.Errorf("%w: a frame has no version", ErrMalformed)
	}
	f.Version = ClusterVersion(data[0])
	if f.Version > LatestVersion {
		return f, newerVersion("frame format", uint64(f.Version))
	}
	c := &p.codec
	c.buf, c.reading, c.version = data[1:], true, f.Version
	Fixed(c, &f.Cluster)
	Uint(c, &f.From)
	Uint(c, &f.To)
	return f, nil
}
