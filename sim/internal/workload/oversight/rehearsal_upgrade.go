package oversight

import (
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/monitor"
)

// holdVersion rehearses an upgrade, one node after another. Until the last, the cluster must say who holds its version, and what waits for that.
func (r *rehearsal) holdVersion() {
	r.found()
	r.createFullTopic()
	r.create(r.topic, 1, 3)
	r.createBusyGroup(r.topic, api.Unordered)
	r.forwardOne(outgoingTo(fullTopic))
	update := &api.Admin{Action: api.TopicUpdate, Topic: r.topic, Settings: api.Settings{"retain": "2h"}}
	r.expect("a setting that has been changed at version 1", r.mustSend(update).(*api.TopicInfo).Settings.Retain, api.Duration(2*time.Hour))

	for i, h := range r.Hosts {
		r.expectHeldBy(r.Hosts[i:])
		r.crash(h)
		r.checkVersion(r.status())
		h.OldRelease = false
		r.Faults.HealAll()
		r.require(2*time.Second, h.Name+" is back", func() bool { return monitor.Up(h) && r.allReady() })
	}
	r.require(time.Second, "the version has risen", func() bool { return r.Catalog.ClusterVersion() == wire.LatestVersion && r.allReady() })
	r.checkVersion(r.status())
	for _, h := range r.Hosts {
		r.expect("how often "+h.Name+" has logged the rise", r.Monitor.Lines(h.Process, "cluster_version"), 1)
	}
	r.timeDeletion(r.topic)
}

// expectHeldBy requires that a deletion, which at version 1 would drop a forward, waits for that and is then refused.
func (r *rehearsal) expectHeldBy(old []*cluster.Host) {
	r.Sleep(soon)
	r.checkVersion(r.status())
	const what = "the deletion of a topic with a forward on its way, at version 1,"
	deletion := r.post(r.anyHost(wire.FrontendRole), &api.Admin{Action: api.TopicDelete, Topic: r.topic})
	half := r.Plan.Limits.RequestTimeout / 2
	response := r.await(deletion, half+soon, what)
	r.expect("whether "+what+" has waited for half of its time", deletion.took >= half, true)
	for _, h := range old {
		r.expectRefusal(what, response, api.ChangeRefused, h.Name+" runs with --hold-version")
	}
}
