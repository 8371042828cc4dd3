package catalog

import (
	"bytes"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// topicsPerPage is how many consecutive ids share a page of an [Encoder].
const topicsPerPage = 64

// An Encoder gives the same bytes as [Catalog.Encode], at less cost to a caller that encodes a catalog again and again.
// It keeps the topics' encodings in pages, and encodes only those that have changed since the last call. The zero Encoder is ready to use.
type Encoder struct {
	pages map[wire.TopicID]page // By the lowest id that each could have.
}

// A page is some topics with their encoding. A topic is never changed in place, so its pointer identifies its encoding.
type page struct {
	topics  []*Topic
	encoded [][]byte // For each topic, its part of whole.
	whole   []byte   // The topics, with commas between.
}

// Encode returns the catalog as JSON.
func (e *Encoder) Encode(c *Catalog) []byte { return slices.Concat(e.Pieces(c)...) }

// Pieces is [Encoder.Encode] without joining the pages. A page that has not changed is the
// same slice as before, so a checkpoint does not write it again.
func (e *Encoder) Pieces(c *Catalog) [][]byte {
	if len(c.topics) == 0 {
		e.pages = nil
		return [][]byte{c.Encode()}
	}
	head := bytes.TrimSuffix(api.MustMarshal(&c.header), []byte("}"))
	pieces := [][]byte{append(head, `,"topics":[`...)}
	pages := make(map[wire.TopicID]page, len(e.pages))
	for rest := c.topics; len(rest) > 0; {
		lowest := rest[0].ID - rest[0].ID%topicsPerPage
		count := 1
		for count < len(rest) && rest[count].ID-lowest < topicsPerPage {
			count++
		}
		pages[lowest] = e.pages[lowest].with(rest[:count])
		pieces = append(pieces, pages[lowest].whole, []byte(","))
		rest = rest[count:]
	}
	e.pages = pages
	pieces[len(pieces)-1] = []byte("]}")
	return pieces
}

// with returns the page that has some topics. It encodes only those that p lacks.
func (p page) with(topics []*Topic) page {
	if slices.Equal(p.topics, topics) {
		return p
	}
	encoded := make([][]byte, len(topics))
	for i, topic := range topics {
		if known := slices.Index(p.topics, topic); known >= 0 {
			encoded[i] = p.encoded[known]
		} else {
			encoded[i] = api.MustMarshal(topic)
		}
	}
	whole := bytes.Join(encoded, []byte(","))
	rest := whole
	for i, own := range encoded {
		encoded[i] = rest[:len(own)]
		rest = rest[min(len(own)+1, len(rest)):]
	}
	return page{topics: slices.Clone(topics), encoded: encoded, whole: whole}
}
