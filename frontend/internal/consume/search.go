package consume

import (
	"math"
	"time"
)

// searchTime is how long a fetch that may be a retry waits for a silent partition. It is about twice what an election takes.
const searchTime = 2 * time.Second

// A fetch with a request id may be a retry, whose first try has leased messages in any partition. So it
// searches: it leases nothing until every partition has been asked about it, also through an election.
//
// A partition that stays silent must not stop the others for good. When one search has run out of time, that partition
// is given up on, and no fetch waits for it until it has answered again.

// beginOrSearch lets a fetch go on that is no longer young.
func (g *groupFetches) beginOrSearch(f *fetch) {
	if f.clientID == "" {
		f.tryAny()
		return
	}
	g.searching.Set(f.born, f)
}

// endSearches lets the fetches go on that every partition has answered for, or whose time for that is up.
func (g *groupFetches) endSearches() {
	if g.searching.Len() == 0 {
		return
	}
	searchedFor := g.searchedFor()
	for born, f, found := g.searching.Min(); found; born, f, found = g.searching.Min() {
		if born > searchedFor && g.consumer.env.Now < f.searchUntil {
			return
		}
		if born > searchedFor {
			g.giveUpOnSilent(born)
			searchedFor = g.searchedFor()
		}
		g.searching.Delete(born)
		f.tryAny()
	}
}

// searchedFor returns a moment such that the fetches which were born up to then need search no longer.
func (k *knowledge) searchedFor() moment {
	lowest := moment(math.MaxUint64)
	for p := range k.partitions {
		if view := &k.partitions[p]; !view.givenUp {
			lowest = min(lowest, view.surveyedFor)
		}
	}
	return lowest
}

// giveUpOnSilent gives up on the partitions that have not answered for a fetch.
func (k *knowledge) giveUpOnSilent(born moment) {
	for p := range k.partitions {
		if view := &k.partitions[p]; view.surveyedFor < born {
			view.givenUp = true
		}
	}
}
