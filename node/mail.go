package node

import (
	"errors"
	"log/slog"
	"time"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/transport"
)

// maxFrameBytes closes a frame. The message that takes it past this is still whole.
const maxFrameBytes = 1 << 20

func (n *Node) receive(data machine.Frame) {
	frame, err := wire.ParseFrame(data)
	switch {
	case err != nil:
		n.reject(err)
	case frame.Cluster == 0:
		for _, msg := range frame.Messages {
			if hello, ok := msg.(*wire.Hello); ok {
				n.founder.Step(hello)
			}
		}
	case n.charter == nil: // Not for us, or not yet.
	case frame.Cluster != n.charter.Cluster || n.charter.Member(frame.From).ID == 0 || frame.From == n.env.Self:
		n.reject(errors.New("it is from another cluster; check the addresses in --join"))
	default:
		for _, msg := range frame.Messages {
			n.deliver(frame.From, msg)
		}
	}
}

func (n *Node) reject(why error) {
	n.env.Counters.FramesRejected++
	if n.env.Now >= n.noteAt {
		n.noteAt = n.env.Now.Add(time.Minute)
		n.env.Notef(slog.LevelWarn, "ignoring a peer's frame: %v", why)
	}
}

// deliver hands a message to the role that it is for.
func (n *Node) deliver(from wire.NodeID, msg wire.Message) {
	if n.env.Out.Fatal != nil {
		return
	}
	switch m := msg.(type) {
	case *wire.Beat:
		n.pulse.Step(from, m)
	case *wire.Raft, *wire.Nominate, *wire.SnapshotPull, *wire.SnapshotChunk:
		n.host.Step(from, m)
	case *wire.Answer:
		if m.ID&wire.BrokerCall != 0 {
			n.broker.Answered(m)
		} else {
			n.frontend.Step(m)
		}
	case *wire.Wake:
		n.frontend.Step(m)
	case *wire.Call:
		if m.Shard == wire.ManagerShard && n.manager != nil {
			n.manager.Step(from, m)
		} else {
			n.broker.Step(from, m)
		}
	case *wire.MetadataPull, *wire.MetadataPush:
		n.meta.Step(from, m)
		// At once, so that a tombstone and the dropping of its replicas share a frame of the WAL.
		if news := n.meta.TakeNews(); news.Changed {
			n.broker.Reconcile(n.meta.Catalog(), news.Topics, news.Deletions)
			n.frontend.Refresh(news)
		}
	}
}

// sortMail delivers the roles' messages to each other, and packs the rest for
// their nodes. It reports whether there were any.
func (n *Node) sortMail() bool {
	env := n.env
	sorted := 0
	for ; sorted < len(env.Mail); sorted++ { // Delivering adds more.
		if mail := env.Mail[sorted]; mail.To == env.Self {
			n.deliver(env.Self, mail.Message)
		} else {
			n.out.add(env, n.charter, mail)
		}
	}
	env.Mail = reuse(env.Mail)
	return sorted > 0
}

// An outbox gathers one step's messages into a frame for each peer.
type outbox struct {
	frames map[wire.NodeID][]byte
	peers  machine.Worklist[wire.NodeID]
}

func (o *outbox) add(env *machine.Env, charter *catalog.Charter, mail machine.Mail) {
	_, beat := mail.Message.(*wire.Beat)
	frame := o.frames[mail.To]
	if frame == nil || beat {
		frame = wire.StartFrame(charter.Cluster, env.Self)
	}
	frame = wire.AppendMessage(frame, mail.Message)
	switch {
	case beat:
		env.Out.Sends = append(env.Out.Sends, machine.Send{To: charter.Member(mail.To).Name, Class: transport.Beat, Frame: frame})
	case len(frame) >= maxFrameBytes:
		delete(o.frames, mail.To)
		env.Out.Sends = append(env.Out.Sends, machine.Send{To: charter.Member(mail.To).Name, Frame: frame})
	default:
		if o.frames == nil {
			o.frames = map[wire.NodeID][]byte{}
		}
		o.frames[mail.To] = frame
		o.peers.Add(mail.To)
	}
}

func (o *outbox) flush(env *machine.Env, charter *catalog.Charter) {
	for _, peer := range o.peers.Take() {
		if frame := o.frames[peer]; frame != nil {
			delete(o.frames, peer)
			env.Out.Sends = append(env.Out.Sends, machine.Send{To: charter.Member(peer).Name, Frame: frame})
		}
	}
}
