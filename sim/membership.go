package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// A reshaper is the operator of the membership fault. It never waits for one change to finish before the next.
type reshaper struct {
	*proc
	*client
	departing map[*host]bool // It may have been drained or removed.
}

func (w *world) startReshaper() {
	r := &reshaper{client: w.newClient("reshaper"), departing: map[*host]bool{}}
	pace := pick(r.dice, 2*time.Second, 6*time.Second)
	steps := []func(){r.join, r.join, r.drain, r.remove, r.remove, r.resume, r.rebalance, r.replicate, r.replicate, r.restart}
	w.work(func(p *proc) {
		r.proc, r.conn = p, nil
		if p.sleep(r.between(0, pace)); !w.calm {
			pick(r.dice, steps...)()
		}
	})
}

// ask makes one try, and reports whether it may have taken effect. Any change may be refused.
func (r *reshaper) ask(req *api.Admin) bool {
	r.reshaping = true
	response, _ := r.send(r.proc, req)
	r.reshaping = false
	r.trace("reshaper", api.MustMarshal(response))
	if err, failed := response.(*api.Error); failed && err.Name != api.OutcomeUnknown {
		return false
	}
	r.count(Membership)
	return true
}

func (r *reshaper) join() {
	if len(r.hosts) >= r.plan.nodes+3 {
		return
	}
	r.count(Membership)
	r.addHost(pick(r.dice, 0, 0, 0, 0, wire.BrokerRole, wire.FrontendRole, wire.FrontendRole|wire.MetaRole, wire.ManagerRole|wire.MetaRole))
}

// addHost starts an empty node that knows of the present ones. A lone node is first restarted with an address for peers.
func (w *world) addHost(roles wire.Roles) *host {
	if first := w.hosts[0]; len(first.join) == 0 {
		first.join = []string{first.name}
		first.restart()
	}
	h := w.newHost(roles)
	h.join = w.names()
	w.clock.After(0, h.boot)
	return h
}

// restart stops a host's process cleanly. It starts again by itself.
func (h *host) restart() {
	if h.process != nil {
		h.process.give(machine.Stop{})
	}
}

func (r *reshaper) restart() {
	r.count(Membership)
	pick(r.dice, r.hosts...).restart()
}

func (r *reshaper) drain()  { r.depart(api.ClusterDrain) }
func (r *reshaper) remove() { r.depart(api.ClusterRemove) }

// depart leaves a node with all roles, for the clients; or three, if disks may be harmed.
func (r *reshaper) depart(action api.Action) {
	h, least := pick(r.dice, r.hosts...), 1
	if r.plan.harmful() {
		least = 3
	}
	staying := slices.DeleteFunc(r.except(h), func(o *host) bool { return o.roles != 0 || r.departing[o] || !r.newest.Named(o.name).Present() })
	if len(staying) < least {
		return
	}
	before := h.removable
	h.removable = before || action == api.ClusterRemove
	if r.ask(&api.Admin{Action: action, Node: h.name}) {
		r.departing[h] = true
	} else {
		h.removable = before
	}
}

func (r *reshaper) resume() {
	for _, h := range r.hosts {
		if r.departing[h] && r.oneIn(2) {
			r.ask(&api.Admin{Action: api.ClusterResume, Node: h.name})
			r.departing[h] = r.newest.Named(h.name).State != ""
			return
		}
	}
}

func (r *reshaper) rebalance() { r.ask(&api.Admin{Action: api.ClusterRebalance}) }

func (r *reshaper) replicate() {
	replicas := pick[api.Replicas](r.dice, 0, 0, 1, 2, 3, 4, 5)
	if r.plan.harmful() && replicas < 3 {
		replicas = 0
	}
	r.ask(&api.Admin{Action: api.TopicUpdate, Topic: pick(r.dice, r.plan.topics...).name, Settings: api.Settings{"replicas": api.SettingValue(replicas.String())}})
}

// whyUnsettled returns what keeps the cluster from having the shape that was asked for, or "". It is the "shaped" checker.
func (w *world) whyUnsettled() string {
	cat := w.newest
	if why := w.whyHurt(); why != "" {
		return why
	}
	for _, m := range cat.Members {
		if h := w.host(m.Name); !m.Present() || m.State == api.Leaving || h == nil || h.member != m.ID {
			return fmt.Sprintf("%+v is still a member", m)
		}
	}
	if len(cat.Members) != len(w.hosts) || cat.Rebalancing {
		return fmt.Sprintf("the cluster is rebalancing, or %v are not the members %+v", w.names(), cat.Members)
	}
	managers, brokers := cat.Keepers(wire.ManagerRole), cat.Keepers(wire.BrokerRole)
	for shard, layout := range cat.Layouts() {
		keepers, want := managers, catalog.ManagerVoters(len(managers))
		if shard != wire.ManagerShard {
			keepers, want = brokers, cmp.Or(int(cat.TopicByID(shard.Topic()).Settings.Replicas), 3)
		}
		if why := whyMisplaced(layout, keepers, want); why != "" {
			return fmt.Sprintf("%s %s: %+v %+v", cat.NameOf(shard), why, layout, layout.Move)
		}
	}
	return ""
}

func whyMisplaced(layout catalog.Layout, keepers []catalog.Member, want int) string {
	kept, zones, offered := 0, map[string]bool{}, map[string]bool{}
	for _, m := range keepers {
		if offered[m.Zone] = true; layout.On(m.ID) != 0 {
			kept, zones[m.Zone] = kept+1, true
		}
	}
	switch room := len(keepers); {
	case layout.Move != nil:
		return "is still moving"
	case kept != min(want, room) || kept < room && kept < len(layout.Replicas):
		return fmt.Sprintf("should have %d replicas, on nodes that keep them", want)
	case len(zones) < min(kept, len(offered)):
		return "leaves a zone unused"
	default:
		return ""
	}
}
