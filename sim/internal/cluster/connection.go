package cluster

import (
	"slices"
	"strconv"
	"time"

	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
)

// A ConnectionID numbers the streams of requests that must keep their order, from 1.
type ConnectionID int

// A Connection joins a client to one process. Requests arrive in order, as over TCP, and go to one of
// the process's edges: see nats.go and sqs.go.
type Connection struct {
	ID ConnectionID
	// LoseReply makes the reply to the next request get lost. The connection stays usable.
	LoseReply bool
	// User is who the client has logged in as. The empty name stands for [DefaultUser]. Without users, it does not count.
	User access.User

	client      string
	host        *Host
	process     *Process // Nil if the host was down when the client connected.
	broken      bool
	lastArrival time.Duration // When the latest request reaches the node.
}

// An exchange is one request on a connection, from when it is sent until its client is told how it has ended.
//
// Invariant: it is among its process's exchanges exactly until it has ended.
type exchange struct {
	inbox      string // Unique in the run. Over NATS it is the reply subject.
	connection *Connection
	loseReply  bool
	ended      bool
	replyFault ReplyFault
	followed   bool         // See [NATSMessage.Followed].
	deliver    func(*reply) // Tells the client.
	abandoned  func()       // If set, it tells the edge that the client has gone.
}

// A reply is what an edge sends to a client.
type reply struct {
	header   map[string][]string // Only over NATS.
	data     []byte
	response api.Response // In place of data, if no edge has encoded the reply.
}

// refusalDelay is how long a client takes to find that its connection is closed.
const refusalDelay = 10 * time.Millisecond

// NewConnectionID returns an id that no connection has.
func (c *Cluster) NewConnectionID() ConnectionID {
	c.connections++
	return c.connections
}

// Connect connects a client to the process that a host runs now.
func (c *Cluster) Connect(client string, h *Host) *Connection {
	return &Connection{ID: c.NewConnectionID(), client: client, host: h, process: h.Process}
}

// Usable reports whether a request can reach a node. The connection may be nil.
func (conn *Connection) Usable() bool {
	return conn != nil && !conn.broken && conn.process != nil && conn.process.Running()
}

// Process returns the process that the connection leads to, or nil if its host was down.
func (conn *Connection) Process() *Process { return conn.process }

// user returns who the node takes the connection's requests to come from.
func (conn *Connection) user() access.User {
	if c := conn.host.cluster; conn.User == "" || !c.Plan.Users {
		return c.defaultUser()
	}
	return conn.User
}

// send begins an exchange on a usable connection. It calls arrive when the request has reached the process, and
// deliver exactly once: with the reply, or with nil if none will come. A process that runs all the while
// must answer within the timeout, or the run has stalled.
func (conn *Connection) send(name func() string, timeout time.Duration, arrive func(*exchange), deliver func(*reply)) {
	c, to := conn.host.cluster, conn.process
	x := &exchange{
		inbox:      "_INBOX." + strconv.FormatUint(c.Clock.scheduled, 10),
		connection: conn,
		loseReply:  conn.LoseReply,
		deliver:    deliver,
	}
	conn.LoseReply = false
	to.exchanges = append(to.exchanges, x)
	conn.lastArrival = max(conn.lastArrival, c.Now()+c.Plan.Latency)
	c.Clock.After(conn.lastArrival-c.Now(), func() { arrive(x) })
	c.Clock.After(timeout, func() {
		if !x.ended {
			to.reportUnanswered(name, timeout)
			x.end(nil)
		}
	})
}

// Close ends the connection's open requests without a response, as when a client goes away. The connection may be nil.
func (conn *Connection) Close() {
	if conn == nil || conn.process == nil {
		return
	}
	conn.broken = true
	for _, x := range slices.Clone(conn.process.exchanges) {
		if x.connection == conn {
			x.end(nil)
		}
	}
}

// end sends the client a reply, or with nil lets it find that none will come. Only the first call counts.
func (x *exchange) end(r *reply) {
	if x.ended {
		return
	}
	x.ended = true
	p := x.connection.process
	i := slices.Index(p.exchanges, x)
	p.exchanges = slices.Delete(p.exchanges, i, i+1)
	if r == nil {
		x.connection.broken = true
		if x.abandoned != nil {
			x.abandoned()
		}
	}
	if x.loseReply {
		r = nil
	}
	c := p.Host.cluster
	c.Clock.After(c.Plan.Latency, func() { x.deliver(r) })
}

// exchange returns the exchange that has an inbox, or nil if its client no longer listens.
func (p *Process) exchange(inbox string) *exchange {
	for _, x := range p.exchanges {
		if x.inbox == inbox {
			return x
		}
	}
	return nil
}
