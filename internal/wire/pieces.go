package wire

// SizeOf returns the size of a run of bytes that is cut into pieces.
func SizeOf(pieces [][]byte) (size int) {
	for _, piece := range pieces {
		size += len(piece)
	}
	return size
}

// Excerpt returns up to most bytes from a position, of a run of bytes that is cut into pieces.
func Excerpt(pieces [][]byte, at, most int) (excerpt []byte) {
	for _, piece := range pieces {
		if at >= len(piece) {
			at -= len(piece)
			continue
		}
		part := piece[at:min(len(piece), at+most-len(excerpt))]
		excerpt = append(excerpt, part...)
		at = 0
		if len(excerpt) == most {
			break
		}
	}
	return excerpt
}
