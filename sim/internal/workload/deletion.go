package workload

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	lin "github.com/detq/detq/linearizability"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

const (
	deletionGroup = "workers"
	// maxDeleted keeps a deletion's topic within the smallest dedup table that a seed chooses.
	maxDeleted = 50
)

// A Deletion is a workload that forwards or rejects each message of a topic of its own, and deletes that topic at once.
// All must arrive once, and no dead letter may enter the next topic of the name unless it is asked for.
type Deletion struct {
	source, sink, dlq   string
	forwarded, rejected []string  // The bodies.
	settled             lin.Event // When the last of them was confirmed. Zero until then.
}

func (w *Workloads) forwardAndDelete(p *cluster.Proc, c *Client, s *plan.Step) {
	if p.Catalog == nil || p.Catalog.ClusterVersion() < wire.Version2 { // At version 1 an outbox goes with its topic.
		p.SkipStep(s, "the cluster is not at version 2")
		return
	}
	name := plan.DeletionTopicPrefix + strconv.Itoa(len(w.Deletions)+1)
	d := &Deletion{source: name, sink: name + "-sink", dlq: name + "-dead"}
	w.Deletions = append(w.Deletions, d)
	do := c.requester(p)
	count, _ := strconv.Atoi(s.Word(0))
	count = min(count, maxDeleted)

	do(&api.Admin{Action: api.TopicCreate, Topic: d.sink})
	if s.Has("full-for") {
		do(&api.Admin{Action: api.TopicCreate, Topic: d.dlq})
		d.limitTargets(p, do, "1")
	}
	d.create(do, c)
	for n := range count {
		body := fmt.Sprint("doomed-", n)
		do(&api.Publish{Topic: d.source, Record: wire.Record{ID: body, Body: []byte(body)}})
	}
	for len(d.forwarded)+len(d.rejected) < count {
		fetch := &api.Fetch{Topic: d.source, Group: deletionGroup, Max: new(5), Wait: api.Duration(time.Second)}
		for _, m := range do(fetch).(*api.Messages).Messages {
			d.settle(do, &m)
		}
	}
	d.settled = lastEvent(p.Cluster)

	id := p.Catalog.Topic(d.source).ID
	c.clients.faults.Announce(s, plan.Catalog, c.Name, "")
	do(&api.Admin{Action: api.TopicDelete, Topic: d.source, RequestID: c.RequestID(2)})
	d.create(do, c) // Dead letters may arrive after the new topic is made.
	if s.Has("full-for") {
		p.Sleep(s.Duration("full-for", 0))
		d.limitTargets(p, do, "none")
	}
	for !p.Catalog.Tombstones.Has(id) {
		p.Sleep(100 * time.Millisecond)
	}
	d.checkArrivals(p, do)
	if len(d.rejected) > 0 { // A full disk would drop the dead letters that have gone back, and a backup is checked for them.
		do(&api.Admin{Action: api.GroupCreate, Topic: d.dlq, Group: plan.ArchiveGroup})
	}
	d.checkRedrives(p, do)
}

// A requester sees a request through, and returns its response: a success, or one of the expected errors.
type requester func(req api.Request, expected ...api.Kind) api.Response

func (c *Client) requester(p *cluster.Proc) requester {
	return func(req api.Request, expected ...api.Kind) api.Response {
		return c.SendUntilDone(p, cluster.Refused, req, expected...)
	}
}

// create makes the topic and its group. It gives its requests ids, so that a late copy of one cannot make the topic again after its deletion.
func (d *Deletion) create(do requester, c *Client) {
	topic := api.Settings{"dedup-window": "1d"}
	group := api.Settings{"order": "none", "max-attempts": "0", "lease": "2s", "dlq": api.SettingValue(d.dlq)}
	do(&api.Admin{Action: api.TopicCreate, Topic: d.source, Settings: topic, RequestID: c.RequestID(2)})
	do(&api.Admin{Action: api.GroupCreate, Topic: d.source, Group: deletionGroup, Settings: group, RequestID: c.RequestID(2)})
}

// limitTargets sets the size of the sink and of the dead-letter topic. While they are full, messages stay in the source's outbox.
func (d *Deletion) limitTargets(p *cluster.Proc, do requester, size api.SettingValue) {
	const roomForAllForwards = 16 << 10
	targets := []string{d.dlq}
	if p.Plan.Limits.OutboxBytes >= roomForAllForwards { // Otherwise the last of them would be refused for ever.
		targets = append(targets, d.sink)
	}
	for _, topic := range targets {
		settings := api.Settings{"max-bytes": size}
		do(&api.Admin{Action: api.TopicUpdate, Topic: topic, Settings: settings, RequestID: "to-" + string(size)})
	}
}

// settle rejects every third message, and forwards the others.
func (d *Deletion) settle(do requester, m *api.Message) {
	body := string(m.Body)
	var verdict string
	list := &d.forwarded
	if m.Offset%3 == 0 {
		list = &d.rejected
		reject := &api.Settle{Topic: d.source, Group: deletionGroup, Verb: wire.Reject, Receipts: []api.Receipt{m.Receipt}}
		verdict = do(reject).(*api.Settled).Results[0]
	} else {
		outgoing := []api.Outgoing{{Topic: d.sink, BodyBase64: m.Body}}
		forward := &api.Forward{Topic: d.source, Group: deletionGroup, Receipt: m.Receipt, Publish: outgoing}
		verdict = do(forward).(*api.Forwarded).Result
	}
	if verdict != wire.LeaseLost.String() && !slices.Contains(*list, body) {
		*list = append(*list, body)
	}
}

// sortedBodies returns the bodies of a topic's messages, or none if it does not exist.
func sortedBodies(do requester, topic string) (bodies []string) {
	for {
		read := &api.Read{Topic: topic, From: api.Position{Offset: wire.Offset(len(bodies) + 1)}, Max: new(api.MaxMessages)}
		got, _ := do(read, api.TopicNotFound).(*api.Messages)
		if got == nil || len(got.Messages) == 0 {
			slices.Sort(bodies)
			return bodies
		}
		for _, m := range got.Messages {
			bodies = append(bodies, string(m.Body))
		}
	}
}

func sameBodies(sorted, wanted []string) bool {
	return slices.Equal(sorted, slices.Sorted(slices.Values(wanted)))
}

func (d *Deletion) checkArrivals(p *cluster.Proc, do requester) {
	if got := sortedBodies(do, d.sink); !sameBodies(got, d.forwarded) {
		p.Abort(cluster.ExactlyOnce, "%q were forwarded before %s was deleted, and %q have arrived", d.forwarded, d.source, got)
	}
	if got := sortedBodies(do, d.dlq); !sameBodies(got, d.rejected) {
		p.Abort(cluster.ExactlyOnce, "%q were rejected before %s was deleted, and its dead letters are %q", d.rejected, d.source, got)
	}
}

func (d *Deletion) checkRedrives(p *cluster.Proc, do requester) {
	redrive := func(includeEarlier bool) (count, earlier uint64) {
		req := api.Admin{Action: api.GroupRedrive, Topic: d.source, Group: deletionGroup, IncludeEarlier: includeEarlier}
		for more := true; more; more = req.Cursor != "" {
			got := do(new(req)).(*api.Redriven)
			count += got.Count
			earlier += got.Earlier
			req.Cursor = got.Cursor
		}
		return count, earlier
	}
	if count, earlier := redrive(false); count > 0 || earlier != uint64(len(d.rejected)) {
		p.Abort(cluster.ExactlyOnce, "a redrive must leave the %d dead letters of the deleted %s, and says that it has sent %d and left %d",
			len(d.rejected), d.source, count, earlier)
	}
	redrive(true)
	for len(sortedBodies(do, d.source)) < len(d.rejected) { // If they never come, the step does not end.
		p.Sleep(100 * time.Millisecond)
	}
}

// CheckRestored requires that what was promised before a backup began arrives in the restored cluster too.
// The proc and the client are that cluster's.
func (d *Deletion) CheckRestored(p *cluster.Proc, c *Client, b Backup) {
	if d.settled == 0 || d.settled >= b.Began {
		return
	}
	do := c.requester(p)
	for _, topic := range []string{d.sink, d.dlq} { // The backup may have caught them full.
		do(&api.Admin{Action: api.TopicUpdate, Topic: topic, Settings: api.Settings{"max-bytes": "none"}}, api.TopicNotFound)
	}
	p.Until(func() bool {
		return len(sortedBodies(do, d.sink)) >= len(d.forwarded) && len(sortedBodies(do, d.dlq)) >= len(d.rejected)
	})
	d.checkArrivals(p, do)
}
