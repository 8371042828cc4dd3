package oversight

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/monitor"
)

// changeRoles rehearses a cluster whose roles are apart, and the restart of its nodes with other roles, another zone and another address.
func (r *rehearsal) changeRoles() {
	frontend, broker, manager := r.Hosts[0], r.Hosts[1], r.Hosts[2]
	frontend.Roles = wire.FrontendRole | wire.MetaRole
	broker.Roles = wire.BrokerRole
	manager.Roles = wire.ManagerRole
	r.found()
	r.create(r.topic, 1, 1)
	r.publish(r.topic, 0, 2)
	for _, action := range []api.Action{api.GroupPause, api.GroupResume, api.GroupPause, api.GroupResume} {
		r.Sleep(r.client.Between(0, 2*machine.TickInterval))
		r.timeSpread(frontend, action)
	}
	r.expectOutcome("a publish to a node that is no front end", r.ask(broker, &api.Publish{Topic: r.topic}), api.Unavailable)

	r.restartAs(frontend, []string{"frontend", "broker"}, "east")
	r.restartAs(broker, []string{"meta"}, "")
	r.require(2*time.Second, broker.Name+" has handed its replica back", func() bool {
		moved := len(r.moves()) == 0 && slices.Equal(r.Replicas(r.firstShard()), []*cluster.Host{frontend})
		return moved && r.statusOf(broker).Replicas == 0
	})
	r.expectStored(r.topic, 2)

	const address = "elsewhere:6222" // The simulated network goes by names, so the node can still be reached.
	broker.Process.Give(machine.ResolvedJoin{Self: address})
	r.require(2*time.Second, "the status shows the new address of "+broker.Name,
		func() bool { return r.statusOf(broker).Address == address })
}

// timeSpread changes the catalog. It requires that the node manager's own node and those with the
// role meta have the change at once, and that the others hear of it at once and fetch it at their next tick.
func (r *rehearsal) timeSpread(frontend *cluster.Host, action api.Action) {
	const pushTime = 10 * time.Millisecond
	revision := r.Catalog.Revision + 1
	haveIt := func(roles wire.Roles) bool {
		return !slices.ContainsFunc(r.Hosts, func(h *cluster.Host) bool {
			return h.Roles.Has(roles) && h.Process.Node.Catalog().Revision < revision
		})
	}
	var response api.Response
	req := &api.Admin{Action: action, Topic: r.topic, Group: idleGroup}
	r.Connect(r.client.Name, frontend).Post(req, func(got api.Response) { response = got })
	r.require(pushTime, "the nodes with the roles meta and manager have a change of the catalog",
		func() bool { return haveIt(wire.MetaRole) && haveIt(wire.ManagerRole) })
	r.require(machine.TickInterval+pushTime, "all nodes have a change of the catalog", func() bool { return haveIt(anyRole) })
	r.require(soon, "the change is answered", func() bool { return response != nil })
	r.expectOutcome(string(action), response, done)
}

// restartAs starts a host again with other flags, and requires that the cluster's status comes to show them.
func (r *rehearsal) restartAs(h *cluster.Host, roles []string, zone string) {
	start := h.Crash()
	h.Roles, _ = wire.ParseRoles(roles) // The status shows whether these are the roles that are meant.
	h.Zone = zone
	start()
	r.require(2*time.Second, "the status shows the new roles and zone of "+h.Name, func() bool {
		if !monitor.Up(h) || !r.allReady() {
			return false
		}
		info := r.statusOf(h)
		return info.Zone == zone && slices.Equal(info.Roles, roles)
	})
}
