package queue

import "github.com/detq/detq/internal/wire"

// maxFilteredAnswers is the most answers for which a [RequestFilter] is built. With more it would let most requests through anyway.
const maxFilteredAnswers = 512

// A RequestFilter is a Bloom filter of requests. It is small enough to be looked at for many partitions, where their tables are not.
// Each request has two bits, in one word.
type RequestFilter struct {
	words    [16]uint64
	overflow bool // It has too many requests to rule any out.
}

// AnswerFilter returns a filter that has every request for which [Queue.HasLeased] is true. The next entry outdates it.
func (q *Queue) AnswerFilter() (filter RequestFilter) {
	if q.answers.count > maxFilteredAnswers {
		return RequestFilter{overflow: true}
	}
	for record := range q.answers.records {
		word, bits := filterPlace(requestOfKey(record.key))
		filter.words[word] |= bits
	}
	return filter
}

// MayHave is false only for a request that the filter does not have.
func (f *RequestFilter) MayHave(request wire.RequestID) bool {
	word, bits := filterPlace(request)
	return f.overflow || f.words[word]&bits == bits
}

// filterPlace returns which bits of which word stand for a request.
func filterPlace(request wire.RequestID) (word, bits uint64) {
	const goldenRatio = 0x9e3779b97f4a7c15 // Multiplying by it spreads serials that follow one another over the high bits.
	hash := (request.Origin ^ request.Serial) * goldenRatio
	return hash >> 60, 1<<(hash>>54%64) | 1<<(hash>>48%64)
}
