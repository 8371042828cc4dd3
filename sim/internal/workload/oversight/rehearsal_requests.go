package oversight

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
)

// This file has the requests and the tampering with frames that several rehearsals share.

// An openRequest is one that a rehearsal has sent, and does not wait for.
type openRequest struct {
	conn     *cluster.Connection
	sentAt   time.Duration
	took     time.Duration
	response api.Response // Nil until it has come.
}

// post sends a request on a connection of its own.
func (r *rehearsal) post(h *cluster.Host, req api.Request) *openRequest {
	o := &openRequest{conn: r.Connect(r.client.Name, h), sentAt: r.Now()}
	r.client.Pinned = h
	o.conn.Post(req, func(response api.Response) {
		o.response = response
		o.took = r.Now() - o.sentAt
	})
	return o
}

// await requires that a request is answered within some time from now.
func (r *rehearsal) await(o *openRequest, within time.Duration, what string) api.Response {
	r.require(within, what+" is answered", func() bool { return o.response != nil })
	return o.response
}

// awaitAfter requires that a request is answered at the first tick after it has waited for some time, and no sooner.
func (r *rehearsal) awaitAfter(o *openRequest, wait time.Duration, what string) api.Response {
	response := r.await(o, wait+machine.TickInterval+atOnce, what)
	if o.took < wait {
		r.Abort(Rehearsed, "%s must wait for %s, and is answered after %s: %s", what, wait, o.took, cluster.DescribeResponse(response))
	}
	return response
}

// messagesIn requires a response with so many messages.
func (r *rehearsal) messagesIn(what string, response api.Response, count int) []api.Message {
	got, ok := response.(*api.Messages)
	if !ok || len(got.Messages) != count {
		r.Abort(Rehearsed, "%s must get %d messages, and is told: %s", what, count, cluster.DescribeResponse(response))
	}
	return got.Messages
}

// createBusyGroup gives a topic a group whose leases outlast a rehearsal.
func (r *rehearsal) createBusyGroup(topic string, order api.Order) {
	settings := api.Settings{"order": api.SettingValue(order), "lease": "10m"}
	r.mustSend(&api.Admin{Action: api.GroupCreate, Topic: topic, Group: busyGroup, Settings: settings})
}

// leaseOne fetches a message of the rehearsal's topic for the busy group.
func (r *rehearsal) leaseOne() api.Message {
	return r.messagesIn("a fetch", r.mustSend(&api.Fetch{Topic: r.topic, Group: busyGroup}), 1)[0]
}

// forwardOne publishes a message to the rehearsal's topic, and has the busy group forward it. The group must have no other.
func (r *rehearsal) forwardOne(to api.Outgoing) {
	r.publish(r.topic, 0, 1)
	forward := &api.Forward{Topic: r.topic, Group: busyGroup, Receipt: r.leaseOne().Receipt, Publish: []api.Outgoing{to}}
	r.expect("the result of a forward", r.mustSend(forward), &api.Forwarded{Result: wire.OK.String()})
}

// fullTopic takes no further message, until its max-bytes is raised.
const fullTopic = "full"

func (r *rehearsal) createFullTopic() {
	r.create(fullTopic, 1, 1)
	r.publish(fullTopic, 0, 3)
	r.mustSend(&api.Admin{Action: api.TopicUpdate, Topic: fullTopic, Settings: api.Settings{"max-bytes": "1KiB"}})
}

// tamper shows each packet between nodes to a function, until undone. If that returns true, the packet's frame is lost.
func (r *rehearsal) tamper(loses func(from *cluster.Host, s machine.Send, packet peer.Packet) bool) (undo func()) {
	r.Faults.Drop = func(from *cluster.Host, s machine.Send) bool {
		frame, _ := peer.ParseFrame(s.Frame) // The checker "durable" objects to a frame that cannot be parsed.
		lost := slices.ContainsFunc(frame.Packets, func(packet peer.Packet) bool { return loses(from, s, packet) })
		if lost {
			r.Excuses.StaleClocks = true
			r.Monitor.Disturb()
		}
		return lost
	}
	return func() { r.Faults.Drop = nil }
}

// countCalls counts the calls that nodes send to each other over some time.
func (r *rehearsal) countCalls(over time.Duration) (calls int) {
	undo := r.tamper(func(_ *cluster.Host, _ machine.Send, packet peer.Packet) bool {
		if _, isCall := packet.(*peer.Call); isCall {
			calls++
		}
		return false
	})
	r.Sleep(over)
	undo()
	return calls
}

// holderOf returns the host of a partition that has one replica.
func (r *rehearsal) holderOf(topic string, partition int) *cluster.Host {
	return r.Replicas(wire.ShardOf(r.Catalog.Topic(topic).ID, wire.Partition(partition)))[0]
}

func outgoingTo(topic string) api.Outgoing { return api.Outgoing{Topic: topic} }
