package sim

import (
	"slices"
	"strconv"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
)

// A connection joins clients to one process. Requests arrive in order, as over TCP.
type connection struct {
	id      int
	process *process
	broken  bool
	lastDue time.Duration
}

// A request is one try of an operation.
type request struct {
	caller   machine.Caller
	proc     *proc
	over     bool
	response api.Response
}

// finish wakes the client, with a response or with nil if none will come.
func (r *request) finish(response api.Response) {
	if !r.over {
		r.over, r.response = true, response
		r.proc.clock.After(r.proc.plan.latency, r.proc.resume)
	}
}

func (w *world) connect(h *host) *connection {
	w.connections++
	return &connection{id: w.connections, process: h.process}
}

func (c *connection) usable() bool {
	return c != nil && !c.broken && c.process != nil && c.process.running()
}

// call sends one request and waits. It returns nil if the connection breaks or stays silent.
// A node that runs must answer in time: that is a part of the "live" checker.
func (p *proc) call(c *connection, req api.Request) api.Response {
	if !c.usable() {
		p.sleep(10 * time.Millisecond)
		return api.Unavailable.Errorf("the connection is closed")
	}
	to, sentAt := c.process, p.clock.now
	r := &request{caller: machine.Caller(strconv.FormatUint(p.clock.scheduled, 10)), proc: p}
	to.requests = append(to.requests, r)
	c.lastDue = max(c.lastDue, sentAt+p.plan.latency)
	p.clock.After(c.lastDue-sentAt, func() { to.give(machine.Request{Caller: r.caller, Request: req}) })
	patience := p.plan.limits.Patience + time.Second
	if fetch, ok := req.(*api.Fetch); ok {
		patience += time.Duration(fetch.Wait) + 2*p.plan.limits.Patience // To find its group, to ask, and to lease.
	}
	p.clock.After(patience, func() {
		if !r.over && to.host.pauses == 0 && to.frozeAt < sentAt {
			p.fail("live", "%s has not answered a %T for %s", to.host.name, req, patience)
		}
		r.finish(nil)
	})
	if p.wait(); r.response == nil {
		c.broken = true
	}
	return r.response
}

func (p *process) reply(reply machine.Reply) {
	w := p.host.world
	i := slices.IndexFunc(p.requests, func(r *request) bool { return r.caller == reply.Caller })
	if i < 0 {
		w.fail("unique", "%s answered a request twice, the second time with %+v", p.host.name, reply.Response)
		return
	}
	p.requests[i].finish(reply.Response)
	p.requests = slices.Delete(p.requests, i, i+1)
}
