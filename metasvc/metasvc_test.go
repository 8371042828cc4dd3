package metasvc

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/disk/simdisk"
	"github.com/detq/detq/internal/heartbeat"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
)

var (
	limits     = machine.Limits{SectorBytes: 512, WALBytes: 8192, RecentChanges: 3}
	membership = catalog.NewMembership([]catalog.Member{{Name: "a"}, {Name: "b"}})
)

// A host is a node with nothing but a copy of the catalog.
type host struct {
	*Service
	t    *testing.T
	disk *simdisk.Disk
}

func start(t *testing.T, id wire.NodeID, disk *simdisk.Disk) host {
	t.Helper()
	if disk == nil {
		disk = simdisk.New(limits.SectorBytes)
	}
	env := &machine.Env{Self: id, Time: machine.Time{Now: 1}, Rand: rand.New(rand.NewPCG(1, 1))}
	st, err := store.Open(env, disk, limits, membership.Member(id).Name)
	if err != nil {
		t.Fatal(err)
	}
	heartbeats := heartbeat.New(env, st.Boot(), membership.Members)
	s, err := New(Config{Env: env, Limits: limits, Store: st, Heartbeats: heartbeats, First: catalog.New(membership)})
	if err != nil {
		t.Fatal(err)
	}
	return host{s, t, disk}
}

func (h host) sync() {
	h.cfg.Store.Flush()
	for _, job := range h.cfg.Env.Out.Jobs {
		h.run(job)
	}
	h.cfg.Env.Out.Jobs = nil
	h.Flush()
}

func (h host) finishDecoding() {
	out := &h.cfg.Env.Out
	if i := slices.IndexFunc(out.Jobs, func(job machine.Job) bool { return job.Queue() == machine.ComputeQueue }); i >= 0 {
		job := out.Jobs[i]
		out.Jobs = slices.Delete(out.Jobs, i, i+1)
		h.run(job)
	}
}

func (h *host) run(job machine.Job) {
	err := job.Run(h.disk)
	if computation, ok := job.(*machine.Computation); ok {
		computation.Finish()
	} else {
		h.cfg.Store.Step(machine.JobDone{Job: job, Err: err})
	}
}

// tell lets time pass, and hands what the host then has to say to another. It returns all but the heartbeats.
func (h host) tell(other host) (said []peer.Packet) {
	env := h.cfg.Env
	env.Now = env.Now.Add(pullInterval)
	h.Tick()
	h.cfg.Heartbeats.Flush()
	for _, mail := range env.Mail {
		if packet, ok := mail.Packet.(*peer.Heartbeat); ok {
			other.cfg.Heartbeats.Step(env.Self, packet)
		} else {
			other.Step(env.Self, mail.Packet)
			other.finishDecoding()
			said = append(said, mail.Packet)
		}
	}
	env.Mail = nil
	return said
}

func (h host) push(revisions ...wire.Revision) {
	for _, r := range revisions {
		h.Step(0, &peer.CatalogPush{Changes: [][]byte{api.MustMarshal(changeTo(r))}})
	}
}

func (h host) want(revision wire.Revision) {
	h.t.Helper()
	if got := h.Catalog().Encode(); !bytes.Equal(got, wholeAt(revision)) {
		h.t.Fatalf("want revision %d, got %s", revision, got)
	}
}

func changeTo(r wire.Revision) catalog.Change {
	return catalog.Change{Revision: r, Put: &catalog.Topic{ID: wire.TopicID(r), Name: fmt.Sprint("t", r), Revision: r}}
}

func wholeAt(r wire.Revision) []byte {
	c := catalog.New(membership)
	for c.Revision < r {
		c.Apply(changeTo(c.Revision + 1))
	}
	return c.Encode()
}

func TestTheCopyNeverGoesBackOrSkips(t *testing.T) {
	h := start(t, 1, nil)
	h.push(2, 3, 4)
	if news := h.TakeNews(); !news.Changed || len(news.Topics) != 3 {
		t.Fatalf("got news %+v of three changes", news)
	}
	h.push(2, 4, 6)
	for _, whole := range [][]byte{wholeAt(3), wholeAt(4), []byte("{")} {
		h.Step(2, &peer.CatalogPush{Whole: whole, Changes: [][]byte{[]byte("{")}})
	}
	h.want(4)
	if news := h.TakeNews(); news.Changed {
		t.Fatalf("got news %+v of nothing", news)
	}
}

func TestAPullFillsAGap(t *testing.T) {
	for _, tc := range []struct {
		had   []wire.Revision
		whole bool
	}{
		{had: []wire.Revision{2, 3, 4, 6}},
		{had: []wire.Revision{2, 3, 6}},
		{had: []wire.Revision{2, 6}, whole: true}, // It lacks more than the recent changes.
	} {
		ahead := start(t, 1, nil)
		behind := start(t, 2, nil)
		ahead.push(2, 3, 4, 5, 6)
		ahead.sync()
		behind.push(tc.had...)
		ahead.tell(behind)
		if !behind.Behind() {
			t.Fatalf("with %v it does not know that it is behind", tc.had)
		}
		behind.tell(ahead)
		if said := ahead.tell(behind); len(said) != 1 || (said[0].(*peer.CatalogPush).Whole != nil) != tc.whole {
			t.Fatalf("with %v the answer is %+v; want the whole: %t", tc.had, said, tc.whole)
		}
		behind.want(6)
		if said := behind.tell(ahead); len(said) > 0 {
			t.Fatalf("it is up to date, and still sends %+v", said)
		}
	}
}

func TestARevisionIsAnnouncedOnlyOnceItWouldSurviveAPowerCut(t *testing.T) {
	h := start(t, 1, nil)
	h.Step(2, &peer.CatalogPush{Whole: wholeAt(3)})
	h.finishDecoding()
	h.push(4)
	h.sync()
	h.push(5)
	h.Flush()
	if h.cfg.Heartbeats.Revision(1) != 4 {
		t.Fatalf("it announces revision %d, with 4 on disk", h.cfg.Heartbeats.Revision(1))
	}
	h.disk.PowerCut(rand.New(rand.NewPCG(1, 1)))
	h = start(t, 1, h.disk)
	h.want(4)
	if h.cfg.Heartbeats.Revision(1) != 4 {
		t.Fatalf("after a restart it announces revision %d", h.cfg.Heartbeats.Revision(1))
	}
}
