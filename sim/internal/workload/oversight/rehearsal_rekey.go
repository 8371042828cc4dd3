package oversight

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/vault"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
)

// A keyStage has a node that is only a front end, one that also has all messages, and the node manager by itself.
type keyStage struct {
	*patron
	edge, broker, manager *cluster.Host
}

// changeKeys follows docs/security.md from the first key to a rotation, with front ends that lack the key or hear of it late.
func (r *rehearsal) changeKeys() {
	s := &keyStage{edge: r.Hosts[0], broker: r.Hosts[1], manager: r.Hosts[2]}
	s.edge.Roles = wire.FrontendRole
	s.broker.Roles = wire.FrontendRole | wire.BrokerRole | wire.MetaRole
	s.manager.Roles = wire.ManagerRole
	r.found()
	s.patron = r.newPatron()
	s.open("orders", nil, api.Settings{"order": "none"})
	s.waitForKeylessNode()
	s.beginWithoutIt()
	s.compareEnvelopes()
	s.rotateBehindItsBack()
}

// waitForKeylessNode gives one front end its key. While the other runs without, it must serve as before, and say why.
func (s *keyStage) waitForKeylessNode() {
	const warnedAfter = 15 * time.Second
	s.Plan.Encrypted = true // Each host has a key file now, which it reads at its next reload or start.
	s.broker.Process.LoadKeys(s.readEditedKeyFile(), false)
	s.turnTo(s.broker)
	s.collect(atOnce, s.send(s.publishes(s.plain(1))...)...)
	warnings := func() int { return s.Monitor.Lines(s.broker.Process, "key_not_in_use") }
	s.Sleep(warnedAfter - time.Second)
	s.expect("the warnings about a key that has not waited for long", warnings(), 0)
	s.Sleep(time.Second + soon)
	s.expect("the warnings about a key that is not in use", warnings(), 1)
	s.expect("whether encryption has begun, though a front end has no key", s.Catalog.Keyring != nil, false)
}

// readEditedKeyFile returns the first key, from a file as an editor on Windows leaves it. Other nodes get the same key from a plain file.
func (s *keyStage) readEditedKeyFile() vault.Masters {
	keys, err := vault.ParseMasters(fmt.Appendf(nil, "\ufeff# The first key.\r\n\r\n %032d \r\n", 0))
	if err != nil {
		s.Abort(Rehearsed, "a key file with a comment and spaces is refused: %v", err)
	}
	s.expect("the id of the key in an edited file", keys.Wanted(), cluster.Keys(0, 0).Wanted())
	return keys
}

// beginWithoutIt stops the front end that has no key. From then on nothing may be stored in the clear. But its silence proves
// that it is down only once the node manager has been heard for a while, so requests wait for that, or else are refused.
func (s *keyStage) beginWithoutIt() {
	const silenceToDeath, absentAfter, held = time.Second, 2 * time.Second, 3
	wakeManager := s.manager.Pause()
	startEdge := s.edge.Crash()
	s.Sleep(silenceToDeath + soon)
	refused := s.copies(1, bodyBytes, wire.Record{})
	s.mustFail(s.publishes(refused)[0], api.Unavailable, "encryption cannot begin")
	s.expect("the keyrings that a node has proposed while it heard nobody", s.Journal.Reached(mark.KeyringProposed), 0)

	wakeManager()
	s.Sleep(absentAfter - soon)
	records := s.copies(held, bodyBytes, wire.Record{})
	orders := s.send(s.publishes(records)...)
	s.Sleep(atOnce)
	s.expect("whether encryption has begun before the node manager was heard for long", s.Catalog.Keyring != nil, false)
	s.collect(2*soon, orders...)
	s.expectOffsets(2, orders)
	s.expect("the keyrings that were proposed", s.Journal.Reached(mark.KeyringProposed), 1)
	s.searchDisk(slices.Concat(refused, records))

	startEdge()
	s.require(2*time.Second, s.edge.Name+" is back, with the key", func() bool { return s.edge.Process != nil && s.allReady() })
	s.turnTo(s.edge)
	s.ackAll(1 + held)
}

// expectOffsets requires that some publishes were stored in their order, from an offset on.
func (s *keyStage) expectOffsets(first wire.Offset, publishes []*order) {
	for i, o := range publishes {
		s.expect("the offset of a publish that has had to wait", o.response.(*api.Published).Offset, first+wire.Offset(i))
	}
}

func (s *keyStage) searchDisk(records []wire.Record) {
	for _, name := range s.broker.Disk.Files() {
		content := s.broker.ReadFile(name)
		if slices.ContainsFunc(records, func(r wire.Record) bool { return bytes.Contains(content, r.Body) }) {
			s.Abort(cluster.Sealed, "a message that has waited for encryption to begin is in the clear in %s's %s", s.broker.Name, name)
		}
	}
}

// compareEnvelopes stores one message twice through each front end. If a nonce were used twice
// under one key, two of the copies would end in the same bytes. A backup gets them as they are stored.
func (s *keyStage) compareEnvelopes() {
	const copiesEach, comparedBytes = 2, 32
	record := s.copies(1, comparedBytes, wire.Record{Key: "same"})[0]
	copying := s.backupStep(1, wire.CopyMessages, 0)
	copying.From = s.showPartitions(s.topic)[0].Next
	copying.Until = copying.From + 2*copiesEach
	for _, frontend := range []*cluster.Host{s.broker, s.edge} {
		s.turnTo(frontend)
		s.collect(atOnce, s.send(s.publishes(slices.Repeat([]wire.Record{record}, copiesEach))...)...)
	}
	endings, keyTags := map[string]bool{}, map[string]bool{}
	for _, batch := range s.must(copying).(*api.BackupReply).Batches {
		for _, stored := range batch.All() {
			endings[string(stored[len(stored)-comparedBytes:])] = true
			keyTags[string(stored.Head().Key)] = true
		}
	}
	s.expect("how many of the copies of a message are encrypted differently", len(endings), 2*copiesEach)
	s.expect("how many different tags their key has", len(keyTags), 1)
	s.ackAll(2 * copiesEach)
}

// rotateBehindItsBack rotates the key and creates a topic while the catalog does not reach one front end.
// The requests that need either must wait there, in order, and go on as soon as the catalog arrives.
func (s *keyStage) rotateBehindItsBack() {
	deliver := s.withholdCatalog(s.edge)
	s.RotateKey()
	s.require(time.Second, "the new key is in use", func() bool { return s.broker.Process.Node.Catalog().Keyring.Rotations() == 2 })
	s.turnTo(s.broker)
	s.must(s.publishes(s.plain(1))[0])
	fetch := s.fetch(1)
	read := &api.Read{Topic: s.topic}
	s.open("unheard", nil, nil)
	s.mustFail(read, api.Unavailable, "new encryption key")

	publishes := s.send(s.publishes(s.plain(3))...)
	others := s.send(fetch, s.batch(s.plain(1)), s.backupStep(1, wire.Freeze, 0))
	s.Sleep(atOnce)
	deliver()
	s.collect(atOnce, slices.Concat(publishes, others)...)
	s.expectOffsets(publishes[0].response.(*api.Published).Offset, publishes)
	s.expect("the number of messages in a fetch that has waited for their key", len(others[0].response.(*api.Messages).Messages), 1)
}

// withholdCatalog delays the frames that bring a host a change of the catalog, until the returned function is called.
func (s *keyStage) withholdCatalog(h *cluster.Host) (deliver func()) {
	var withheld [][]byte
	isPush := func(packet peer.Packet) bool {
		_, ok := packet.(*peer.CatalogPush)
		return ok
	}
	s.Faults.Drop = func(_ *cluster.Host, sent machine.Send) bool {
		frame, _ := peer.ParseFrame(sent.Frame) // The checker "durable" objects to a frame that cannot be parsed.
		if sent.To != h.Name || !slices.ContainsFunc(frame.Packets, isPush) {
			return false
		}
		withheld = append(withheld, slices.Clone(sent.Frame))
		return true
	}
	return func() {
		s.Faults.Drop = nil
		for _, frame := range withheld {
			h.Process.Frame(frame)
		}
	}
}
