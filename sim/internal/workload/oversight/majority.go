package oversight

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/monitor"
)

// loseMajority takes further hosts out until the drill's first partition has no majority, and looks at what a front end then says.
func (d *drill) loseMajority(verb string) {
	frontend := d.anyHost(wire.FrontendRole)
	if frontend == nil || len(d.moves()) > 0 {
		return
	}
	for _, h := range cluster.Without(d.Replicas(d.firstShard()), frontend) {
		if monitor.Up(h) && d.hasLeader(d.Catalog.Topic(d.topic).Placement[0]) {
			d.inject(verb, h)
		}
	}
	d.awaitFailover()
	if !d.awaitCertainty() {
		return
	}
	d.inspect(d.topic)
	d.askWithoutPartition(frontend)
	d.askWithoutManager(frontend)
}

// askWithoutPartition requires that a request to a partition without a majority is retried for all its time, and then refused.
func (d *drill) askWithoutPartition(frontend *cluster.Host) {
	assignment := d.Catalog.Topic(d.topic).Placement[0]
	if assignment.Move != nil || d.hasLeader(assignment) {
		return
	}
	if info, ok := d.ask(frontend, &api.Admin{Action: api.GroupShow, Topic: d.topic, Group: idleGroup}).(*api.GroupInfo); ok {
		d.expect("whether a partition without a majority is unavailable", slices.Contains(info.Unavailable, 0), true)
		if managers := d.Catalog.Managers; managers.Move == nil {
			d.expect("whether group.show is stale", info.Stale, !d.hasLeader(managers))
		}
	}
	began := d.Now()
	response := d.ask(frontend, &api.Read{Topic: d.topic})
	d.expectOutage("a read without a majority", response, fmt.Sprintf("partition 0 of topic %q", d.topic), assignment.Replicas)
	const slack = 100 * time.Millisecond
	took, timeout := d.Now()-began, d.Plan.Limits.RequestTimeout
	if cluster.OutcomeName(response) == string(api.Unavailable) && (took < timeout || took > timeout+slack) {
		d.Abort(monitor.Reported, "%s has refused a read after %s, and must try for %s", frontend.Name, took, timeout)
	}
}

// askWithoutManager requires that a front end which cannot ask the node manager says so at once, and never says "not found".
func (d *drill) askWithoutManager(frontend *cluster.Host) {
	managers := d.Catalog.Managers
	if managers.Move != nil || d.hasLeader(managers) {
		return
	}
	began := d.Now()
	response := d.ask(frontend, &api.Admin{Action: api.GroupShow, Topic: "unheard-of", Group: idleGroup})
	d.expectOutage("a look at an unknown topic", response, `knows no topic "unheard-of"`, managers.Replicas)
	response = d.ask(frontend, &api.Admin{Action: api.GroupShow, Topic: d.topic, Group: "unheard-of"})
	d.expectOutage("a look at an unknown group", response, `knows no group "unheard-of"`, managers.Replicas)
	if list, ok := d.ask(frontend, &api.Admin{Action: api.TopicList}).(*api.Topics); ok {
		d.expect("whether topic.list is stale", list.Stale, true)
	}
	if list, ok := d.ask(frontend, &api.Admin{Action: api.GroupList, Topic: d.topic}).(*api.Groups); ok {
		d.expect("whether group.list is stale", list.Stale, true)
	}
	if took := d.Now() - began; took > 500*time.Millisecond {
		d.Abort(monitor.Reported, "%s has waited %s for a node manager that has no majority", frontend.Name, took)
	}
}

// expectOutage requires the error "unavailable", with the nodes that an operator must start.
func (d *drill) expectOutage(what string, response api.Response, subject string, replicas []wire.ReplicaID) {
	d.expectOutcome(what, response, api.Unavailable)
	err, failed := response.(*api.Error)
	if !failed || err.Name != api.Unavailable {
		return
	}
	nodes := d.names(replicas)
	down := slices.DeleteFunc(slices.Clone(nodes), func(name string) bool { return monitor.Up(d.Host(name)) })
	needs := fmt.Sprintf("needs %d of the nodes %s; down: %s;", len(nodes)/2+1, strings.Join(nodes, ", "), strings.Join(down, ", "))
	for _, part := range []string{subject, needs, "cluster recover"} {
		if !strings.Contains(err.Description, part) {
			d.Abort(monitor.Reported, "the error for %s lacks %q: %s", what, part, err.Description)
		}
	}
}
