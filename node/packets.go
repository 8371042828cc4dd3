package node

import (
	"errors"
	"log/slog"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/nodemgr"
)

// rejectLogInterval spaces the log's lines about rejected frames.
const rejectLogInterval = time.Minute

// receive checks whom a frame is from and for, and delivers its packets.
func (n *Node) receive(data machine.Frame) {
	frame, err := n.parser.Parse(data)
	switch {
	case err != nil:
		n.reject(err)
	case frame.Cluster == 0:
		for _, packet := range frame.Packets {
			n.deliverByName(packet, frame.Version)
		}
	case !n.isMember():
		// The frame is for an earlier data directory with this name, or the node has yet to learn that it was admitted.
	case frame.Cluster != n.Catalog().Cluster:
		n.reject(errors.New("it is from another cluster; check the addresses in --join"))
	case frame.To != n.env.Self || frame.From == n.env.Self:
		// Frames travel by name, and this one is meant for another data directory that has had this node's name.
		// Its sender counts on that member's votes and entries, which this node does not have.
	case !n.Catalog().Member(frame.From).Present():
		n.responder.NoteUnknownSender() // This node's catalog is behind, or the sender's is.
	default:
		n.deliverFrame(frame)
	}
}

// deliverFrame delivers a member's frame, or drops it if the data directory is not yet prepared for its version.
func (n *Node) deliverFrame(frame peer.Frame) {
	prepared := n.adoptVersion(frame.Version)
	if !prepared {
		return
	}
	for _, packet := range frame.Packets {
		if call, isCall := packet.(*peer.Call); isCall && n.isOutdated(call, frame.Version) {
			n.env.Send(frame.From, &peer.Answer{ID: call.ID, Result: &wire.Retry{}})
			continue
		}
		n.deliver(frame.From, packet)
	}
}

// isOutdated reports whether a call was sent before the rise, with an id that its request may no longer have.
// A later try may have been carried out under the present id, which only a call of the present version names.
func (n *Node) isOutdated(call *peer.Call, sentAt wire.ClusterVersion) bool {
	return sentAt < n.env.Version && wire.RequestOf(call.Op) != (wire.RequestID{})
}

func (n *Node) reject(why error) {
	n.env.Counters.FramesRejected++
	if n.env.Now >= n.nextRejectLog {
		n.nextRejectLog = n.env.Now.Add(rejectLogInterval)
		n.env.Logf(slog.LevelWarn, "frame_rejected", "ignoring a peer's frame: %v", why)
	}
}

// deliverByName delivers a packet that has come without ids, because its sender or this node may be in no cluster.
func (n *Node) deliverByName(packet peer.Packet, version wire.ClusterVersion) {
	switch packet := packet.(type) {
	case *peer.Hello:
		n.learnVersion(packet, version)
		if !n.isMember() {
			n.bootstrapper.Step(packet)
			return
		}
		n.responder.Step(packet)
		if n.manager != nil {
			n.manager.Hello(packet, version)
		}
	case *peer.Welcome:
		switch {
		case version > n.store.Format():
			// The data directory may not store this catalog yet. A hello will make the node prepare it, and the node asks again.
		case n.isMember():
			n.deliver(0, &peer.CatalogPush{Whole: packet.Catalog})
		default:
			n.bootstrapper.Welcome(packet)
		}
	default:
		// The other packets pass only between members, in frames with ids.
	}
}

// deliver gives a packet to the role that it is for.
func (n *Node) deliver(from wire.NodeID, packet peer.Packet) {
	if n.env.Out.Fatal != nil {
		return
	}
	switch packet := packet.(type) {
	case *peer.Heartbeat:
		n.heartbeats.Step(from, packet)
	case *peer.Raft, *peer.Nominate, *peer.SnapshotPull, *peer.SnapshotChunk, *peer.LogEndQuery, *peer.RepairPull, *peer.RepairChunk:
		n.host.Step(from, packet)
	case *peer.LoyaltyQuery:
		n.host.Step(from, packet)
	case *peer.LoyaltyAnswer:
		n.host.Step(from, packet)
		n.broker.LoyaltyAnswered()
	case *peer.Hello:
		n.deliverByName(packet, n.env.Version)
	case *peer.MoveDone, *peer.LogEnd, *peer.PartitionClosed:
		if n.manager != nil {
			n.manager.Report(packet)
		}
	case *peer.Answer:
		if packet.ID&wire.BrokerCall != 0 {
			n.broker.Answered(packet)
		} else {
			n.frontend.Step(packet)
		}
	case *peer.Wake:
		n.frontend.Step(packet)
	case *peer.Call:
		n.deliverCall(from, packet)
	case *peer.CatalogPull, *peer.CatalogPush:
		n.catalogs.Step(from, packet)
		n.followCatalog()
	case *peer.Welcome:
		// A welcome is only ever sent by name, since its recipient may not know its id.
	}
}

func (n *Node) deliverCall(from wire.NodeID, call *peer.Call) {
	_, wantsStats := call.Op.(*wire.StatNode)
	survey, isSurvey := call.Op.(*wire.Survey)
	listConsumers, wantsConsumers := call.Op.(*wire.ListConsumers)
	switch {
	case wantsConsumers:
		n.env.Send(from, &peer.Answer{ID: call.ID, Result: n.frontend.Consumers(listConsumers.Group)})
	case isSurvey:
		n.broker.Survey(from, call.ID, survey)
	case wantsStats:
		n.broker.ReportStats(from, call.ID)
	case call.Shard == wire.ManagerShard && n.manager != nil:
		n.manager.Step(from, call)
	case call.Shard == wire.BootstrapShard:
		nodemgr.RecoverUnclean(n.env, n.heartbeats, n.catalogs, from, call)
		n.followCatalog()
	default:
		n.broker.Step(from, call)
	}
}

// routePackets delivers the packets that this node's roles have sent to each other, and packs
// the rest into frames. It reports whether there were any.
func (n *Node) routePackets() bool {
	env := n.env
	routed := 0
	for routed < len(env.Mail) { // Delivering a packet may add more.
		next := env.Mail[routed]
		routed++
		if next.To == env.Self {
			n.deliver(env.Self, next.Packet)
		} else if to := n.Catalog().Member(next.To); to.Present() {
			n.packer.add(env, n.Catalog().Cluster, recipient{to.ID, to.Name}, next.Packet)
		}
	}
	env.Mail = reuse(env.Mail)
	return routed > 0
}
