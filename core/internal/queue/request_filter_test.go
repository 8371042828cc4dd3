package queue

import (
	"testing"

	"github.com/detq/detq/internal/wire"
)

func TestTheFilterHasEveryFetchThatHasLeased(t *testing.T) {
	const fetches = maxFilteredAnswers + 10
	h := newScaleHarness()
	h.publishMany(fetches, func(int) wire.Record { return wire.Record{} })
	var requests []wire.RequestID
	for range fetches {
		request := h.newRequest()
		h.fetch(1, 1, FetchSlot{Request: request, Max: 1})
		requests = append(requests, request)
		filter := h.AnswerFilter()
		for _, earlier := range requests {
			if !h.HasLeased(earlier) || !filter.MayHave(earlier) {
				t.Fatalf("after %d fetches, the queue or its filter lacks %v", len(requests), earlier)
			}
		}
	}
}

func TestTheFilterRulesOutMostOtherRequests(t *testing.T) {
	const fetches, others = 50, 1000
	h := newScaleHarness()
	h.publishMany(fetches, func(int) wire.Record { return wire.Record{} })
	for range fetches {
		h.fetch(1, 1, FetchSlot{Request: h.newRequest(), Max: 1})
	}
	filter := h.AnswerFilter()
	passed := 0
	for range others {
		if filter.MayHave(h.newRequest()) {
			passed++
		}
	}
	if passed > others/20 {
		t.Fatalf("%d of %d requests that were never made pass the filter", passed, others)
	}
}
