package oversight

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// The sizes of the rehearsal "flood". A message counts as about 700 bytes while it waits.
const (
	floodWaitingBytes = 8 << 10
	floodPendingBytes = 100 << 10
	floodHoldingBytes = 128 << 10

	fitsInBacklog = 8
	fitsInHold    = 150 // It is more than the front end takes at once.

	quietTopic = "quiet"
)

func prepareFlood(p *plan.Plan) {
	p.Limits.WaitingBytes = floodWaitingBytes
	p.Limits.PendingBytes = floodPendingBytes
	p.Limits.HoldingBytes = floodHoldingBytes
}

// A flood is a rehearsal of a client that publishes faster than a node takes its messages.
type flood struct {
	*rehearsal
	frontend *cluster.Host
	conn     *cluster.Connection
	sent     int         // Each message has its number as its body.
	next     wire.Offset // The first offset that has not been checked.
}

// floodTopic rehearses what docs/nats.md says of fast senders.
func (r *rehearsal) floodTopic() {
	r.found()
	r.create(r.topic, 1, 3)
	r.create(quietTopic, 1, 3)
	r.publish(r.topic, 0, 1)
	r.publish(quietTopic, 0, 1)
	f := &flood{rehearsal: r, frontend: r.anyHost(wire.FrontendRole), next: 2}
	f.conn = r.Connect(r.client.Name, f.frontend)

	f.growBursts()
	f.fillHold()
	f.overfillHold()
	f.fillHold() // All room has been given back.
}

// publishes returns some messages for the flooded topic, and their numbers.
func (f *flood) publishes(count int, like cluster.NATSMessage) (messages []cluster.NATSMessage, numbers []int) {
	for range count {
		f.sent++
		m := like
		m.Subject = "pub." + f.topic
		m.Data = fmt.Appendf(nil, "%0*d", bodyBytes, f.sent)
		messages = append(messages, m)
		numbers = append(numbers, f.sent)
	}
	return messages, numbers
}

// sendWithQuietPublish sends some messages, and behind them one for another topic, which they must neither crowd out nor hold up.
func (f *flood) sendWithQuietPublish(messages []cluster.NATSMessage) []*cluster.NATSResult {
	quiet := cluster.NATSMessage{Subject: "pub." + quietTopic, Data: make([]byte, bodyBytes)}
	began := f.Now()
	results := f.conn.CallNATS(f.Proc, append(messages, quiet)...)
	if result := results[len(messages)]; !result.OK() || f.Now()-began > atOnce {
		f.Abort(Rehearsed, "behind a flood, a publish to another topic gets this after %s: %s", f.Now()-began, result)
	}
	return results[:len(messages)]
}

// growBursts sends ever longer bursts, so that one fills the backlog to the brim and the last overfills it.
func (f *flood) growBursts() {
	var confirmed int
	for count := fitsInBacklog; count <= 2*fitsInBacklog; count++ {
		confirmed = f.sendBurst(count)
	}
	f.expect("whether all of a burst that overfills the backlog is confirmed", confirmed == 2*fitsInBacklog, false)
}

// sendBurst sends requests that all arrive before the edge takes any. Each must be stored in its order, or else refused.
// It returns how many are stored.
func (f *flood) sendBurst(count int) int {
	messages, numbers := f.publishes(count, cluster.NATSMessage{Followed: true})
	var confirmed []int
	for i, result := range f.sendWithQuietPublish(messages) {
		refused := result.Is(api.TooManyRequests) && strings.Contains(result.Err.Description, "faster than this node takes them")
		if result.OK() {
			confirmed = append(confirmed, numbers[i])
		} else if !refused || i < fitsInBacklog {
			f.Abort(Rehearsed, "publish %d of a burst gets: %s", i+1, result)
		}
	}
	f.expect("the messages of a burst", f.newlyStored(), confirmed)
	return len(confirmed)
}

// fillHold sends publishes that ask for no reply, and then one that does. The node must slow their sender, and store them all in their order.
func (f *flood) fillHold() {
	numbers := f.sendWithoutReplies(fitsInHold)
	request, last := f.publishes(1, cluster.NATSMessage{})
	if result := f.conn.CallNATS(f.Proc, request...)[0]; !result.OK() {
		f.Abort(Rehearsed, "behind publishes that ask for no reply, one that does gets: %s", result)
	}
	f.awaitEbb()
	f.expect("the messages of a flood that fits", f.newlyStored(), append(numbers, last...))
}

// overfillHold sends more of those than the node can hold. It must store the first in their order. The edge's checker sees that the rest are logged.
func (f *flood) overfillHold() {
	numbers := f.sendWithoutReplies(2*fitsInHold + f.client.IntN(fitsInHold))
	f.sendWithQuietPublish(nil)
	f.awaitEbb()
	stored := f.newlyStored()
	if len(stored) < fitsInHold || len(stored) == len(numbers) || !slices.Equal(stored, numbers[:len(stored)]) {
		f.Abort(Rehearsed, "of the messages %d to %d, which overfill the hold, these are stored: %v", numbers[0], f.sent, stored)
	}
}

// sendWithoutReplies returns the messages' numbers as soon as they have arrived. The node must be slowing their sender by then.
func (f *flood) sendWithoutReplies(count int) []int {
	messages, numbers := f.publishes(count, cluster.NATSMessage{NoReply: true})
	f.conn.CallNATS(f.Proc, messages...)
	flooded := cluster.SubjectPrefix + ".pub." + f.topic
	f.expect("the subjects that are slowed in a flood", f.frontend.Process.SlowedSubjects(), []string{flooded})
	return numbers
}

func (f *flood) awaitEbb() {
	process := f.frontend.Process
	f.require(soon, "the flood has been stored, and its sender is no longer slowed",
		func() bool { return process.OpenRequests() == 0 && len(process.SlowedSubjects()) == 0 })
}

// newlyStored returns the numbers of the messages that the flooded topic has gained since the last call.
func (f *flood) newlyStored() (numbers []int) {
	read := &api.Read{Topic: f.topic, From: api.Position{Offset: f.next}, Max: new(api.MaxMessages)}
	for _, m := range f.mustSend(read).(*api.Messages).Messages {
		number, _ := strconv.Atoi(string(m.Body)) // Any other body counts as 0, which no message has.
		numbers = append(numbers, number)
		f.next = m.Offset + 1
	}
	return numbers
}
