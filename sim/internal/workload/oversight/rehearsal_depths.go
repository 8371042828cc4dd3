package oversight

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/plan"
)

// showDepthsAndConsumers follows what docs/unstuck.md says of the depths in lists, and of a group's consumers.
func (r *rehearsal) showDepthsAndConsumers() {
	const partitions, published, leased = 3, 4, 2 // The second for each partition.
	r.Plan.Limits.WALBytes = 64 << 10
	r.found()
	p := r.newPatron()
	p.open("mail", nil, nil)
	p.open("orders", api.Settings{"partitions": "3", "replicas": "1"}, api.Settings{"order": "none", "lease": "1h", "backoff": "1h"})
	for partition := range partitions {
		p.publish(p.topic, partition, published)
	}
	p.must(p.verb(wire.Ack, p.take(p.fetch(1))...))
	p.must(p.verb(wire.Nack, p.take(p.fetch(1))...))
	p.take(p.fetch(leased))

	const all = partitions * published
	topics, groups := p.listBoth()
	p.expect("the stored and unsettled messages in a list", []uint64{topics.Topics[1].Depth.Messages, topics.Topics[1].Depth.Unsettled},
		[]uint64{all, all - 1})
	p.expect("the depths of all groups", groups, map[string]api.GroupDepth{
		"mail": {}, "orders": {Ready: all - 2 - leased, Leased: leased, Waiting: 1},
	})
	p.topic = "mail"
	p.showConsumers()

	// The node that is down has led one of the partitions, and its only replica.
	topics, groups = p.listBoth()
	depth := topics.Topics[1].Depth
	p.expect("the silent nodes of a list", len(topics.Silent), 1)
	p.expect("the messages and the partitions that a list lacks", []int{all - int(depth.Messages), depth.Uncounted, groups["orders"].Uncounted},
		[]int{published, 1, 1})
}

// listBoth lists the topics, and in pages the groups of all topics. It returns each topic's one group without its age.
func (p *patron) listBoth() (*api.Topics, map[string]api.GroupDepth) {
	groups := map[string]api.GroupDepth{}
	req := api.Admin{Action: api.GroupList, Max: new(1)}
	for range 2 {
		page := p.must(new(req)).(*api.Groups)
		depth := *page.Groups[0].Depth
		depth.OldestAgeSeconds = 0
		groups[page.Groups[0].Topic] = depth
		req.Cursor = page.Cursor
	}
	p.expect("the cursor after the last group", req.Cursor, "")
	return p.must(&api.Admin{Action: api.TopicList}).(*api.Topics), groups
}

// showConsumers has consumers fetch through all nodes, and leaves one of those down.
func (p *patron) showConsumers() {
	const pause = 3 * time.Second
	var want []api.ConsumerInfo
	for _, h := range p.Hosts {
		p.turnTo(h)
		p.must(&api.Fetch{Topic: p.topic, Group: p.group, Consumer: "cron"})
		want = append(want, api.ConsumerInfo{Name: "cron", Node: h.Name, LastSeenSeconds: pause.Seconds()})
	}
	p.Sleep(pause)
	victim := plan.Pick(p.client.RNG, p.Hosts...)
	p.turnTo(plan.Pick(p.client.RNG, p.Except(victim)...))
	poll := p.send(&api.Fetch{Topic: p.topic, Group: p.group, Consumer: "poller", Wait: api.Duration(api.MaxWait)})
	want = append(want, api.ConsumerInfo{Name: "poller", Node: p.frontend.Name, Waiting: true})
	p.Sleep(atOnce)
	p.turnTo(plan.Pick(p.client.RNG, p.Except(victim)...))
	info := p.showGroup()
	for i := range info.Consumers {
		info.Consumers[i].LastSeenSeconds = float64(int(info.Consumers[i].LastSeenSeconds))
	}
	p.expect("a group's consumers, and the silent nodes", []any{info.Consumers, len(info.Silent)}, []any{want, 0})

	p.publish(p.topic, 0, 1)
	p.collect(soon, poll...)
	p.crash(victim)
	info = p.showGroup()
	p.expect("the nodes whose consumers are not known", info.Silent, []string{victim.Name})
	p.expect("the number of consumers without those", len(info.Consumers), len(want)-1)
	p.expect("whether a fetch still waits", slices.ContainsFunc(info.Consumers, func(c api.ConsumerInfo) bool { return c.Waiting }), false)
}
