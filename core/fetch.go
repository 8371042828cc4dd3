package core

import (
	"slices"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// repliesPerRound bounds what one round reads, in full replies.
const repliesPerRound = 4

// A dispatcher serves one group's fetches in rounds: it reads what is available,
// shares that among the fetches that have gathered, and proposes their leases in
// one entry. Until the entry is applied the queue still shows those messages as
// available, so the next round waits for it.
type dispatcher struct {
	group    wire.GroupID
	fetches  []*fetch
	reading  bool
	proposed int
	watchers []wire.NodeID // Were told "empty", and get a Wake when that changes.
}

type fetch struct {
	caller
	*wire.Fetch
	messages []wire.Stored // Those whose lease is proposed.
}

func (l *leader) dispatcher(id wire.GroupID) *dispatcher {
	d, found := l.groups.Get(id)
	if !found {
		d = &dispatcher{group: id}
		l.groups.Set(id, d)
	}
	return d
}

func (l *leader) fetch(f *fetch) {
	available, exists := l.queue.Available(f.Group, 1)
	if !exists {
		l.broker.answer(f.caller, &wire.Failed{Cause: wire.NoSuchGroup})
		return
	}
	d := l.dispatcher(f.Group)
	logged, _ := l.queue.Answer(f.Request).(*wire.Leased)
	earlier := l.waiting[f.Request].fetch
	if i := slices.IndexFunc(d.fetches, func(e *fetch) bool { return e.Request == f.Request }); i >= 0 {
		earlier = d.fetches[i]
	}
	switch {
	case f.Max == 0 && (logged != nil || earlier != nil):
		l.broker.answer(f.caller, &wire.Messages{Ready: true, Logged: true})
	case logged != nil:
		l.gather(logged.Runs, whole, l.answerMessages(f.caller, 0))
	case earlier != nil:
		earlier.caller = f.caller
	case len(available) == 0 && !l.overdue():
		l.empty(d, f)
	case f.Max == 0:
		l.broker.answer(f.caller, &wire.Messages{Ready: true})
	case len(d.fetches) >= maxCalls:
		l.broker.answer(f.caller, &wire.Retry{})
	default:
		d.fetches = append(d.fetches, f)
		l.broker.busy.Add(l)
	}
}

// overdue reports whether the queue has yet to learn that some deadline has passed.
func (l *leader) overdue() bool {
	now, _ := l.now()
	return l.queue.Deadline() <= now
}

// empty answers a fetch that finds nothing. That costs the log no entry.
func (l *leader) empty(d *dispatcher, f *fetch) {
	if f.Certain {
		proven := *f.Fetch
		proven.Certain = false
		l.afterBarrier(func() { l.fetch(&fetch{caller: f.caller, Fetch: &proven}) })
		return
	}
	if !slices.Contains(d.watchers, f.node) {
		d.watchers = append(d.watchers, f.node)
	}
	l.broker.answer(f.caller, &wire.Messages{})
}

func (l *leader) dispatch(d *dispatcher, overdue bool) {
	if d.reading || d.proposed > 0 || len(d.fetches)+len(d.watchers) == 0 {
		return
	}
	wanted := 0
	for _, f := range d.fetches {
		wanted = min(wanted+f.Max, repliesPerRound*api.MaxMessages)
	}
	available, _ := l.queue.Available(d.group, max(wanted, 1))
	switch {
	case len(available) == 0 && overdue: // The entry that tells the time may free some.
	case len(available) == 0:
		for _, f := range d.fetches {
			l.empty(d, f)
		}
		d.fetches = nil
	case wanted == 0:
		for _, node := range d.watchers {
			l.broker.env.Send(node, &wire.Wake{Shard: l.shard, Group: d.group})
		}
		d.watchers = nil
	default:
		d.reading = true
		budget := l.broker.cfg.Limits.ReplyBytes * min(len(d.fetches), repliesPerRound)
		l.gather(available, budget, func(messages []wire.Stored, err error) { l.share(d, messages, err) })
	}
}

// share proposes leases of the messages that a round has read.
func (l *leader) share(d *dispatcher, messages []wire.Stored, err error) {
	d.reading = false
	l.broker.busy.Add(l)
	if err != nil {
		for _, f := range d.fetches {
			l.answerMessages(f.caller, 0)(nil, err)
		}
		d.fetches = nil
		return
	}
	for len(messages) > 0 && len(d.fetches) > 0 {
		f := d.fetches[0]
		cmd := &queue.Lease{Request: f.Request, Group: f.Group, For: f.Lease}
		n := 0
		for budget := l.broker.cfg.Limits.ReplyBytes; n < min(f.Max, len(messages)); n++ {
			if budget -= replyCost(messages[n].Record); budget < 0 && n > 0 {
				break
			}
			cmd.Runs = queue.AppendRun(cmd.Runs, messages[n].Delivery)
		}
		f.messages, messages, d.fetches = messages[:n:n], messages[n:], d.fetches[1:]
		l.commands = append(l.commands, cmd)
		l.waiting[f.Request] = waiter{fetch: f}
		d.proposed++
	}
}

// leased answers a fetch whose lease has been applied.
func (l *leader) leased(f *fetch, result wire.Result) {
	l.dispatcher(f.Group).proposed--
	var proposed []wire.Run
	for _, m := range f.messages {
		proposed = queue.AppendRun(proposed, m.Delivery)
	}
	if got, ok := result.(*wire.Leased); ok && slices.Equal(got.Runs, proposed) {
		l.broker.answer(f.caller, &wire.Messages{Messages: f.messages})
		return
	}
	// It got others, or none. Going round again finds its logged answer, or its next chance.
	l.fetch(&fetch{caller: f.caller, Fetch: f.Fetch})
}
