package sqsmodel

import (
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload/sqshttp"
)

// While faults last, a task may be slow, and its count too low. This file has the checks that hold only once they have ended.

// calmDelay is what a task may take beyond what its rate asks for. It allows for a change of leader, and is less than a task's lease.
const calmDelay = 8 * time.Second

// moveCalmly runs more tasks on the queues of a move that is complete.
func (u *user) moveCalmly(m *move) {
	u.pair = m.pair
	u.began = u.proc.Now()
	plan.Pick(u.RNG,
		u.moveAtRate, u.moveAtRate, u.moveWithoutDestination, u.moveToDeleted, u.moveFromShared, u.moveFromDeleted, u.startMany,
		u.redriveOverNATS, u.redriveOverNATS,
	)(m)
}

// moveAtRate requires that a task keeps to its rate, counts exactly, and leaves a message that has come after its start.
func (u *user) moveAtRate(m *move) {
	const count = 5
	rate := plan.Pick(u.RNG, 2, 2, 8) // At a high rate, the time that any task takes would hide one that is too fast.
	u.fill(m, count)
	began := u.proc.Now()
	t := u.startTask(m, u.source, rate)
	if m.delayed == 0 { // A task counts a delayed message at its start, and would take a later one in its place.
		u.publish("late") // In the group of an earlier message, it could go before another group's.
	}
	ended := u.awaitTask(t)
	took := u.proc.Now() - began
	least := seconds(count-1)/time.Duration(rate) - machine.TickInterval
	if !m.doubtful && (ended.State != api.Completed || ended.Moved != count || took < least || took > least+calmDelay) {
		u.failf("a task that was to move %d messages, %d a second, has ended after %s as %+v", count, rate, took, ended)
	}
	if !m.doubtful {
		u.checkArrivals(m.bodies)
	}
}

// moveWithoutDestination requires that a task fails at a message that is no dead letter, and gives back all that it has taken.
func (u *user) moveWithoutDestination(m *move) {
	const count = 2
	moved := m.bodies
	u.setSound(u.source, map[string]string{"RedrivePolicy": redrivePolicy(u.dead.name, "1")})
	u.fill(m, count)
	u.expectFailure(u.awaitTask(u.startTask(m, nil, 0)))
	info := u.client.GroupInfo(u.proc, u.dead.name, group)
	if !m.doubtful && (info.Ready != count || info.Leased > 0) {
		u.failf("a failed task should leave %d messages visible in %s, and has left %d, and %d in flight",
			count, u.dead.name, info.Ready, info.Leased)
	}
	u.checkArrivals(moved)
}

func (u *user) expectFailure(t api.Transfer) {
	if t.State != api.Failed {
		u.failf("a task of %s should have failed, and is %+v", u.dead.name, t)
	}
}

// startSlowTask starts a task that runs for longer than [calmDelay]. Meanwhile no other may start.
func (u *user) startSlowTask(m *move) task {
	u.fill(m, int(calmDelay/time.Second)+4)
	t := u.startTask(m, u.source, 1)
	u.refuse(u.starting(u.source, 0), sqshttp.InvalidValue)
	return t
}

func (u *user) moveToDeleted(m *move) {
	t := u.startSlowTask(m)
	u.delete(u.source, false)
	u.expectFailure(u.awaitTask(t))
}

// moveFromDeleted requires that a task reports its progress as it runs, and that what it has counted arrives though its source is deleted.
func (u *user) moveFromDeleted(m *move) {
	before := len(m.bodies)
	t := u.startSlowTask(m)
	for u.proc.Catalog.Topic(u.dead.name).Transfer(t.ID).Moved == 0 {
		u.rest()
	}
	u.noteChange()
	now := u.listTasks(t)
	if now.State != api.Running {
		u.failf("a slow task of %s has counted nothing before its end: %+v", u.dead.name, now)
	}
	u.delete(u.dead, false)
	for u.proc.Catalog.ClusterVersion() >= wire.Version2 && len(u.arrivals(0)) < before+int(now.Moved) {
		u.rest()
	}
}

// moveFromShared deletes a queue whose topic outlives it. Its task must end, or the topic could never have another.
func (u *user) moveFromShared(m *move) {
	u.share(u.dead)
	t := u.startSlowTask(m)
	u.delete(u.dead, true)
	for u.proc.Catalog.Topic(u.dead.name).Running() != nil {
		u.rest()
	}
	u.expectFailure(*u.proc.Catalog.Topic(u.dead.name).Transfer(t.ID))
}

// startMany requires that a queue remembers its last ten tasks.
func (u *user) startMany(m *move) {
	for started := len(u.proc.Catalog.Topic(u.dead.name).Transfers); started <= maxTasks; started++ {
		t := u.startTask(m, u.source, 0)
		for u.proc.Catalog.Topic(u.dead.name).Running() != nil {
			u.rest()
		}
		u.noteChange()
		if kept := len(u.proc.Catalog.Topic(u.dead.name).Transfers); kept < min(started+1, maxTasks) {
			u.failf("%s has had %d tasks, and remembers %d", u.dead.name, started+1, kept)
		}
		if started == maxTasks {
			u.listTasks(t)
		}
	}
}
