package monitor

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
)

// In a calm cluster, no request waits for a timer.
//
// How long a request takes depends on the load, so no bound on that is both safe and tight. But while a request
// is open, some frame must be on its way or some disk at work. If none is, only a timer can get it on: a retry or a timeout.
// A fetch may wait for messages, but only as long as its group has none.

// requests has the open requests that were submitted in the present calm period.
type requests struct {
	open []openRequest
	// The pauses in which a request has waited for a timer, over the whole run.
	pauses    int
	lastPause time.Duration // When the last of them began.
}

// maxPauses allows for the rare cases in which Raft needs a tick, as when a follower must be sent a snapshot.
// A fast path that is broken shows far more often.
const maxPauses = 2

// longestRetry is the longest that a front end waits before it sends a call again.
const longestRetry = time.Second + 2*machine.TickInterval

type openRequest struct {
	*cluster.Submission
	dueAt  time.Duration // When it has no more reason to wait: at once, or at the end of a fetch's wait.
	ticked bool          // Its work goes on at a node's ticks.
	// awaitsWakeUp says that it is a fetch which must be woken as soon as its group has a message.
	awaitsWakeUp bool
}

func (rs *requests) add(s *cluster.Submission, version wire.ClusterVersion) {
	r := openRequest{Submission: s, dueAt: s.At}
	switch req := s.Request.Request.(type) {
	case *api.Publish, *api.Settle, *api.Forward, *api.Read, *api.GetOverview:
	case *api.Fetch:
		r.dueAt += min(max(time.Duration(req.Wait), 0), api.MaxWait)
		r.ticked = req.Wait != 0
		r.awaitsWakeUp = req.Wait > 0
	case *api.Admin:
		if req == nil || req.Action == api.GroupRedrive || req.Action == api.ClusterInit {
			return
		}
		if req.Action == api.TopicDelete && version == wire.Version1 { // It waits for the topic's outboxes.
			return
		}
		r.ticked = !req.Action.ReadOnly()
	default: // A batch of the SDK, for one, may wait for an earlier one that was lost with its connection.
		return
	}
	rs.open = append(rs.open, r)
}

// checkWaiting fails the run if a request has been open for too long in a cluster that does nothing.
func (m *Monitor) checkWaiting() {
	c := m.cluster
	hop := 2*c.Plan.Latency + time.Millisecond // The longest that a frame takes, with the step that takes it in.
	idleSince := max(m.traffic.lastData+hop, c.DisksBusyUntil)
	if c.Now() <= idleSince+hop {
		return
	}
	for _, r := range m.requests.open {
		waited := c.Now() - max(idleSince, r.dueAt)
		if waited > hop && waited > hop+m.timerAllowance(r) {
			m.notePause(r, idleSince, waited, waited > hop+longestRetry)
			return
		}
		if since, due := m.wakeUpDueSince(r); due && c.Now() > max(idleSince, since)+hop {
			m.notePause(r, since, c.Now()-max(idleSince, since), false)
			return
		}
	}
}

// notePause counts a pause, which is known by when it began. It fails the run if that is one too many, or too long for any timer.
func (m *Monitor) notePause(r openRequest, began, waited time.Duration, tooLong bool) {
	if _, calm := m.CalmSince(); !calm {
		return
	}
	rs := &m.requests
	if began != rs.lastPause {
		rs.lastPause = began
		rs.pauses++
	}
	if rs.pauses > maxPauses || tooLong {
		_, text := cluster.DescribeRequest(r.Request.Request)
		m.failIfCalm("a request at %s has waited for %s with no frame on its way and no disk at work: a client %s",
			r.Process.Host.Name, waited.Round(time.Microsecond), text)
	}
}

// wakeUpDueSince returns since when a waiting fetch has had a message to get. It reports false if it has none, or may be rightly held up.
func (m *Monitor) wakeUpDueSince(r openRequest) (since time.Duration, due bool) {
	// With encryption, a fetch may have its messages, and wait for their key.
	if !r.awaitsWakeUp || m.cluster.Plan.Encrypted || m.mayBeTurnedAway(r) {
		return 0, false
	}
	fetch := r.Request.Request.(*api.Fetch)
	since, due = m.IdleSince(fetch.Topic, fetch.Group)
	return max(since, r.At), due && r.ClientWaits()
}

// excuseCopies is called when a fetch with an id has been submitted. If other open fetches have that id, a leader
// answers only the copy that has reached it last. The others get their messages when their calls are sent again.
func (m *Monitor) excuseCopies(s *cluster.Submission, id string) {
	isCopy := func(other *cluster.Submission) bool {
		fetch, isFetch := other.Request.Request.(*api.Fetch)
		return isFetch && fetch.RequestID == id
	}
	isOtherCopy := func(other *cluster.Submission) bool { return other != s && isCopy(other) }
	hasOtherCopy := func(h *cluster.Host) bool {
		return h.Process != nil && slices.ContainsFunc(h.Process.OpenSubmissions(), isOtherCopy)
	}
	if !slices.ContainsFunc(m.cluster.Hosts, hasOtherCopy) {
		return
	}
	for i := range m.requests.open {
		if r := &m.requests.open[i]; isCopy(r.Submission) {
			r.awaitsWakeUp = false
		}
	}
}

// mayBeTurnedAway reports whether a request may have met a leader that has no room,
// hands over, or has yet to hear of a change to the catalog.
func (m *Monitor) mayBeTurnedAway(r openRequest) bool {
	dropsProposals := m.cluster.Plan.Limits.UncommittedBytes < 1<<20
	return dropsProposals || m.LeadersSince() > r.At-longestRetry || m.revision.at > r.At-longestRetry
}

// timerAllowance returns how long a request may rightly wait for a timer.
func (m *Monitor) timerAllowance(r openRequest) time.Duration {
	switch {
	case m.mayBeTurnedAway(r):
		return longestRetry
	case r.ticked:
		return 3 * machine.TickInterval
	default:
		return 0
	}
}

// checkAnswer fails the run if a calm cluster says that it is unavailable, or does not know an outcome.
func (m *Monitor) checkAnswer(s *cluster.Submission, response api.Response) {
	c := m.cluster
	i := slices.IndexFunc(m.requests.open, func(r openRequest) bool { return r.Submission == s })
	if i < 0 {
		return
	}
	r := m.requests.open[i]
	m.requests.open = slices.Delete(m.requests.open, i, i+1)
	if c.Now()-r.dueAt > c.Plan.Limits.RequestTimeout/4 {
		// The cluster was at work all the while, so it is overloaded, as with a tiny WAL on a slow disk. Timeouts may follow.
		m.Disturb()
		return
	}
	err, failed := response.(*api.Error)
	if failed && (err.Name == api.Unavailable || err.Name == api.OutcomeUnknown) && m.mustBeServed(r) {
		_, text := cluster.DescribeRequest(s.Request.Request)
		m.failIfCalm("%s answers %s when a client %s: %s", s.Process.Host.Name, err.Name, text, err.Description)
	}
}

// mustBeServed reports whether only a fault could explain that a request is not served.
func (m *Monitor) mustBeServed(r openRequest) bool {
	c := m.cluster
	mayBeDeleted := m.revision.at > r.At-settleTime
	if mayBeDeleted || !r.Process.Host.Roles.Has(wire.FrontendRole) {
		return false
	}
	switch req := r.Request.Request.(type) {
	case *api.Publish: // A partition that remembers too many producers leaves the outcome open.
		return c.Plan.Limits.Producers == machine.DefaultLimits().Producers
	case *api.Read, *api.GetOverview:
		return true
	case *api.Settle: // With several receipts, one partition may refuse what another has done.
		return len(req.Receipts) == 1
	case *api.Admin:
		return req.Action.ReadOnly()
	default: // A fetch may still be reading past blocked messages.
		return false
	}
}
