package sqsmodel

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload/sqshttp"
)

const (
	rateParameter = "MaxNumberOfMessagesPerSecond"
	maxRate       = 500
	maxTasks      = 10
	// maxMoved keeps a move within the smallest dedup table that a seed chooses.
	maxMoved = 30
)

// A move is a pair of queues of its own, whose messages tasks move from the dead-letter queue to the source.
type move struct {
	*pair
	bodies  []string // Of the messages to be moved, in order.
	delayed uint64   // How many messages are not due during the run.
	// doubtful says that a start has been retried, so there may be tasks that the model has not started.
	doubtful bool
}

// A task is a move task that is known to have been started.
type task struct {
	api.Transfer
	handle string
}

// moveMessages runs a move task, perhaps after one that it cancels. When that is complete, each message must have arrived once.
func (u *user) moveMessages(fifo bool, count int) {
	u.newPair(fifo)
	m := &move{pair: u.pair}
	u.create(u.source, map[string]string{}, nil)
	u.create(u.dead, map[string]string{}, nil)
	// The ids of messages must be remembered for longer than any clock in a run is wrong.
	u.operate(&api.Admin{Action: api.TopicUpdate, Topic: u.dead.name, Settings: api.Settings{"dedup-window": "1d"}})
	if !fifo && u.OneIn(3) {
		m.delayed = 1
		delayed := wire.Record{ID: "sqs-delayed", Body: []byte("sqs-delayed"), Delay: 48 * time.Hour}
		u.operate(&api.Publish{Topic: u.dead.name, Record: delayed})
	}
	u.fill(m, min(count, maxMoved))
	if u.OneIn(3) { // The task must wait for a message that is in flight.
		u.last(&call{action: "ReceiveMessage", on: u.dead, params: params{"VisibilityTimeout": 1}}, 1)
	}
	blocked := new(false)
	if !u.OneIn(3) {
		blocked = u.blockDestination(u.Between(time.Second, 2500*time.Millisecond))
	}
	rate := plan.Pick(u.RNG, 0, 0, 5, 20, maxRate)
	t := u.startTask(m, u.source, rate)
	if !m.doubtful && t.Total != uint64(len(m.bodies))+m.delayed {
		u.failf("%s holds %d messages, and its task is to move %d", u.dead.name, uint64(len(m.bodies))+m.delayed, t.Total)
	}
	if u.OneIn(3) {
		u.proc.Sleep(u.Between(0, 300*time.Millisecond))
		u.cancelTask(t)
		t = u.startTask(m, u.source, rate)
	}
	if ended := u.awaitTask(t); ended.State != api.Completed || ended.Moved > uint64(len(m.bodies)) {
		u.failf("a task that was to move %d messages out of %s has ended as %+v", len(m.bodies), u.dead.name, ended)
	}
	u.checkArrivals(m.bodies)
	for *blocked {
		u.rest()
	}
	if !m.doubtful {
		u.moves = append(u.moves, m)
	}
}

func (u *user) failf(format string, args ...any) { u.proc.Abort(cluster.SQSModel, format, args...) }

// fill publishes messages to be moved. Each body begins with its key.
func (u *user) fill(m *move, count int) {
	for range count {
		m.bodies = append(m.bodies, u.publish(plan.Pick(u.RNG, "a", "b")))
	}
}

func (u *user) publish(key string) (body string) {
	body = u.unique(key + "-moved-")
	u.operate(&api.Publish{Topic: u.dead.name, Record: wire.Record{Key: key, ID: body, Body: []byte(body)}})
	return body
}

// blockDestination makes the destination full for a while, so that messages wait in the outbox. It returns whether that lasts.
func (u *user) blockDestination(d time.Duration) (lasts *bool) {
	limit := func(u *user, size api.SettingValue) {
		u.operate(&api.Admin{Action: api.TopicUpdate, Topic: u.source.name, Settings: api.Settings{"max-bytes": size}})
	}
	limit(u, "1")
	lasts = new(true)
	u.proc.Spawn(func(p *cluster.Proc) {
		p.Sleep(d)
		limit(u.helper(p), "none")
		*lasts = false
	})
	return lasts
}

// checkArrivals requires that the destination holds some messages, each once, and in a FIFO queue each group's in order.
func (u *user) checkArrivals(want []string) {
	got := u.arrivals(0)
	order := strings.Compare
	if u.source.fifo {
		order = func(a, b string) int { return cmp.Compare(a[0], b[0]) }
	}
	if !slices.Equal(slices.SortedStableFunc(slices.Values(got), order), slices.SortedStableFunc(slices.Values(want), order)) {
		u.failf("%q should have been moved to %s by now, and it holds %q", want, u.source.name, got)
	}
}

// arrivals returns the bodies of the destination's messages, without some first ones. Those may have been trimmed.
func (u *user) arrivals(skipped int) (got []string) {
	next := wire.Offset(skipped + 1)
	for {
		read := &api.Read{Topic: u.source.name, From: api.Position{Offset: next}, Max: new(api.MaxMessages)}
		messages := u.operate(read).(*api.Messages).Messages
		if len(messages) == 0 {
			return got
		}
		for _, m := range messages {
			got = append(got, string(m.Body))
			next = m.Offset + 1
		}
	}
}

// starting returns the call that starts a task. Without a destination, dead letters go back to where they came from.
func (u *user) starting(to *queue, rate int) *call {
	p := params{"SourceArn": arnOf(u.dead.name)}
	if to != nil {
		p["DestinationArn"] = arnOf(to.name)
	}
	if rate > 0 {
		p[rateParameter] = rate
	}
	return &call{action: "StartMessageMoveTask", params: p}
}

// startTask starts a task. If an earlier try has started one, it waits until it can start another, whose handle it then knows.
func (u *user) startTask(m *move, to *queue, rate int) task {
	for ; ; u.rest() {
		o := u.seeThrough(u.starting(to, rate))
		m.doubtful = m.doubtful || o.retried
		if m.doubtful && o.reply.Code == sqshttp.InvalidValue {
			continue
		}
		o.expect(fields{"TaskHandle": sqshttp.AnyText})
		u.noteChange()
		t := task{*answer[*api.Transfer](o, askedOnce[*api.StartTransfer](o).response), o.reply.Fields["TaskHandle"]}
		destination := ""
		if to != nil {
			destination = to.name
		}
		o.expectAsked("the task's group, destination and rate", []any{t.Group, t.To, t.Rate}, []any{group, destination, rate})
		if !u.proc.Excuses.StaleClocks && t.Started.Add(u.stampLag()) < u.dead.createdAt {
			o.failf("the task has started at %s, before its queue was created", t.Started.Time())
		}
		return t
	}
}

// cancelTask cancels a task, unless that has ended. It returns the task as it then stands.
func (u *user) cancelTask(t task) api.Transfer {
	cancel := func() *call {
		return &call{action: "CancelMessageMoveTask", params: params{"TaskHandle": t.handle}, as: u.oneOf(cluster.SQSReceiver)}
	}
	o := u.seeThrough(cancel())
	u.noteChange()
	succeeded := o.reply.Code != sqshttp.NoResource
	if succeeded {
		o.expectCode(sqshttp.OK)
		cancelled := answer[*api.Transfer](o, askedOnce[*api.CancelTransfer](o).response)
		o.expect(fields{"ApproximateNumberOfMessagesMoved": fmt.Sprint(cancelled.Moved)})
		u.refuse(cancel(), sqshttp.NoResource)
	}
	now := u.listTasks(t)
	if now.State == api.Running || !o.retried && succeeded != (now.State == api.Cancelled) || succeeded && now.State != api.Cancelled {
		o.failf("after that, the task is %s", now.State)
	}
	return now
}

// awaitTask returns a task once it has ended.
func (u *user) awaitTask(t task) api.Transfer {
	for {
		if now := u.listTasks(t); now.State != api.Running {
			return now
		}
		// The newest catalog tells when it is worth asking again.
		revision := u.proc.Catalog.Revision
		for u.proc.Catalog.Revision == revision && u.proc.Catalog.Topic(u.dead.name).Running() != nil {
			u.rest()
		}
		u.noteChange()
	}
}

// listTasks checks the list of the dead-letter queue's tasks, and returns one task as it stands.
func (u *user) listTasks(t task) api.Transfer {
	c := &call{action: "ListMessageMoveTasks", params: params{"SourceArn": arnOf(u.dead.name)}, as: u.anyone()}
	if most := plan.Pick(u.RNG, 0, 1, 2, maxTasks); most > 0 {
		c.params["MaxResults"] = most
	}
	o := u.seeThrough(c)
	o.expectCode(sqshttp.OK)
	tasks := slices.Clone(o.definitions().Queues[0].Transfers)
	slices.Reverse(tasks)
	want := fields{}
	for i, listed := range tasks {
		if i >= maxTasks || i > 0 && listed.State == api.Running || (listed.Reason != "") != (listed.State == api.Failed) {
			o.failf("the tasks are %+v: too many, or an older one runs, or a reason does not go with a failure", tasks)
		}
		if i >= intIn(c.params, "MaxResults", 1) {
			continue
		}
		item := sqshttp.Item("Results", i)
		want[item+"Status"] = strings.ToUpper(string(listed.State))
		want[item+"SourceArn"] = o.arn(u.dead.name)
		want[item+"ApproximateNumberOfMessagesMoved"] = fmt.Sprint(listed.Moved)
		want[item+"ApproximateNumberOfMessagesToMove"] = fmt.Sprint(listed.Total)
		want[item+"StartedTimestamp"] = fmt.Sprint(listed.Started.Time().UnixMilli())
		want.SetIfAny(item+"FailureReason", listed.Reason)
		if listed.To != "" {
			want[item+"DestinationArn"] = o.arn(listed.To)
		}
		if listed.Rate > 0 {
			want[item+rateParameter] = fmt.Sprint(listed.Rate)
		}
		if listed.State == api.Running && listed.ID == t.ID {
			want[item+"TaskHandle"] = t.handle
		} else if listed.State == api.Running {
			want[item+"TaskHandle"] = sqshttp.AnyText
		}
	}
	o.expect(want)
	i := slices.IndexFunc(tasks, func(listed api.Transfer) bool { return listed.ID == t.ID })
	if i < 0 {
		o.failf("the task that was started last is not among %+v", tasks)
	}
	return tasks[i]
}
