// Package nodemgr is the cluster's controller: it admits members, owns the catalog, places replicas, and nominates leaders.
//
// The node manager is a Raft group of its own, on up to five nodes. No message passes through it, so the topics that
// exist keep working, failover included, while it has no majority.
//
// The code has two halves. The methods of [state] apply committed entries: they run on every replica, and may use only
// the state and the entry. The rest runs on the leader alone, reads heartbeats and the clock, and acts by proposing entries.
//
// Start at [Manager.Step] to follow a command, and at [reconciler] for how the leader keeps replicas where they belong.
package nodemgr

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/tidwall/btree"

	"github.com/detq/detq/core/replica"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/heartbeat"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/metasvc"
)

// maxWaiting bounds the commands that are proposed and not yet applied. Past it, callers are told to retry.
const maxWaiting = 1024

// Config is what a [Manager] works with.
type Config struct {
	Env        *machine.Env
	Heartbeats *heartbeat.Monitor
	Host       *replica.Host
	Limits     machine.Limits
	Catalogs   *metasvc.Service
	Membership *catalog.Membership // The cluster's initial membership. Nil on a node that joined later.
}

// A Manager is one replica of the node manager. Its invariants are these:
//
//   - The state changes only when Raft applies an entry, restores a snapshot or recovers the shard, never on the leader's word alone.
//   - A command is answered with its outcome only after it has been applied.
//   - Only the replica that serves as leader proposes, and it proposes a topology change only when its last one has been applied.
//   - At most maxWaiting commands and maxApplicants hellos wait, and all of them are forgotten when the leadership ends.
//
// The last two are asserted at each proposal.
type Manager struct {
	env        *machine.Env
	limits     machine.Limits
	heartbeats *heartbeat.Monitor
	catalogs   *metasvc.Service // This node's own copy of the catalog, which may be ahead of the one in state, or behind it.
	replica    *replica.Replica
	state      *state

	leader *leaderState // Nil unless this replica serves as the leader.
}

// leaderState is what only the leader keeps. It is not replicated, and each new leader starts without it.
type leaderState struct {
	since   monotonic.Instant
	waiting map[wire.RequestID]caller // The commands that are proposed and not yet applied.

	leaderless      btree.Map[wire.Shard, leaderless] // The partitions that may have no leader.
	checkAllLeaders bool                              // Any other partition may have none either.

	deletions
	reconciler
}

// A caller is a front end that waits for an answer.
type caller struct {
	node wire.NodeID
	call wire.CallID
}

// New opens this node's replica of the node manager.
func New(cfg Config) (*Manager, error) {
	m := &Manager{
		env: cfg.Env, limits: cfg.Limits, heartbeats: cfg.Heartbeats, catalogs: cfg.Catalogs,
		state: newState(*cmp.Or(cfg.Membership, &catalog.Membership{})),
	}
	var err error
	m.replica, err = cfg.Host.Open(wire.ManagerShard, m.catalogs.Catalog().Managers, stateMachine{m})
	return m, err
}

// Follow gives the replica the node manager's own assignment. Like any other shard, it takes that from this node's copy of the catalog.
func (m *Manager) Follow() { m.replica.Follow(m.catalogs.Catalog().Managers) }

// Step takes a front end's call. A call without a command asks for the newest revision of the catalog.
func (m *Manager) Step(from wire.NodeID, call *peer.Call) {
	op, ok := call.Op.(*wire.Admin)
	if !ok {
		return
	}
	c := caller{from, call.ID}
	logged := m.state.outcomeOf(op.Request, call.ID)
	if logged == nil && call.Former != (wire.RequestID{}) {
		logged = m.state.outcomeOf(call.Former, call.ID)
	}
	switch {
	case m.leader == nil:
		m.answer(c, m.replica.Redirect())
	case op.Command == nil:
		m.replica.Barrier(func() { m.answer(c, &wire.AdminDone{Revision: m.state.catalog.Revision}) })
	case logged != nil:
		m.answerOutcome(c, logged)
	case m.isProposed(call.Former): // A try from before the rise is on its way, and its outcome will stand.
		m.answer(c, &wire.Retry{})
	default:
		m.propose(c, op)
	}
}

func (m *Manager) isProposed(request wire.RequestID) bool {
	_, found := m.leader.waiting[request]
	return found
}

func (m *Manager) answer(to caller, result wire.Result) {
	m.env.Send(to.node, &peer.Answer{ID: to.call, Result: result})
}

// answerOutcome passes on a command's outcome, or asks for a retry if there is none yet. A deletion is not
// done until its topic has released its name, because until then a stale front end could still publish to it.
func (m *Manager) answerOutcome(to caller, o *outcome) {
	if o == nil || o.Deletion && m.state.hasName(o.Topic) {
		m.answer(to, &wire.Retry{})
		return
	}
	done := &wire.AdminDone{Revision: o.Revision, Topic: o.Topic}
	if o.Refusal != nil {
		done.Refusal = api.MustMarshal(o.Refusal)
	}
	m.answer(to, done)
}

// propose logs a command, together with all that deciding it needs from outside the state: the time, and the nodes' health.
func (m *Manager) propose(c caller, op *wire.Admin) {
	e := entry{Request: op.Request, Command: &catalog.Command{}}
	if err := json.Unmarshal(op.Command, e.Command); err != nil {
		return
	}
	if m.isProposed(op.Request) {
		return
	}
	for _, member := range m.state.catalog.Members {
		if m.heartbeats.Staying(member.ID) {
			e.Live = append(e.Live, member.ID)
		}
		if m.heartbeats.DiskPressure(member.ID) != peer.PressureOK {
			e.Full = append(e.Full, member.ID)
		}
	}
	e.Memory = m.memoryOfMembers()
	if e.Memory != nil {
		e.Try = c.call
	}
	var timeKnown bool
	e.Stamp, timeKnown = m.replica.Now()
	if !timeKnown || len(m.leader.waiting) >= maxWaiting || m.state.mustWait(e.Command) || m.awaitsFirstRise() {
		m.answer(c, &wire.Retry{})
		return
	}
	accepted := m.proposeEntry(e)
	if !accepted {
		m.answer(c, &wire.Retry{})
		return
	}
	m.leader.waiting[op.Request] = c
}

// proposeEntry reports whether Raft has taken the entry. If so, it is applied unless this replica ceases to lead.
func (m *Manager) proposeEntry(e entry) bool {
	l := m.leader
	switch {
	case l == nil:
		panic(fmt.Sprintf("nodemgr: node %d proposes an entry, and does not lead", m.env.Self))
	case e.Topology != nil && l.proposed:
		panic(fmt.Sprintf("nodemgr: a second topology change is proposed at topology revision %d", e.PlannedAt))
	case len(l.waiting) > maxWaiting || len(l.applicants) > maxApplicants:
		panic(fmt.Sprintf("nodemgr: %d commands and %d hellos wait, of at most %d and %d",
			len(l.waiting), len(l.applicants), maxWaiting, maxApplicants))
	}
	return m.replica.Propose(api.MustMarshal(e))
}

// React takes the news that nodes have died or come back, or that shards have changed leaders.
func (m *Manager) React(news heartbeat.News) {
	if m.leader == nil {
		return
	}
	for _, shard := range news.Shards {
		m.suspect(shard)
	}
	if len(news.Nodes) > 0 {
		m.leader.checkAllLeaders = true
		m.leader.replan = true
		m.nominate() // Failover should not wait for the next tick.
	}
}

// Tick brings this node's copy of the catalog up to the replica's, and does the leader's periodic work.
func (m *Manager) Tick() {
	if m.catalogs.Catalog().Revision < m.state.catalog.Revision && !m.catalogs.Decoding() {
		m.env.Send(m.env.Self, &peer.CatalogPush{Whole: m.state.encoder.Encode(m.state.catalog)})
	}
	if m.leader == nil {
		return
	}
	m.nominate()
	m.advanceDeletions()
	m.reconcile()
}

// stateMachine is the [replica.StateMachine] of a Manager.
type stateMachine struct{ m *Manager }

func (s stateMachine) Apply(data []byte) error {
	m := s.m
	var e entry
	if err := json.Unmarshal(data, &e); err != nil {
		return err
	}
	o, change := m.state.apply(&e)
	if change != nil {
		m.push(change)
	}
	if m.leader != nil {
		m.leaderApplied(&e, o, change)
	}
	return nil
}

// leaderApplied updates the leader's own state after an entry, and answers the caller that waits for it.
func (m *Manager) leaderApplied(e *entry, o *outcome, change *catalog.Change) {
	l := m.leader
	if change != nil {
		m.suspectChanged(change)
		m.logExpiry(e.Command)
	}
	l.reconciler.applied(e, change)
	l.deletions.applied(e)
	if c, found := l.waiting[e.Request]; found {
		delete(l.waiting, e.Request)
		m.answerOutcome(c, o)
	}
}

// push sends a change to this node's own copy of the catalog. The leader also sends it to the nodes with the role meta.
func (m *Manager) push(change *catalog.Change) {
	push := &peer.CatalogPush{Changes: [][]byte{api.MustMarshal(change)}}
	for _, member := range m.state.catalog.Members {
		if member.ID == m.env.Self || m.leader != nil && member.Roles.Has(wire.MetaRole) {
			m.env.Send(member.ID, push)
		}
	}
}

func (s stateMachine) Snapshot() func() [][]byte {
	state := s.m.state.pieces()
	return func() [][]byte { return state }
}

func (s stateMachine) Gaps() wire.Gaps { return nil }

// Size is zero, since Snapshot leaves nothing to be encoded.
func (s stateMachine) Size() int { return 0 }

func (s stateMachine) Decode(pieces [][]byte) (func(), error) {
	restored, err := decodeState(slices.Concat(pieces...))
	return func() { s.m.state = restored }, err
}

// Recover starts from the catalog that [RecoverUnclean] has made, which is this node's copy by now.
func (s stateMachine) Recover(wire.Revision) {
	s.m.state = &state{catalog: cloneCatalog(s.m.catalogs.Catalog())}
}

func (s stateMachine) Serve(serving bool) {
	m := s.m
	m.leader = nil
	if serving {
		m.leader = &leaderState{
			since:           m.env.Now,
			waiting:         map[wire.RequestID]caller{},
			checkAllLeaders: true,
			deletions:       newDeletions(),
			reconciler:      newReconciler(m.state.catalog.Revision),
		}
	}
}
