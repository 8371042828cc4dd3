package clustertest

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"

	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/heartbeat"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
)

// A Role is the code under test on one node. It is driven as a real node drives its roles.
type Role interface {
	Step(from wire.NodeID, packet peer.Packet)
	React(news heartbeat.News)
	Tick()
	// Flush is called until it reports false.
	Flush() bool
}

// A Node is one member of a [Cluster]. Its exported fields but ID are made anew at each start.
type Node struct {
	ID         wire.NodeID
	Env        *machine.Env
	Store      *store.Store
	Heartbeats *heartbeat.Monitor
	Role       Role // Nil while the node is down.

	cluster *Cluster
	disk    *simdisk.Disk
	starts  uint64

	inbox    [][]byte
	tickDue  bool
	jobs     []machine.Job // Submitted, and not yet run.
	paused   [machine.IOQueues]bool
	pressure peer.DiskPressure // What the heartbeats report, whatever the disk's real state.
}

func (n *Node) String() string { return Name(n.ID) }

// start recovers the node from its disk.
func (n *Node) start() {
	c := n.cluster
	n.starts++
	n.Env = &machine.Env{Time: c.time(), Self: n.ID, Version: c.version, Rand: rand.New(rand.NewPCG(uint64(n.ID), n.starts))}
	n.Env.Watcher = func(m mark.Mark) { c.Tracef(m.String(), "%s reaches the mark %s", n, m) }
	var err error
	n.Store, err = store.Open(n.Env, n.disk, c.Limits, n.String())
	if err != nil {
		c.Printf("%s cannot start: %v", n, err)
		return
	}
	n.Store.RaiseFormat(c.version)
	n.Heartbeats = heartbeat.New(n.Env, n.Store.Boot(), c.Members)
	n.Role = c.suite.Start(c, n)
}

// crash cuts the node's power. Its peers find their connections closed.
func (n *Node) crash() {
	n.Role = nil
	n.inbox = nil
	n.jobs = nil
	clear(n.paused[:])
	n.disk.PowerCut(n.Env.Rand)
	n.disk.CloseFiles()
	for _, other := range n.cluster.Running() {
		other.Heartbeats.Lost(n.ID)
	}
}

func (n *Node) canRun(job machine.Job) bool { return !n.paused[job.Queue()] }

func (n *Node) hasInput() bool { return len(n.inbox) > 0 || slices.ContainsFunc(n.jobs, n.canRun) }

// step gives the node all that has happened since its last step, and carries out the effects.
func (n *Node) step() {
	env := n.Env
	env.Time = n.cluster.time()
	n.runJobs()
	n.readInbox()
	if n.tickDue {
		n.tickDue = false
		n.Store.Tick()
		n.Heartbeats.Tick()
		n.spreadNews()
		n.Role.Tick()
	}
	var outgoing []machine.Mail
	for busy := true; busy && env.Out.Fatal == nil; {
		hadNews := n.spreadNews()
		outgoing = n.deliverOwnMail(outgoing)
		flushed := n.Role.Flush()
		busy = hadNews || flushed || len(env.Mail) > 0
	}
	n.Heartbeats.SetDiskPressure(n.pressure)
	n.Heartbeats.Flush()
	outgoing = n.deliverOwnMail(outgoing)
	n.Store.Flush()
	n.carryOut(outgoing)
}

// carryOut does what a step has asked for, unless the step has stopped the node.
func (n *Node) carryOut(outgoing []machine.Mail) {
	c := n.cluster
	effects := n.Env.Out
	n.Env.Out = machine.Effects{}
	if effects.Fatal != nil {
		c.Printf("%s stops: %s", n, describeFatal(effects.Fatal))
		n.crash()
		return
	}
	n.jobs = append(n.jobs, effects.Jobs...)
	for _, line := range effects.LogLines {
		if line.Level >= slog.LevelWarn {
			c.Tracef(line.Event, "%s logs: %s", n, line.Text)
		}
	}
	for _, mail := range outgoing {
		c.Send(n.ID, mail.To, mail.Packet)
	}
}

// runJobs runs the disk jobs of earlier steps, but for those in paused queues.
func (n *Node) runJobs() {
	durable := n.Store.Durable()
	var waiting []machine.Job
	for _, job := range n.jobs {
		if !n.canRun(job) {
			waiting = append(waiting, job)
			continue
		}
		err := job.Run(n.disk)
		if computation, ok := job.(*machine.Computation); ok {
			computation.Finish()
		} else {
			n.Store.Step(machine.JobDone{Job: job, Err: err})
		}
	}
	n.jobs = waiting
	if n.Store.Durable() != durable {
		n.cluster.Tracef("sync", "%s syncs", n)
	}
}

func (n *Node) readInbox() {
	frames := n.inbox
	n.inbox = nil
	for _, data := range frames {
		frame, err := peer.ParseFrame(data)
		if err != nil {
			panic(fmt.Sprintf("%s was sent a frame that cannot be read: %v", n, err))
		}
		for _, packet := range frame.Packets {
			n.deliver(frame.From, packet)
		}
	}
}

func (n *Node) deliver(from wire.NodeID, packet peer.Packet) {
	if hb, ok := packet.(*peer.Heartbeat); ok {
		n.Heartbeats.Step(from, hb)
	} else {
		n.Role.Step(from, packet)
	}
}

// deliverOwnMail delivers the packets that the node has sent to itself, and appends the others to outgoing.
func (n *Node) deliverOwnMail(outgoing []machine.Mail) []machine.Mail {
	for len(n.Env.Mail) > 0 { // Delivering may add more.
		mail := n.Env.Mail[0]
		n.Env.Mail = n.Env.Mail[1:]
		if mail.To == n.ID {
			n.deliver(n.ID, mail.Packet)
		} else {
			outgoing = append(outgoing, mail)
		}
	}
	return outgoing
}

// spreadNews tells the role what the heartbeats have shown, and reports whether there was anything.
func (n *Node) spreadNews() bool {
	news := n.Heartbeats.TakeNews()
	n.Role.React(news)
	return len(news.Nodes)+len(news.Shards) > 0
}
