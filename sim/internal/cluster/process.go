package cluster

import (
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/node"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/trace"
	"github.com/detq/detq/transport"
	"github.com/detq/detq/transport/simnet"
)

// A Process runs one incarnation of a node, from its recovery until it stops or is killed.
// It feeds the node its inputs, and carries out the effects of each step.
type Process struct {
	Host       *Host
	Node       *node.Node
	Self       wire.NodeID // Zero until the node is a member.
	Endpoint   *simnet.Endpoint
	OldRelease bool
	DiskRecord DiskRecord
	Peers      []string // The addresses to which the node has last asked for routes. The simulated network needs none.

	disk        *simdisk.Failing // The node's view of currentDisk.
	currentDisk struct{ machine.Disk }
	watched     watchedDisk // The view of disk that the present job has, in a run that is recorded.

	startedAt time.Duration
	origin    time.Duration // The zero of its monotonic clock, which may be anywhere.
	resumedAt time.Duration // When its last pause ended.

	inbox          []machine.Input
	stepScheduled  bool
	wakeAt         monotonic.Instant // When a timer will next step the node, or zero.
	step, wake     func()            // Bound once, since they are scheduled so often.
	ioQueues       [machine.IOQueues]ioQueue
	deferred       []func() // What waits for a pause to end.
	unfinishedStep func()   // Carries out the effects of a step that has stalled, or is nil.

	edgeHost  *edgeHost
	sqs       *sqsEdge
	exchanges []*exchange // Those whose clients wait.
	intake    intakeState
	capturing capturing
}

// longestComputation is how long a job may take that needs no disk.
const longestComputation = time.Millisecond

// An ioQueue runs its disk jobs one at a time, in order. The first is under way.
type ioQueue struct {
	jobs    []machine.Job
	beganAt time.Duration // When the first job did.
	finish  func()
}

func (p *Process) start() {
	h := p.Host
	p.startedAt = h.cluster.Now()
	p.step = p.takeStep
	p.wake = func() {
		p.wakeAt = 0
		if !p.stepScheduled { // A slow clock may not have reached the time yet. Then the step asks for it again.
			p.takeStep()
		}
	}
	for id := range machine.IOQueues {
		p.ioQueues[id].finish = func() { p.finishJob(id) }
	}
	p.openEdges()
	p.beginCapturing()
	p.Endpoint = h.cluster.Net.Attach(h.Name, p)
	h.Process = p
	h.cluster.observer.Started(p)
	p.stepSoon()
}

func (p *Process) end(why string) {
	p.Endpoint.Close()
	p.Host.Disk.CloseFiles()
	p.Host.Process = nil
	p.Host.cluster.Journal.EmitAt(p.Host, trace.Stop, "", why)
	for _, x := range slices.Clone(p.exchanges) {
		x.end(nil)
	}
}

// Running reports whether the process has not ended. It may be paused.
func (p *Process) Running() bool { return p.Host.Process == p }

// whenAwake calls f now, or once the process is no longer paused. If the process ends first, it never does.
func (p *Process) whenAwake(f func()) {
	switch {
	case !p.Running():
	case p.Host.Paused():
		p.deferred = append(p.deferred, f)
	default:
		f()
	}
}

// endPause is called at the end of each pause. Another pause may still be in effect.
func (p *Process) endPause() {
	c := p.Host.cluster
	p.resumedAt = c.Now()
	p.stepSoon()
	for _, f := range p.deferred {
		c.Clock.After(0, func() { p.whenAwake(f) })
	}
	p.deferred = nil
}

// Time returns what the process's clocks say.
func (p *Process) Time() machine.Time {
	clock, c := &p.Host.clock, p.Host.cluster
	return machine.Time{Now: monotonic.Instant(clock.read(c.Now()) - p.origin), Wall: clock.wall(c.Now()).Add(c.Skipped)}
}

// Frame implements [transport.Receiver]. The old release drops frames of a later version.
func (p *Process) Frame(frame []byte) {
	if !p.OldRelease || wire.ClusterVersion(frame[0]) <= wire.Version1 {
		p.Give(machine.Frame(frame))
	}
}

// Lost implements [transport.Receiver].
func (p *Process) Lost(name string) { p.Give(machine.PeerLost{Name: name}) }

// Give hands the node an input for its next step.
func (p *Process) Give(in machine.Input) {
	p.inbox = append(p.inbox, in)
	p.stepSoon()
}

// stepSoon steps the node a little later, so that inputs which come close together share a step.
func (p *Process) stepSoon() {
	if !p.stepScheduled {
		p.stepScheduled = true
		p.Host.cluster.Clock.After(p.Host.RNG.Between(0, 100*time.Microsecond), p.step)
	}
}

func (p *Process) takeStep() {
	h, c := p.Host, p.Host.cluster
	p.stepScheduled = false
	if !p.Running() || h.Paused() {
		return
	}
	if finish := p.unfinishedStep; finish != nil {
		p.unfinishedStep = nil
		finish()
		p.stepSoon()
		return
	}
	now := p.Time()
	p.noteJobErrors()
	if p.Self != 0 {
		p.Node.SetStateBytes(h.StateBytes())
	}
	out := p.Node.Step(now, p.inbox)
	p.inbox = p.inbox[:0]
	if out.Fatal != nil {
		h.kill(false, out.Fatal.Error())
		p.supervise(Failure{Err: out.Fatal})
		return
	}
	p.noteCatalog()
	if h.Happens(plan.SlowStep) && !c.injector.Triggered(h) {
		p.stallStep(func() { p.finishStep(now, out) })
	} else {
		p.finishStep(now, out)
	}
}

// finishStep carries out the effects of a step that began at a time.
func (p *Process) finishStep(now machine.Time, out *machine.Effects) {
	h, c := p.Host, p.Host.cluster
	// A fault that the step has triggered comes either before the step's effects, or after them.
	if c.injector.Triggered(h) && h.RNG.OneIn(2) {
		c.injector.InjectTriggered(h)
	}
	if !p.Running() {
		return
	}
	p.carryOut(out)
	p.followStop()
	p.followCaptures()
	if out.Stopped {
		h.kill(false, "it has stopped cleanly")
		c.Clock.After(h.RNG.Between(0, time.Second), h.boot)
	} else if p.wakeAt == 0 {
		p.wakeAt = out.WakeAt
		c.Clock.After(h.clock.lasts(out.WakeAt.Sub(now.Now))+h.RNG.Between(1, 100*time.Microsecond), p.wake)
	}
	c.injector.InjectTriggered(h)
}

// noteCatalog notes which member the node is, and what it knows of the cluster.
func (p *Process) noteCatalog() {
	c := p.Host.cluster
	cat := p.Node.Catalog()
	if cat == nil {
		return
	}
	if p.Self == 0 {
		p.Self = p.Node.Status().Self
		p.Host.Member = p.Self
		c.observer.Identified(p)
	}
	if c.Catalog == nil || cat.Revision > c.Catalog.Revision {
		c.Catalog = cat
	}
	c.noteMoves()
	c.noteSingleVoters()
	c.observer.Stepped(p, cat)
}

func (p *Process) carryOut(out *machine.Effects) {
	if out.Peers != nil {
		p.Peers = out.Peers
	}
	for _, line := range out.LogLines {
		p.Host.cluster.Journal.EmitAt(p.Host, trace.Note, "", line.Text)
		p.Host.cluster.observer.Logged(p.Host, line)
		p.edgeHost.keys.noteLogged(line)
	}
	for _, s := range out.Sends {
		p.send(s)
	}
	for _, job := range out.Jobs {
		id := job.Queue()
		p.ioQueues[id].jobs = append(p.ioQueues[id].jobs, job)
		if len(p.ioQueues[id].jobs) == 1 {
			p.ioQueues[id].beganAt = p.Host.cluster.Now()
			p.startJob(id)
		}
	}
	for _, r := range out.Replies {
		p.edgeHost.reply(r)
	}
	for _, caller := range out.Probes {
		p.Give(machine.ProbeResult{Caller: caller, Present: p.edgeHost.waiting(caller)})
	}
}

func (p *Process) send(s machine.Send) {
	h, c := p.Host, p.Host.cluster
	if e := c.Journal.Emit(trace.Frame, s.To, xxhash.Sum64(s.Frame)); e != nil {
		e.Node = h.Name
		e.Peer = s.To
		e.Name = "data"
		e.Text = c.describeFrame(s.Frame)
		c.Journal.followFrame(s)
		if s.Class == transport.Heartbeat {
			e.Name = "beat"
		}
		if s.To == transport.Everyone {
			e.Peer = "*"
		}
	}
	c.observer.Sent(p, s)
	c.Traffic[s.Class].Frames++
	c.Traffic[s.Class].Bytes += uint64(len(s.Frame))
	if !c.injector.Drops(h, s) {
		p.Endpoint.Send(s.To, s.Class, s.Frame)
	} else {
		c.Journal.noteDropped(s.Frame, s.To, "it is lost")
	}
}

// startJob schedules a queue's first job. The job runs only at the end of the time that it takes,
// so that a node which acts without waiting for it is caught.
func (p *Process) startJob(id machine.IOQueue) {
	h, c := p.Host, p.Host.cluster
	if id == machine.ComputeQueue {
		takes := h.RNG.Between(0, longestComputation)
		c.noteDiskJob(takes) // Requests may wait for it as for a disk.
		c.Clock.After(takes, p.ioQueues[id].finish)
		return
	}
	takes := h.RNG.Between(c.Plan.SyncTime/2, c.Plan.SyncTime*2)
	if id == machine.CheckpointQueue {
		takes *= time.Duration(plan.Pick(h.RNG, 2, 5, 20))
	}
	if h.stalls > 0 {
		takes = max(takes, 20*time.Millisecond) // finishJob will only look whether the disk is still stalled.
	}
	c.noteDiskJob(takes)
	p.DiskRecord.Busy[id] += takes
	c.Clock.After(takes, p.ioQueues[id].finish)
}

func (p *Process) finishJob(id machine.IOQueue) {
	h, queue := p.Host, &p.ioQueues[id]
	if !p.Running() {
		return
	}
	if h.stalls == 0 || id == machine.ComputeQueue {
		job := queue.jobs[0]
		queue.jobs = slices.Delete(queue.jobs, 0, 1)
		queue.beganAt = h.cluster.Now()
		var disk machine.Disk = p.disk
		if h.cluster.Journal.Recording {
			p.watched = watchedDisk{Disk: p.disk}
			disk = &p.watched
		}
		err := job.Run(disk)
		if err != nil {
			p.DiskRecord.FailedAt = h.cluster.Now()
		}
		if id != machine.ComputeQueue {
			p.recordDiskJob(job, err)
		}
		p.Give(machine.JobDone{Job: job, Err: err})
	}
	if len(queue.jobs) > 0 {
		p.startJob(id)
	}
}

func (p *Process) recordDiskJob(job machine.Job, err error) {
	h := p.Host
	e := h.cluster.Journal.Emit(trace.Disk, h.Name, uint64(job.Queue()))
	if e == nil {
		return
	}
	e.Node = h.Name
	e.Text = strings.TrimSuffix(typeName(job), "Job")
	e.Source = p.watched.source
	if err != nil {
		e.Text += ": " + err.Error()
	} else if p.watched.failure != "" {
		e.Text += ", without an error, though " + p.watched.failure
	}
}

// DiskJobs counts the jobs that the disk has not finished.
func (p *Process) DiskJobs() (n int) {
	for _, queue := range p.ioQueues[:machine.ComputeQueue] {
		n += len(queue.jobs)
	}
	return n
}

// TakeWALJob drops all jobs that write to the WAL, and returns the one that was under way, or nil.
// The node never hears of them again, so the caller must kill the process next.
func (p *Process) TakeWALJob() machine.Job {
	queue := &p.ioQueues[machine.LogQueue]
	if len(queue.jobs) == 0 {
		return nil
	}
	job := queue.jobs[0]
	queue.jobs = nil
	return job
}
