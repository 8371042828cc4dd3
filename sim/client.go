package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	lin "github.com/detq/detq/linearizability"
)

// A client makes requests and records them in the history. Several procs may share one.
type client struct {
	dice
	conn   *connection
	last   api.Response      // For messages.
	pinned *host             // If set, the only host that it uses.
	labels map[string]string // The history's name for a topic whose name has been used before.
}

func (w *world) newClient(format string, args ...any) *client {
	return &client{dice: w.plan.dice("client "+format, args...), labels: map[string]string{}}
}

func (c *client) connected(w *world) *connection {
	if !c.conn.usable() {
		h := c.pinned
		if h == nil {
			h = pick(c.dice, frontends(w.reachable)...)
		}
		c.conn = w.connect(h)
	}
	return c.conn
}

func frontends(hosts []*host) []*host {
	return slices.DeleteFunc(slices.Clone(hosts), func(h *host) bool { return !h.roles.Has(wire.FrontendRole) })
}

// send makes one try. After trouble the client moves to another node.
func (c *client) send(p *proc, req api.Request) (api.Response, *connection) {
	conn := c.connected(p.world)
	response := p.call(conn, req)
	if err, failed := response.(*api.Error); failed && err.Retry && conn == c.conn && c.oneIn(2) {
		c.conn = nil
	}
	return response, conn
}

func (w *world) event() lin.Event {
	w.eventOf = append(w.eventOf, w.clock.events)
	return lin.Event(len(w.eventOf) - 1)
}

// do runs an operation for up to a number of tries, and returns the last response.
// A refusal counts as one only if no earlier try is in doubt.
func (c *client) do(p *proc, op *lin.Op, req api.Request, tries int) api.Response {
	op.Topic, op.Call, op.CalledAt = req.TopicName()+c.labels[req.TopicName()], p.event(), p.clock.now
	p.history.Ops = append(p.history.Ops, op)
	for try, doubt := 1, false; ; try++ {
		response, conn := c.send(p, req)
		if op.Connection = 0; try == 1 {
			op.Connection = conn.id
		}
		err, failed := response.(*api.Error)
		doubt = doubt || response == nil || failed && err.Name == api.OutcomeUnknown
		if (response == nil || failed && err.Retry) && try < tries {
			p.sleep(c.between(0, 200*time.Millisecond))
			continue
		}
		op.Outcome, op.Return, op.ReturnedAt = p.outcome(req, response, doubt), p.event(), p.clock.now
		c.last, op.Doubt = response, doubt
		p.trace(string(op.Kind), api.MustMarshal(response))
		return response
	}
}

func (w *world) outcome(req api.Request, response api.Response, doubt bool) lin.Outcome {
	err, failed := response.(*api.Error)
	_, admin := req.(*api.Admin)
	switch {
	case response != nil && !failed:
		return lin.Done
	case failed && !err.Retry && (!admin || err.Name != api.TopicNotFound && err.Name != api.TopicExists):
		w.fail("conserved", "a sound %T got the error %s: %v", req, err.Name, err)
		return lin.Refused
	case doubt:
		return lin.Unknown
	case err.Name == api.TopicNotFound:
		return lin.NotFound
	case err.Name == api.TopicExists:
		return lin.Exists
	default:
		return lin.Refused
	}
}

// contentOf sums up a record, so that the checkers notice any change to it.
func contentOf(r wire.Record) lin.Content {
	const shown = 24
	r = wire.Record{ID: r.ID, Key: r.Key, Headers: r.Headers, Body: r.Body}
	return lin.Content(fmt.Sprintf("%s #%x", r.Body[:min(len(r.Body), shown)], uint32(xxhash.Sum64(wire.Encode(nil, &r)))))
}

func (c *client) publish(p *proc, req *api.Publish, tries int) *lin.Op {
	op := &lin.Op{Kind: lin.Publish, Key: req.Key, Delay: req.Delay, TTL: req.TTL, Messages: []lin.Message{{Content: contentOf(req.Record)}}}
	if got, ok := c.do(p, op, req, tries).(*api.Published); ok {
		op.Messages[0].Partition, op.Messages[0].Offset, op.Duplicate = lin.Partition(got.Partition), lin.Offset(got.Offset), got.Duplicate
	}
	return op
}

func mentions(messages []api.Message) (list []lin.Message) {
	for _, m := range messages {
		receipt, _ := m.Receipt.Fields() // A message that was read has none.
		list = append(list, lin.Message{
			Lease:     lin.LeaseID(receipt.Lease),
			Partition: lin.Partition(m.Partition), Offset: lin.Offset(m.Offset), Attempt: lin.Attempt(m.Attempt), Content: contentOf(m.Record),
		})
	}
	return list
}

func (c *client) fetch(p *proc, req *api.Fetch, tries int) []api.Message {
	op := &lin.Op{Kind: lin.Fetch, Group: req.Group, Lease: groupLease}
	if req.Lease != 0 {
		op.Lease = time.Duration(req.Lease)
	}
	got, ok := c.do(p, op, req, tries).(*api.Messages)
	if !ok {
		return nil
	}
	op.Messages = mentions(got.Messages)
	return got.Messages
}

// settle makes one try, or several if the request has an id.
func (c *client) settle(p *proc, req api.Settle, messages []api.Message) *lin.Op {
	op, tries := &lin.Op{Kind: lin.Kind(req.Verb.String()), Group: req.Group, Messages: mentions(messages)}, 1
	if op.Lease = cmp.Or(time.Duration(req.Lease), groupLease); req.RequestID != "" {
		tries = 3
	}
	for i, m := range messages {
		if req.Delay != nil {
			op.Messages[i].Wait = time.Duration(*req.Delay)
		} else if req.Verb == wire.Nack {
			op.Messages[i].Wait = time.Duration(groupBackoff[min(int(m.Attempt), len(groupBackoff))-1])
		}
	}
	for _, m := range messages {
		req.Receipts = append(req.Receipts, m.Receipt)
	}
	if got, ok := c.do(p, op, &req, tries).(*api.Settled); ok {
		for i, result := range got.Results {
			op.Messages[i].Verdict = lin.Verdict(result)
		}
	}
	return op
}

func (c *client) read(p *proc, topic string, partition int, from lin.Offset, most int) *lin.Op {
	op := &lin.Op{Kind: lin.Read, Partition: lin.Partition(partition), From: from}
	req := &api.Read{Topic: topic, Partition: partition, From: api.Position{Offset: wire.Offset(from)}, Max: &most}
	if got, ok := c.do(p, op, req, 1).(*api.Messages); ok {
		op.Messages, op.Next = mentions(got.Messages), lin.Offset(got.Next)
	}
	return op
}

// changeTopic creates a topic with a number of partitions, deletes it, or looks at it.
func (c *client) changeTopic(p *proc, kind lin.Kind, topic string, partitions int) *lin.Op {
	op, req := &lin.Op{Kind: kind, Partitions: partitions}, &api.Admin{Action: api.TopicShow, Topic: topic}
	switch kind {
	case lin.CreateTopic:
		req.Action, req.Settings = api.TopicCreate, api.Settings{"partitions": api.SettingValue(strconv.Itoa(partitions))}
	case lin.DeleteTopic:
		req.Action = api.TopicDelete
	}
	info, _ := c.do(p, op, req, 1).(*api.TopicInfo)
	op.Topic = topic
	if kind == lin.ShowTopic && info != nil {
		if op.Partitions = info.Settings.Partitions; info.Stale {
			op.Outcome = lin.Refused // It promises nothing.
		}
	}
	return op
}

// insist repeats a request that is safe to repeat until it is done. It is not recorded.
func (c *client) insist(p *proc, req api.Request) api.Response {
	var response api.Response
	done := p.until(func() bool {
		response, _ = c.send(p, req)
		_, failed := response.(*api.Error)
		return response != nil && !failed
	})
	if !done {
		p.abort("live", "%+v has failed for %s: %v", req, liveBound, response)
	}
	return response
}

// scan reads a partition whole. It is not recorded.
func (c *client) scan(p *proc, topic string, partition int) (messages []api.Message) {
	for from := (api.Position{}); ; {
		got := c.insist(p, &api.Read{Topic: topic, Partition: partition, From: from, Max: new(api.MaxMessages)}).(*api.Messages).Messages
		if len(got) == 0 {
			return messages
		}
		messages, from.Offset = append(messages, got...), got[len(got)-1].Offset+1
	}
}

func (c *client) groupInfo(p *proc, topic, group string) (info *api.GroupInfo) {
	if !p.until(func() bool {
		info = c.insist(p, &api.Admin{Action: api.GroupShow, Topic: topic, Group: group}).(*api.GroupInfo)
		return len(info.Unavailable) == 0
	}) {
		p.abort("live", "group %s of %s cannot be seen whole: %+v", group, topic, info)
	}
	return info
}

// deadLetters waits until a group's dead letters have arrived, and returns them. They must be as many as it counts.
func (c *client) deadLetters(p *proc, topic, group string) (letters []api.Message) {
	var info *api.GroupInfo
	if !p.until(func() bool {
		info = c.groupInfo(p, topic, group)
		return info.DeadPending == 0
	}) {
		p.abort("live", "the dead letters of group %s of %s do not leave: %+v", group, topic, info)
	}
	if info.DeadLettered > 0 {
		letters = c.scan(p, info.Settings.DLQ, 0)
	}
	if uint64(len(letters)) != info.DeadLettered {
		p.abort("conserved", "group %s of %s counts %d dead letters, and their topic has %d", group, topic, info.DeadLettered, len(letters))
	}
	return letters
}

// abort ends the run from within a proc.
func (p *proc) abort(checker, format string, args ...any) {
	p.fail(checker, format, args...)
	p.wait() // Nothing resumes it.
}
