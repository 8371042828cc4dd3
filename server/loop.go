package server

import (
	"context"
	"time"

	"github.com/detq/detq/internal/inspect"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mailbox"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

func (s *Server) now() machine.Time {
	now := time.Now()
	return machine.Time{Now: instantSince(s.started, now), Wall: wire.Stamp(now.UnixNano())}
}

// instantSince returns the reading of a monotonic clock that began at start. It is never zero, which stands for "never".
func instantSince(start, now time.Time) monotonic.Instant {
	return monotonic.Instant(now.Sub(start)) + 1
}

// loop steps the node until it stops or fails. Nothing in the loop waits for a disk, a peer or a client.
//
// Each step takes all the inputs that have gathered during the last one, so batches grow with the load and no timer is needed.
func (s *Server) loop() error {
	if s.embedded != nil {
		go s.watchUnread()
		go s.watchSubscriptions()
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	var timerSetFor monotonic.Instant // Zero if the timer must be set again.
	var inputs []machine.Input
	var backlog machine.ReplyBacklog // As the node knows it.
	for {
		select {
		case <-s.otherInputs.Ready():
		case <-s.clientInputs.Ready():
		case <-timer.C:
			timerSetFor = 0
		case reply := <-s.statusRequests:
			status := s.node.Status()
			status.Latencies.Step = s.steps
			reply <- status
			continue
		}
		inputs = inputs[:0]
		if bytes := s.replyBacklog(); bytes != backlog.Bytes {
			backlog.Bytes = bytes
			inputs = append(inputs, backlog)
		}
		inputs = s.otherInputs.Take(inputs)
		inputs = s.clientInputs.Take(inputs)
		now := s.now()
		out := s.node.Step(now, inputs)
		clear(inputs)
		s.carryOut(out)
		s.steps.Add(s.now().Now.Sub(now.Now), 1)
		if out.Fatal != nil || out.Stopped {
			return out.Fatal
		}
		if out.WakeAt != timerSetFor {
			timerSetFor = out.WakeAt
			timer.Reset(out.WakeAt.Sub(now.Now))
		}
	}
}

// carryOut hands the effects of one step to the goroutines that do the work.
func (s *Server) carryOut(out *machine.Effects) {
	s.paceCheckpoint.Store(out.PaceCheckpoint)
	s.tableBytes.Store(int64(s.node.Memory().Tables))
	for _, send := range out.Sends {
		s.endpoint.Send(send.To, send.Class, send.Frame)
	}
	for _, job := range out.Jobs {
		s.ioQueues[job.Queue()].Put(job, 0)
	}
	s.edges.reply(out.Replies)
	if out.Fatal == nil {
		s.followStop() // This comes after the replies, since the last action of a stop closes the edges.
	}
	for _, caller := range out.Probes {
		s.otherInputs.Put(machine.ProbeResult{Caller: caller, Present: s.edges.waiting(caller)}, 0)
	}
	for _, line := range out.LogLines {
		s.cfg.Logger.Log(context.Background(), line.Level, line.Text, "event", line.Event)
	}
	if peers := out.Peers; peers != nil && s.embedded != nil {
		// NATS does not retry a route that it has only heard of by gossip, so every member gets an explicit one.
		s.runInBackground("cannot keep a route to every member", func() error { return s.embedded.SetPeers(peers) })
	}
	if s.shared != nil {
		s.followSubscription()
	}
	s.followCaptures()
}

// runInBackground queues a change to NATS that the loop must not wait for. The changes are
// made one at a time, in order. If one fails, the given text is logged with its error.
func (s *Server) runInBackground(failure string, change func() error) {
	s.background.Put(func() {
		err := change()
		if err != nil {
			s.cfg.Logger.Warn(failure, "event", "nats_trouble", "error", err)
		}
	}, 0)
}

// runJob runs a disk job in the goroutine of its I/O queue, and reports the outcome to the node.
func (s *Server) runJob(job machine.Job) {
	var disk machine.Disk = s.disk
	if job.Queue() == machine.CheckpointQueue {
		disk = newPacedDisk(disk, &s.paceCheckpoint)
	}
	err := job.Run(disk)
	s.otherInputs.Put(machine.JobDone{Job: job, Err: err}, 0)
}

// status gets the node's status from the loop, since no other goroutine may touch the node.
// It reports false if ctx or the node has ended first.
func (s *Server) status(ctx context.Context) (inspect.Node, bool) {
	reply := make(chan inspect.Node, 1)
	select {
	case s.statusRequests <- reply:
		status := <-reply
		if status.NotReady == "" && !s.edges.allConnected() {
			status.NotReady = "this node has lost its connection to NATS, and is making it again"
		}
		return status, true
	case <-ctx.Done():
	case <-s.ended:
	}
	return inspect.Node{}, false
}

// receiver is the [transport.Receiver] that feeds the loop.
type receiver struct {
	inputs *mailbox.Mailbox[machine.Input]
}

func (r receiver) Frame(frame []byte) { r.inputs.Put(machine.Frame(frame), len(frame)) }
func (r receiver) Lost(name string)   { r.inputs.Put(machine.PeerLost{Name: name}, len(name)) }
