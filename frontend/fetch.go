package frontend

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// chooseAfter is how long a fetch that could have messages from one partition waits
// for the others to answer. Without the wait, the nearest would starve the rest.
const chooseAfter = 100 * time.Millisecond

// A fetch asks every partition whether it has messages, and then leases from one
// that has. It leases from one at a time, so it never gets more than it asked for.
type fetch struct {
	request
	watch      *watch
	op         wire.Fetch
	chooseAt   machine.Instant
	waitUntil  machine.Instant
	partitions []partitionView
	leasing    *call
	over       bool
}

type partitionView struct {
	asking   *call
	answered bool // It has been empty at some moment since the fetch began.
	ready    bool
	logged   bool // This very request has leased messages there before.
}

func (f *Frontend) fetch(r request, req *api.Fetch, topic *catalog.Topic) {
	group := topic.Group(req.Group).ID
	ft := &fetch{
		request: r, watch: f.watch(topic, group), partitions: make([]partitionView, len(topic.Placement)),
		op:       wire.Fetch{Request: f.newRequestID(), Group: group, Max: 1, Lease: time.Duration(req.Lease)},
		chooseAt: f.env.Now.Add(chooseAfter), waitUntil: f.env.Now.Add(time.Duration(req.Wait)),
	}
	ft.deadline = max(ft.deadline, ft.waitUntil)
	if req.Max != nil {
		ft.op.Max = *req.Max
	}
	if req.RequestID != "" {
		sum := sha256.Sum256(fmt.Appendf(nil, "%d %s", group, req.RequestID))
		ft.op.Request = wire.RequestID{Origin: binary.LittleEndian.Uint64(sum[:]), Serial: binary.LittleEndian.Uint64(sum[8:])}
	}
	ft.watch.fetches = append(ft.watch.fetches, ft)
	if len(ft.partitions) == 1 {
		ft.lease(0) // There is nothing to choose.
		return
	}
	for p := range ft.partitions {
		ft.ask(wire.Partition(p))
	}
}

func (ft *fetch) ask(p wire.Partition) {
	view := &ft.partitions[p]
	view.asking = ft.watch.f.start(&call{
		topic: ft.watch.topic, partition: p, deadline: ft.deadline,
		op: always(&wire.Fetch{Request: ft.op.Request, Group: ft.op.Group, Certain: true}),
		done: func(result wire.Result, err *api.Error) {
			view.asking = nil
			if peek, err := expect[*wire.Messages](result, err); err == nil {
				view.answered, view.ready, view.logged = !peek.Ready, view.ready || peek.Ready, peek.Logged
			}
			ft.advance()
		},
	})
}

// advance leases, ends the fetch, or lets it wait.
func (ft *fetch) advance() {
	if ft.over || ft.leasing != nil {
		return
	}
	f := ft.watch.f
	ready, unheard, expected := 0, -1, false
	for p, view := range ft.partitions {
		switch {
		case view.logged:
			ft.lease(wire.Partition(p))
			return
		case view.ready:
			ready++
		case !view.answered:
			unheard, expected = p, expected || view.asking != nil && view.asking.sends > 0
		}
	}
	switch now := f.env.Now; {
	case ready > 0 && (!expected || now >= ft.chooseAt):
		ft.lease(ft.nthReady(f.env.Rand.IntN(ready)))
	case ready > 0:
	case unheard < 0 && (now >= ft.waitUntil || f.draining):
		ft.end(&api.Messages{Messages: []api.Message{}})
	case unheard >= 0 && (now >= ft.deadline || f.draining && now >= ft.chooseAt):
		ft.end(f.unavailable(ft.watch.topic, wire.Partition(unheard))) // "Empty" would be a guess.
	}
}

func (ft *fetch) nthReady(n int) wire.Partition {
	return wire.Partition(slices.IndexFunc(ft.partitions, func(view partitionView) bool {
		if view.ready {
			n--
		}
		return n < 0
	}))
}

func (ft *fetch) lease(p wire.Partition) {
	w, view := ft.watch, &ft.partitions[p]
	op := ft.op
	op.Certain, view.ready, view.logged = !view.answered, false, false
	ft.leasing = w.f.start(&call{
		topic: w.topic, partition: p, op: always(&op), changes: true, deadline: w.f.env.Now.Add(w.f.limits.Patience),
		done: func(result wire.Result, err *api.Error) {
			ft.leasing = nil
			got, err := expect[*wire.Messages](result, err)
			switch {
			case err != nil:
				ft.end(err)
			case len(got.Messages) == 0:
				view.answered = true
				ft.advance()
			default:
				w.f.env.Counters.Delivered += uint64(len(got.Messages))
				ft.end(w.f.messages(w.topic, p, w.group, got))
				w.wake(p, 2) // There may be more.
			}
		},
	})
}

func (ft *fetch) end(response api.Response) {
	w := ft.watch
	ft.over = true
	w.f.cancel(ft.leasing)
	w.remove(ft)
	w.f.finish(ft.request, response)
	for p, view := range ft.partitions {
		if w.f.cancel(view.asking); view.ready {
			w.wake(wire.Partition(p), 1) // Pass on what it was told and did not use.
		}
	}
}
