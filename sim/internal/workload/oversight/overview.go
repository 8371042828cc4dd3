package oversight

import (
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/plan"
)

// inspectTopic looks at a topic and one of its groups, and at the overview, whose figures come by another way.
func (o *operator) inspectTopic(name string) {
	began := o.Now()
	entries := o.monitor.Entries()
	topic := o.Catalog.Topic(name)
	frontend := o.anyHost(wire.FrontendRole)
	if topic == nil || frontend == nil {
		return
	}
	shown, _ := o.ask(frontend, &api.Admin{Action: api.TopicShow, Topic: name}).(*api.TopicInfo)
	if sure := o.certaintySince(began); shown != nil && sure.members {
		o.checkTopic(shown, sure, o.monitor.Entries() == entries)
	}

	showGroup := func() *api.GroupInfo { return nil }
	if len(topic.Groups) > 0 {
		req := &api.Admin{Action: api.GroupShow, Topic: name, Group: plan.Pick(o.client.RNG, topic.Groups...).Name}
		showGroup = func() *api.GroupInfo {
			info, _ := o.ask(frontend, req).(*api.GroupInfo)
			return info
		}
	}
	before := showGroup()
	view := o.inspectOverview()
	after := showGroup()
	if !o.certaintySince(began).calm || o.monitor.Entries() != entries || view == nil || shown == nil {
		return
	}
	figures := figuresOf(view, name)
	o.compareTopicFigures(figures, shown)
	// Without any entry, time alone can make a waiting message ready. So the group is looked at before and after.
	if before != nil && after != nil && depthOf(before) == depthOf(after) && len(before.Unavailable)+len(after.Unavailable) == 0 {
		got := groupFiguresOf(figures, before.Name)
		o.expect("the depth of group "+got.Name+" in the overview", depth{got.Ready, got.Leased, got.Waiting, got.DeadPending}, depthOf(before))
	}
}

type depth struct{ Ready, Leased, Waiting, DeadPending uint64 }

func depthOf(info *api.GroupInfo) depth {
	return depth{info.Ready, info.Leased, info.Waiting, info.DeadPending}
}

func figuresOf(view *api.Overview, topic string) api.TopicStats {
	if i := slices.IndexFunc(view.Topics, func(t api.TopicStats) bool { return t.Name == topic }); i >= 0 {
		return view.Topics[i]
	}
	return api.TopicStats{}
}

func groupFiguresOf(figures api.TopicStats, group string) api.GroupStats {
	if i := slices.IndexFunc(figures.Groups, func(g api.GroupStats) bool { return g.Name == group }); i >= 0 {
		return figures.Groups[i]
	}
	return api.GroupStats{}
}

func (o *operator) compareTopicFigures(figures api.TopicStats, shown *api.TopicInfo) {
	type size struct{ Messages, Bytes, Outbox uint64 }
	var want size
	for _, partition := range shown.Partitions {
		if partition.Leader == "" {
			return
		}
		want.Messages += uint64(partition.Next-partition.First) - partition.Missing
		want.Bytes += partition.Bytes
		want.Outbox += partition.Outbox
	}
	o.expect("the size of topic "+shown.Name+" in the overview", size{figures.Messages, figures.Bytes, figures.Outbox}, want)
}

// checkTopic checks the description of a topic. If no entry has been applied meanwhile, its figures must be those of the leaders.
func (o *operator) checkTopic(shown *api.TopicInfo, sure certainty, unchanged bool) {
	topic := o.Catalog.Topic(shown.Name)
	if managers := o.Catalog.Managers; sure.rested && managers.Move == nil {
		o.expect("whether topic.show is stale", shown.Stale, !o.hasLeader(managers))
	}
	o.expect("the number of partitions of "+topic.Name, len(shown.Partitions), len(topic.Placement))
	for i, assignment := range topic.Placement {
		shard := wire.ShardOf(topic.ID, wire.Partition(i))
		got := shown.Partitions[i]
		want := got
		want.ID = wire.Partition(i)
		want.Replicas = slices.Sorted(slices.Values(o.names(assignment.Replicas)))
		want.MovingTo = nil
		if assignment.Move != nil {
			want.MovingTo = slices.Sorted(slices.Values(o.names(assignment.Move.To)))
		}
		if answered := got.Leader != "" || sure.rested; sure.leaders && o.hasLeader(assignment) && answered {
			leader := o.Leaders[shard]
			want.Leader = leader.Name
			if stats := leader.Process.Node.Stats(shard, 0); unchanged {
				want.First = stats.First
				want.Next = stats.Next
				want.Bytes = stats.Bytes
				want.Outbox = stats.Outbox
				want.Abandoned = stats.Abandoned
			}
			if sure.rested {
				want.InSync = o.upNames(assignment.Replicas)
			}
		}
		o.expect(o.ShardName(shard), got, want)
	}
}

// inspectOverview asks any member for the overview, checks all of it that does not depend on messages, and returns it or nil.
func (o *operator) inspectOverview() *api.Overview {
	began := o.Now()
	h := o.anyHost(anyRole)
	response := o.ask(h, &api.GetOverview{})
	sure := o.certaintySince(began)
	if h != nil && sure.members {
		o.expectOutcome("the overview", response, done)
	}
	view, ok := response.(*api.Overview)
	if !ok {
		return nil
	}
	o.expect("its own name", view.Node, h.Name)
	o.checkStatus(view.Cluster, sure)
	if !sure.members {
		return view
	}
	var silent, topics, listed []string
	for _, member := range o.presentMembers() {
		if !o.monitor.MemberUp(member.ID) {
			silent = append(silent, member.Name)
		}
	}
	o.expect("the silent nodes", view.Silent, silent)
	for _, topic := range o.Catalog.Topics() {
		if !topic.Deleted {
			topics = append(topics, topic.Name)
		}
	}
	for _, figures := range view.Topics {
		listed = append(listed, figures.Name)
	}
	slices.Sort(topics)
	o.expect("the topics of the overview", listed, topics)
	if len(view.Cluster.Closing) == 0 {
		o.expect("the outbox of deleted topics", view.DeletedOutbox, uint64(0))
	}
	for _, figures := range view.Topics {
		o.checkFigures(figures, o.Catalog.Topic(figures.Name), sure)
	}
	return view
}

func (o *operator) checkFigures(got api.TopicStats, topic *catalog.Topic, sure certainty) {
	want := got
	want.Partitions = len(topic.Placement)
	want.Groups = []api.GroupStats{}
	for _, group := range topic.Groups {
		figures := groupFiguresOf(got, group.Name)
		figures.Name = group.Name
		figures.Paused = group.Paused
		figures.DLQ = group.Settings.DLQ
		want.Groups = append(want.Groups, figures)
	}
	if sure.leaders && !slices.ContainsFunc(topic.Placement, func(a catalog.Assignment) bool { return !o.hasLeader(a) }) {
		want.Leaderless = 0
		want.Leaders = map[string]uint64{}
		var degraded uint64
		for i, assignment := range topic.Placement {
			want.Leaders[o.Leaders[wire.ShardOf(topic.ID, wire.Partition(i))].Name]++
			if len(o.upNames(assignment.Replicas)) < len(assignment.Replicas) {
				degraded++
			}
		}
		want.UnderReplicated = max(got.UnderReplicated, degraded) // A replica that is up may be behind.
		if sure.rested {
			want.UnderReplicated = degraded
		}
		if sure.idle && degraded == 0 {
			want.ReplicaLag = 0
		}
	}
	leaderless := 0
	for _, assignment := range topic.Placement {
		if len(o.upNames(assignment.All())) == 0 {
			leaderless++
		}
	}
	want.Leaderless = max(want.Leaderless, leaderless)
	o.expect("topic "+topic.Name+" in the overview", got, want)
}
