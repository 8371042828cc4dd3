package sdkuser

import (
	"cmp"
	"fmt"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/plan"
)

// A standIn answers a process in place of the cluster. It stores nothing, and makes up any reply that a node could give.
//
// The model of a session takes replies as they come, so it can judge these too. A stand-in costs far less than a cluster, and
// makes common what a cluster seldom does to a session: lost leases, long outages, a topic that is replaced again and again.
type standIn struct {
	plan.RNG
	mood mood

	topic      api.Batched // What it says of the topic.
	order      api.Order
	atMostOnce bool
	maxLease   time.Duration // Zero if the group has none.
	body       []byte        // That of every message.
	next       wire.Offset
}

// A mood is how a stand-in treats requests for a while.
type mood int

const (
	prompt    mood = iota
	slow           // It answers after up to slowestReply.
	silent         // It does not answer.
	failing        // It answers with errors that a retry may cure.
	refusing       // It answers with any error.
	forgetful      // Leases are lost, and messages are refused or are duplicates.
	churning       // The topic is replaced before each batch.
)

const (
	// requestsPerMood is how many requests a mood lasts on average.
	requestsPerMood = 6
	slowestReply    = 700 * time.Millisecond
	quickestReply   = 100 * time.Microsecond
)

// largestBody is shared by all stand-ins, and is never written to.
var largestBody = make([]byte, api.MaxBodyBytes)

// newStandIn returns a stand-in for a connection that carries up to some bytes, or with zero any number.
func newStandIn(rng plan.RNG, maxPayload int) *standIn {
	n := &standIn{RNG: rng, order: plan.Pick(rng, api.ByKey, api.ByPartition, api.Unordered), atMostOnce: rng.OneIn(8), next: 1}
	n.body = largestBody[:plan.Pick(rng, 10, cmp.Or(maxPayload/api.JSONGrowth, api.MaxBodyBytes))]
	n.maxLease = plan.Pick(rng, 0, 0, 50*time.Millisecond, 400*time.Millisecond)
	n.replaceTopic()
	return n
}

func (n *standIn) replaceTopic() {
	n.topic = api.Batched{TopicID: n.topic.TopicID + 1, Partitions: 1 + n.IntN(3), Expires: n.OneIn(4)}
}

// answer returns the response to a request and how long that takes. The response is nil if none comes.
func (n *standIn) answer(request api.Request) (api.Response, time.Duration) {
	if n.OneIn(requestsPerMood) {
		n.mood = plan.Pick(n.RNG, prompt, prompt, prompt, prompt, slow, slow, silent, failing, refusing, forgetful, forgetful, churning)
	}
	takes := n.Between(quickestReply, 20*quickestReply)
	switch n.mood {
	case silent:
		n.mood = failing // A session waits for so long that one silence is enough.
		return nil, 0
	case failing:
		return plan.Pick(n.RNG, api.Unavailable, api.OutcomeUnknown, api.TooManyRequests).Errorf("the stand-in fails"), takes
	case refusing:
		return plan.Pick(n.RNG, api.OutcomeUnknown, api.OutcomeUnknown, api.Forbidden).Errorf("the stand-in refuses"), takes
	case slow:
		takes = n.Between(quickestReply, slowestReply)
	default:
	}
	switch r := request.(type) {
	case *api.Batch:
		return n.store(r), takes
	case *api.Fetch:
		if r.Cancel || n.OneIn(5) {
			return &api.Messages{}, takes + min(time.Duration(r.Wait), n.Between(0, slowestReply))
		}
		return n.deliver(r), takes
	case *api.Settle:
		settled := &api.Settled{}
		for range r.Receipts {
			settled.Results = append(settled.Results, n.verdict())
		}
		return settled, takes
	case *api.Forward:
		return &api.Forwarded{Result: n.verdict()}, takes
	default:
		return api.Forbidden.Errorf("the stand-in only takes and delivers messages"), takes
	}
}

func (n *standIn) store(batch *api.Batch) api.Response {
	if n.mood == churning && batch.TopicID != 0 {
		n.replaceTopic()
	}
	if batch.Topic != ownTopic || batch.TopicID != 0 && batch.TopicID != n.topic.TopicID {
		return api.TopicNotFound.Errorf("the stand-in has no such topic")
	}
	stored := n.topic
	stored.First = n.next
	stored.Refusals = map[wire.Cause]*api.Error{wire.TopicFull: api.TopicFull.Errorf("the stand-in is full")}
	for position := range batch.Count {
		switch {
		case n.mood != forgetful || n.OneIn(2):
			n.next++
		case n.OneIn(2):
			stored.Exceptions = append(stored.Exceptions, wire.Exception{Position: position, Offset: 1})
		default: // A node of a later release may give a cause without its error.
			stored.Exceptions = append(stored.Exceptions, wire.Exception{Position: position, Cause: plan.Pick(n.RNG, wire.TopicFull, wire.DiskFull)})
		}
	}
	return &stored
}

func (n *standIn) deliver(fetch *api.Fetch) *api.Messages {
	got := &api.Messages{Order: n.order}
	if !n.atMostOnce {
		got.Lease = cmp.Or(fetch.Lease, api.Duration(plan.GroupLease))
		got.MaxLease = api.Duration(n.maxLease)
	}
	partition := wire.Partition(n.IntN(2))
	for range plan.Pick(n.RNG, *fetch.Max, 1+n.IntN(*fetch.Max)) {
		if fetch.Min > 1 { // Only a fetch that gathers has messages of several partitions.
			partition = wire.Partition(n.IntN(2))
		}
		m := api.Message{Partition: partition, Offset: n.next, Attempt: 1}
		m.Key = plan.Pick(n.RNG, "", "a", "b", "c")
		m.Body = n.body
		if !n.atMostOnce {
			m.Receipt = api.Receipt(fmt.Sprintf("receipt-%032d", n.next))
		}
		n.next++
		got.Messages = append(got.Messages, m)
	}
	return got
}

func (n *standIn) verdict() string {
	if n.mood != forgetful {
		return wire.OK.String()
	}
	return plan.Pick(n.RNG, wire.OK, wire.LeaseLost, wire.AlreadySettled).String()
}
