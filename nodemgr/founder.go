package nodemgr

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/transport"
)

const (
	helloInterval = 100 * time.Millisecond
	helloLife     = time.Second // A node that has been silent for longer has not answered.
	maxStrangers  = 256         // Nodes heard from. Further ones are ignored.
	maxInits      = 64          // Requests waiting. Further ones are refused.
)

// FounderConfig is what a [Founder] works with.
type FounderConfig struct {
	Env     *machine.Env
	Limits  machine.Limits
	Store   *store.Store
	Address string   // This node's, as it stands in Join.
	Join    []string // Empty for a lone node, which founds a cluster of itself.
}

// A Founder takes a node from empty to member.
//
// Empty nodes say hello to all. On "cluster init", once every listed node has
// answered as empty, one draws up a charter that names their data folders. A node
// accepts at most one charter, and says so only when that is synced. The cluster
// exists when all that it names have accepted. So a folder is never in two clusters,
// and a node that has lost its folder cannot found a second one with members of the first.
type Founder struct {
	cfg  FounderConfig
	env  *machine.Env
	self catalog.Member

	pledge  pledge
	ticket  store.Ticket // Of the pledge.
	heard   []greeting
	helloAt machine.Instant
	inits   []pendingInit
	warned  bool
}

// A pledge is what a Founder stores.
type pledge struct {
	Charter *catalog.Charter `json:"charter,omitempty"`
	Founded bool             `json:"founded,omitempty"`
}

type greeting struct {
	*wire.Hello
	at machine.Instant
}

type pendingInit struct {
	caller   machine.Caller
	deadline machine.Instant
}

// NewFounder returns a Founder that goes on from what the store holds.
func NewFounder(cfg FounderConfig) (*Founder, error) {
	id := cfg.Store.Identity()
	f := &Founder{cfg: cfg, env: cfg.Env, self: catalog.Member{Name: id.Node, Address: cfg.Address, Folder: id.Folder}}
	if image, found := cfg.Store.Adopt(wire.CharterShard, pledgeOwner{f}); found {
		if err := json.Unmarshal(image.Base.State[0], &f.pledge); err != nil {
			return nil, fmt.Errorf("%w: the charter: %w", store.ErrDamaged, err)
		}
	} else {
		f.store(pledge{})
	}
	if len(cfg.Join) > 0 {
		return f, nil
	}
	if c := f.pledge.Charter; c != nil && len(c.Members) > 1 {
		return nil, fmt.Errorf("it belongs to a cluster of %d nodes; start it with --cluster and --join, as before", len(c.Members))
	}
	if f.pledge.Charter == nil {
		f.store(pledge{Charter: new(catalog.NewCharter([]catalog.Member{f.self})), Founded: true})
	}
	return f, nil
}

type pledgeOwner struct{ f *Founder }

func (o pledgeOwner) Image() store.Image {
	return store.Image{Base: store.Base{State: [][]byte{api.MustMarshal(o.f.pledge)}}}
}

func (f *Founder) store(p pledge) {
	f.pledge, f.helloAt = p, 0
	f.ticket = f.cfg.Store.SaveBase(wire.CharterShard, pledgeOwner{f}.Image().Base)
}

// Founded returns the cluster's charter once this node is a member, and until then nil.
func (f *Founder) Founded() *catalog.Charter {
	if !f.pledge.Founded {
		return nil
	}
	return f.pledge.Charter
}

// TakeInits returns the callers whose "cluster init" has founded the cluster.
func (f *Founder) TakeInits() (callers []machine.Caller) {
	for _, init := range f.inits {
		callers = append(callers, init.caller)
	}
	f.inits = nil
	return callers
}

// Request answers a client of a node that is not yet a member.
func (f *Founder) Request(r machine.Request) {
	admin, _ := r.Request.(*api.Admin)
	switch {
	case admin == nil || admin.Action != api.ClusterInit:
		f.env.Reply(r.Caller, api.NoCluster.Errorf("%s", f.Why()))
	case len(f.inits) >= maxInits:
		f.env.Reply(r.Caller, api.TooManyRequests.Errorf("the cluster is already being founded; wait for that"))
	default:
		f.inits = append(f.inits, pendingInit{r.Caller, f.env.Now.Add(f.cfg.Limits.Patience)})
	}
}

// Why says why this node is not a member, and what to do.
func (f *Founder) Why() string {
	switch other := f.otherCluster(); {
	case other == nil:
		return "this node is not in a cluster yet; once all nodes are running, run: detq cluster init"
	case other.Named(f.self.Name).ID != 0:
		return fmt.Sprintf("the cluster knows node %q by another data folder, and this empty one cannot keep that one's promises; "+
			"start the node with its own folder", f.self.Name)
	default:
		return fmt.Sprintf("the nodes in --join are a cluster without node %q, and its members are fixed; use one of them", f.self.Name)
	}
}

// Step takes a hello.
func (f *Founder) Step(hello *wire.Hello) {
	if hello.Folder == f.self.Folder {
		return
	}
	if f.pledge.Founded {
		if !hello.Founded && api.CheckName("node", hello.Name) == nil {
			f.sayHello(hello.Name)
		}
		return
	}
	f.heard = slices.DeleteFunc(f.heard, func(g greeting) bool { return g.Folder == hello.Folder || g.Address == hello.Address })
	if len(f.heard) < maxStrangers {
		f.heard = append(f.heard, greeting{hello, f.env.Now})
	}
	if c := charterOf(hello); f.pledge.Charter == nil && c != nil && c.Named(f.self.Name).Folder == f.self.Folder {
		f.store(pledge{Charter: c})
	}
}

func charterOf(hello *wire.Hello) *catalog.Charter {
	var c catalog.Charter
	if json.Unmarshal(hello.Charter, &c) != nil || c.Cluster != catalog.NewCharter(c.Members).Cluster {
		return nil
	}
	return &c
}

func (f *Founder) sayHello(to string) {
	if f.ticket > f.cfg.Store.Durable() {
		return
	}
	hello := &wire.Hello{Name: f.self.Name, Address: f.self.Address, Folder: f.self.Folder, Founded: f.pledge.Founded}
	if f.pledge.Charter != nil {
		hello.Charter = api.MustMarshal(f.pledge.Charter)
	}
	f.env.Out.Sends = append(f.env.Out.Sends, machine.Send{To: to, Class: transport.Beat, Frame: wire.AppendMessage(wire.StartFrame(0, 0), hello)})
}

// Flush moves the founding on as far as it can go.
func (f *Founder) Flush() {
	if f.pledge.Founded {
		return
	}
	now := f.env.Now
	f.heard = slices.DeleteFunc(f.heard, func(g greeting) bool { return now.Sub(g.at) > helloLife })
	if now >= f.helloAt && f.ticket <= f.cfg.Store.Durable() {
		f.helloAt = now.Add(helloInterval)
		f.sayHello(transport.Everyone)
	}
	if other := f.otherCluster(); other != nil {
		f.standAside(other)
		return
	}
	obstacle := f.advance()
	for obstacle != nil && len(f.inits) > 0 && now >= f.inits[0].deadline {
		f.env.Reply(f.inits[0].caller, obstacle)
		f.inits = f.inits[1:]
	}
}

// advance takes the next step if it can, and otherwise says what stands in the way.
func (f *Founder) advance() *api.Error {
	if f.pledge.Charter == nil {
		if len(f.inits) == 0 {
			return nil
		}
		members, obstacle := f.roll()
		if obstacle == nil {
			f.store(pledge{Charter: new(catalog.NewCharter(members))})
		}
		return obstacle
	}
	charter := api.MustMarshal(f.pledge.Charter)
	var missing []string
	for _, m := range f.pledge.Charter.Members {
		agrees := func(g greeting) bool { return bytes.Equal(g.Charter, charter) && (g.Folder == m.Folder || g.Founded) }
		if m.Folder != f.self.Folder && !slices.ContainsFunc(f.heard, agrees) {
			missing = append(missing, m.Name)
		}
	}
	if len(missing) > 0 || f.ticket > f.cfg.Store.Durable() {
		return api.OutcomeUnknown.Errorf("founding has begun, and waits for %s; start what is down and run this again. "+
			"If a node's data folder was emptied since, empty all of them: they hold no messages yet", strings.Join(missing, ", "))
	}
	f.store(pledge{Charter: f.pledge.Charter, Founded: true})
	return nil
}

// roll returns the listed nodes, if all have answered and can be members together.
func (f *Founder) roll() ([]catalog.Member, *api.Error) {
	members := []catalog.Member{f.self}
	var silent, answered []string
	for _, g := range f.heard {
		answered = append(answered, g.Address)
	}
	for _, address := range f.cfg.Join {
		i := slices.Index(answered, address)
		switch {
		case slices.ContainsFunc(members, func(m catalog.Member) bool { return m.Address == address }):
		case i < 0:
			silent = append(silent, address)
		case slices.ContainsFunc(members, func(m catalog.Member) bool { return m.Name == f.heard[i].Name }):
			return nil, api.InitRefused.Errorf("two nodes are named %s; empty one's data folder and give it another --node", api.Quote(f.heard[i].Name))
		default:
			members = append(members, catalog.Member{Name: f.heard[i].Name, Address: address, Folder: f.heard[i].Folder})
		}
	}
	if len(silent) > 0 {
		slices.Sort(answered)
		return nil, api.Unavailable.Errorf("founding needs every node in --join, and %s did not answer (heard from: %q); "+
			"start it under a name of its own, or give it that address as --advertise", strings.Join(silent, ", "), answered)
	}
	charter := api.MustMarshal(catalog.NewCharter(members))
	for _, g := range f.heard {
		if g.Charter != nil && !bytes.Equal(g.Charter, charter) && slices.Contains(f.cfg.Join, g.Address) {
			return nil, api.InitRefused.Errorf("node %s is pledged to a founding with other members; give all nodes the same --join. "+
				"If a data folder was emptied since, empty all of them: they hold no messages yet", api.Quote(g.Name))
		}
	}
	return members, nil
}

// otherCluster returns the charter of a running cluster that does not include this folder, or nil.
func (f *Founder) otherCluster() *catalog.Charter {
	for _, g := range f.heard {
		if !g.Founded {
			continue
		}
		if c := charterOf(g.Hello); c != nil && c.Named(f.self.Name).Folder != f.self.Folder {
			return c
		}
	}
	return nil
}

// standAside answers "cluster init" with the cluster that is already there.
func (f *Founder) standAside(c *catalog.Charter) {
	if !f.warned {
		f.warned = true
		f.env.Notef(slog.LevelError, "%s", f.Why())
	}
	for _, caller := range f.TakeInits() {
		info := c.Describe(func(m catalog.Member) bool {
			return slices.ContainsFunc(f.heard, func(g greeting) bool { return g.Folder == m.Folder })
		})
		info.Existed = true
		f.env.Reply(caller, info)
	}
}
