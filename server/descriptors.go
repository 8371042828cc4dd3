package server

import "fmt"

const (
	// leastReserved descriptors are kept for the disk and the peers, or a quarter of all if that is more.
	leastReserved  = 256
	maxNATSSockets = 1 << 16
)

// sockets says how many connections each listener may hold. Past that it hangs up at once,
// so clients are refused before the disk finds that the process has no descriptor left.
type sockets struct{ nats, http int }

// shareDescriptors divides the process's limit on open files.
func (c *settings) shareDescriptors(limit int) {
	spare := limit - min(max(leastReserved, limit/4), limit/2)
	c.sockets = sockets{}
	switch {
	case c.NATS != "":
		c.sockets.http = min(spare, 2*c.MaxConnections)
	case c.HTTP != "":
		c.sockets.http = min(spare/4, 2*c.MaxConnections)
	}
	if c.NATS == "" {
		c.sockets.nats = min(spare-c.sockets.http, maxNATSSockets)
	}
}

// logFewDescriptors says so if the limit on open files is lower than --max-connections needs.
func (c *settings) logFewDescriptors(limit int) {
	if c.NATS == "" && c.sockets.nats < c.MaxConnections || c.HTTP != "" && c.httpConnections() < c.MaxConnections {
		c.Logger.Info(fmt.Sprintf("the limit of %d open files leaves room for %d NATS and %d HTTP connections; for more, raise it with ulimit -n",
			limit, c.sockets.nats, c.httpConnections()), "event", "few_descriptors")
	}
}

// httpConnections returns how many are served. The remaining sockets are for telling clients why they are refused.
func (c *settings) httpConnections() int {
	return min(c.MaxConnections, c.sockets.http-c.sockets.http/4)
}
