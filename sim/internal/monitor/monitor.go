// Package monitor watches a simulated cluster as an operator does, and holds what it sees against the simulator's own knowledge.
//
// The other checkers allow a minute for anything, so they do not notice a fast path that has become a retry or an
// election. This package has the two that do. The checker "calm" says what a cluster must do while nothing is wrong, and
// how soon it gets over a single outage. The checker "reported" says that a node's status, counters and log are true.
// A third, "paced", says that no node repeats itself more often than it should.
//
// A Monitor sends nothing, so it does not change the run. Start at [Monitor.poll], then read condition.go.
package monitor

import (
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/fault"
)

// The checkers of this package.
const (
	Calm     cluster.Checker = "calm"
	Reported cluster.Checker = "reported"
	Paced    cluster.Checker = "paced"
)

const (
	// pollInterval is how often the monitor looks whether the cluster's condition has changed.
	pollInterval = 100 * time.Millisecond
	// pollsPerScrape says how many polls pass between two looks inside the nodes, which cost more.
	pollsPerScrape = 5
	// pollsPerRecount says how many pass between two counts of the nodes' marks, which cost more again.
	pollsPerRecount = 10 * pollsPerScrape
)

// A Monitor holds the checkers "calm", "reported" and "paced" of one run.
type Monitor struct {
	// IdleSince returns since when a group has had a message that no fetch has asked for. It must be set before [Monitor.Begin].
	IdleSince func(topic, group string) (since time.Duration, found bool)

	cluster *cluster.Cluster
	faults  *fault.Injector
	begun   bool
	polls   int

	condition condition
	changedAt time.Duration // When the condition last changed, or was more than an outage.
	calmSince time.Duration // Zero unless the cluster is calm.
	outage    *outage       // Nil unless one host has gone out of a calm cluster, and nothing else has happened since.

	revision  changing[wire.Revision] // Of the newest catalog.
	elections changing[int]           // How many have been won.
	handovers changing[int]           // How often a leader has begun to give a partition back to its preferred leader.
	applied   changing[int]           // How many entries replicas have applied.

	accounts map[*cluster.Process]*account // Also of processes that have ended, since requests may still reach their edges.
	leaders  map[wire.Shard]leadership     // As of the last scrape in a calm cluster.
	requests requests
	traffic  traffic

	transfers bool // A transfer has been asked for, so front ends fetch and forward on their own.
	reshaped  bool // An operator has asked for a change of the members or of the replicas.
}

// A changing is a value with the time at which it last changed.
type changing[T comparable] struct {
	value T
	at    time.Duration
}

func (c *changing[T]) set(value T, now time.Duration) {
	if value != c.value {
		c.value = value
		c.at = now
	}
}

// New returns a monitor that keeps its accounts from now on, and judges nothing before [Monitor.Begin].
func New(c *cluster.Cluster, faults *fault.Injector) *Monitor {
	return &Monitor{cluster: c, faults: faults, accounts: map[*cluster.Process]*account{}}
}

// Begin starts the checks. From then on, whatever disturbs the nodes must be a fault that
// the injector counts or keeps active, or else a host that is down or frozen.
func (m *Monitor) Begin() {
	m.begun = true
	m.changedAt = m.cluster.Now()
	for _, h := range m.cluster.Hosts {
		if h.Process != nil {
			m.beginMarkCount(h.Process)
		}
	}
	m.poll()
}

func (m *Monitor) poll() {
	m.refresh()
	m.checkOutage()
	m.polls++
	if m.polls%pollsPerScrape == 0 {
		m.scrape()
	}
	m.cluster.Clock.After(pollInterval, m.poll)
}

// scrape looks inside every node. It runs in a task of its own, so no node is between a step and its effects.
func (m *Monitor) scrape() {
	m.checkStatuses(m.polls%pollsPerRecount == 0)
	if m.calmSince == 0 {
		m.noticeCalm()
		return
	}
	m.checkLeaders()
	m.checkHeartbeats()
}

// CheckNow checks all that the nodes report of themselves, for a script that is about to end.
func (m *Monitor) CheckNow() {
	m.refresh()
	m.checkStatuses(true)
}

func (m *Monitor) checkStatuses(recount bool) {
	for _, h := range m.cluster.Hosts {
		if p := h.Process; p != nil && p.Self != 0 && p.Awake() {
			m.checkStatus(p, recount)
		}
	}
}

// Entries returns how many entries replicas have applied. While that stays the same, no partition's state changes.
func (m *Monitor) Entries() int { return m.applied.value }

// AppliedAt returns when a replica last applied an entry.
func (m *Monitor) AppliedAt() time.Duration { return m.applied.at }

// CatalogKnownSince returns since when every host that is up has had the newest catalog. It reports
// false if one has not. That may last, since the only node that knew of a change may have gone down.
func (m *Monitor) CatalogKnownSince() (since time.Duration, known bool) {
	for _, h := range m.cluster.Hosts {
		if !Up(h) {
			continue
		}
		revision := m.accounts[h.Process].revision
		if revision.value != m.revision.value {
			return 0, false
		}
		since = max(since, revision.at)
	}
	return since, true
}

// Lines counts the lines with an event that a running process has logged.
func (m *Monitor) Lines(p *cluster.Process, event string) int { return m.accounts[p].events[event] }

// Started is called when a process has recovered.
func (m *Monitor) Started(p *cluster.Process) {
	m.accounts[p] = newAccount(m.cluster.Now())
	m.beginMarkCount(p)
}

// Stepped is called after each step of a member, before its effects are carried out.
func (m *Monitor) Stepped(p *cluster.Process) {
	c := m.cluster
	now := c.Now()
	a := m.accounts[p]
	a.stepped(p)
	cat := p.Node.Catalog()
	a.revision.set(cat.Revision, now)
	a.topology.set(cat.TopologyRevision+1, now)
	m.revision.set(c.Catalog.Revision, now)
	m.elections.set(c.Journal.Reached(mark.Elected), now)
	m.handovers.set(c.Journal.Reached(mark.LeadReturned), now)
	m.checkWaiting()
}

// Applied is called for each entry that a replica applies.
func (m *Monitor) Applied() { m.applied.set(m.applied.value+1, m.cluster.Now()) }

// Submitted is called for each request that an edge hands to its node.
func (m *Monitor) Submitted(s *cluster.Submission) {
	m.accounts[s.Process].submitted(s)
	m.traffic.lastRequest = s.At
	switch req := s.Request.Request.(type) {
	case *api.StartTransfer:
		m.transfers = true
	case *api.Admin:
		if reshapes(req) {
			m.reshaped = true
		}
	}
	if m.calmSince != 0 {
		m.requests.add(s, m.cluster.Catalog.ClusterVersion())
		if fetch, ok := s.Request.Request.(*api.Fetch); ok && fetch.RequestID != "" {
			m.excuseCopies(s, fetch.RequestID)
		}
	}
}

func reshapes(req *api.Admin) bool {
	if req == nil {
		return false
	}
	switch req.Action {
	case api.ClusterDrain, api.ClusterResume, api.ClusterRemove, api.ClusterRebalance:
		return true
	default:
		return req.Action == api.TopicUpdate && req.Settings["replicas"] != ""
	}
}

// Answered is called with the node's response to a request.
func (m *Monitor) Answered(s *cluster.Submission, response api.Response) {
	m.accounts[s.Process].answered(s, response)
	m.traffic.lastRequest = m.cluster.Now()
	m.checkAnswer(s, response)
}

// Logged is called for each line of a node's log.
func (m *Monitor) Logged(h *cluster.Host, line machine.LogLine) {
	m.accounts[h.Process].events[line.Event]++
	switch line.Event {
	case "outbox_abandoned", "encrypting", "key_not_in_use", "key_missing", "aside_deleted", "group_expired":
		// These follow from what clients and operators do, or tidy up long after a fault.
	case "disk_stalled": // A slow disk can take that long over a checkpoint. The checker "stored" requires that it has.
		m.Disturb()
	case "node_down":
		m.checkDeclaredDead(h, line)
		fallthrough
	default:
		m.failIfCalm("%s logs %s: %s", h.Name, line.Event, line.Text)
	}
}

// failIfCalm fails the run if the cluster is still calm. A fault may have begun since the last poll.
func (m *Monitor) failIfCalm(format string, args ...any) {
	if since, calm := m.CalmSince(); calm {
		quiet := (m.cluster.Now() - since).Round(time.Millisecond)
		m.cluster.Fail(Calm, "the cluster has been calm for %s, and "+format, append([]any{quiet}, args...)...)
	}
}
