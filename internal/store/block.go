package store

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/detq/detq/internal/wire"
)

// Everything on the disk but the identity is in blocks. A block's header has a checksum and then a size,
// each of four bytes, little-endian. That many bytes of content follow. The checksum covers the size and the content.
const blockHeaderBytes = 8

const brokenBlock = "a block is cut off or fails its checksum"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// fillBlockHeader writes the header into the first blockHeaderBytes of a block, and returns the block.
func fillBlockHeader(block []byte) []byte {
	binary.LittleEndian.PutUint32(block[4:], uint32(len(block)-blockHeaderBytes))
	binary.LittleEndian.PutUint32(block, crc32.Checksum(block[4:], castagnoli))
	return block
}

// appendBlock appends a block whose content is v.
func appendBlock(c *wire.Codec, buf []byte, v wire.Coder) []byte {
	start := len(buf)
	buf = c.Encode(append(buf, make([]byte, blockHeaderBytes)...), v)
	fillBlockHeader(buf[start:])
	return buf
}

// cutBlock splits the first block's content from what follows that block. It reports false if the block is not intact.
func cutBlock(data []byte) (content, rest []byte, ok bool) {
	if len(data) < blockHeaderBytes {
		return nil, nil, false
	}
	end := blockHeaderBytes + int64(binary.LittleEndian.Uint32(data[4:]))
	if end > int64(len(data)) || crc32.Checksum(data[4:end], castagnoli) != binary.LittleEndian.Uint32(data) {
		return nil, nil, false
	}
	return data[blockHeaderBytes:end:end], data[end:], true
}

// decodeBlock decodes the first block of data into v, and returns what follows that block. name and at say
// where the data was read, for errors. The error is [ErrDamaged] or [ErrUndecodable].
func decodeBlock(c *wire.Codec, data []byte, v wire.Coder, name string, at int64) (rest []byte, err error) {
	content, rest, ok := cutBlock(data)
	if !ok {
		return nil, damaged(name, at, brokenBlock)
	}
	err = c.Decode(content, v)
	switch {
	case err == nil:
		return rest, nil
	case isKnownBlock(content):
		return nil, damaged(name, at, "a block from another place stands here")
	default:
		return nil, undecodableAt(name, at, err)
	}
}

// isKnownBlock reports whether content decodes as any kind of block that the store writes. A misdirected
// write brings its own checksum along, so a block that has passed its checksum may still be damage.
func isKnownBlock(content []byte) bool {
	for _, kind := range []wire.Coder{new(manifest), new(shardState), new(batchBlock), new(segmentIndex)} {
		if err := new(wire.Codec).Decode(content, kind); err == nil {
			return true
		}
	}
	if len(content) <= frameLabelBytes {
		return len(content) == syncMarkerBytes
	}
	records := wire.Reader(content[frameLabelBytes:])
	for records.More() && records.Err() == nil {
		new(record).Code(records)
	}
	return records.Err() == nil
}

// codeFilePosition codes a position in a file, and refuses a negative one.
func codeFilePosition(c *wire.Codec, at *int64) {
	wire.Int(c, at)
	if *at < 0 && c.Reading() {
		c.Fail("byte %d is before the start of a file", *at)
	}
}

// hasTrailer reports whether the fields that format 2 adds at the end of a block are to be coded.
// They are written only if they are needed, so a directory of format 1 never has them.
func hasTrailer(c *wire.Codec, needed bool) bool {
	if c.Reading() {
		return c.More()
	}
	return needed
}
