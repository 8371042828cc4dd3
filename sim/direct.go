package sim

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
	lin "github.com/detq/detq/linearizability"
)

// liveBound is how long any step of a recovery may take once the faults have ended.
const liveBound = 60 * time.Second

// direct is the course of a seeded run. Its last two acts are the "live" checker.
func (w *world) direct(p *proc) {
	c := w.newClient("director")
	w.scheduleStrikes(true)
	w.setUp(p, c)

	w.startWorkload(p, c)
	w.scheduleStrikes(false)
	p.sleep(stormTime + time.Millisecond)
	w.calm = true

	// A majority must get by on its own, once it is known what a majority is.
	w.awaitShape(p)
	healed := slices.Clone(w.hosts)
	for again := true; again; again = !healed[0].roles.Has(wire.FrontendRole) {
		c.Shuffle(len(healed), func(i, j int) { healed[i], healed[j] = healed[j], healed[i] })
	}
	healed, broken := healed[:catalog.Majority(len(healed))], healed[catalog.Majority(len(healed)):]
	var undos []func()
	for _, h := range broken {
		undos = append(undos, pick(c.dice, h.pause, func() func() { return w.isolate(h) }, func() func() { return h.takeDown(true) })())
	}
	w.reachable, c.conn = healed, nil
	w.recover(p, c)

	all(undos)()
	w.reachable = w.hosts
	w.finish(p, c)
}

// setUp founds the cluster and makes the topics.
func (w *world) setUp(p *proc, c *client) {
	if len(w.hosts) > 1 && c.oneIn(3) { // Two operators at once must found one cluster.
		w.spawn(func(p *proc) { w.newClient("rival").insist(p, &api.Admin{Action: api.ClusterInit}) })
	}
	c.insist(p, &api.Admin{Action: api.ClusterInit})
	for _, t := range w.plan.topics {
		c.insist(p, &api.Admin{Action: api.TopicCreate, Topic: t.name, Settings: t.settings()})
		c.archive(p, t.name)
		for partition := 0; partition < t.partitions && w.plan.has(DiskFull); partition++ {
			w.probe(p, c, t.name, wire.Partition(partition)) // It never expires, so the archive holds all that follows.
		}
		for _, group := range t.groups {
			c.insist(p, &api.Admin{Action: api.GroupCreate, Topic: t.name, Group: group.name, Settings: group.settings()})
		}
	}
}

// archive gives a topic a group that never fetches, if disks may fill. A full disk drops what every
// group has settled, and the checkers read each topic whole at the end. So nothing of it may go.
func (c *client) archive(p *proc, topic string) {
	if p.plan.has(DiskFull) {
		c.insist(p, &api.Admin{Action: api.GroupCreate, Topic: topic, Group: "archive"})
	}
}

func (w *world) awaitShape(p *proc) {
	if !p.until(func() bool { return !w.reshaping && w.whyUnsettled() == "" }) {
		p.abort("shaped", "with every fault ended, %s", w.whyUnsettled())
	}
}

// recover requires that the reachable hosts agree on the catalogue, and that every
// partition with a majority among them takes a publish and is emptied by its groups.
func (w *world) recover(p *proc, c *client) {
	cat, _ := catalog.Decode(w.newest.Encode()) // As it is now: replicas may move off the broken hosts meanwhile.
	for _, t := range w.plan.topics {
		var able []wire.Partition
		for id, layout := range cat.Topic(t.name).Placement {
			present := len(slices.DeleteFunc(cat.Hosts(layout.Replicas), func(name string) bool {
				return !slices.Contains(w.reachable, w.host(name))
			}))
			if present < catalog.Majority(len(layout.Replicas)) {
				continue
			}
			if able = append(able, wire.Partition(id)); t.confirm == api.Majority || present == len(layout.Replicas) {
				w.probe(p, c, t.name, wire.Partition(id))
			}
		}
		for _, group := range t.groups {
			w.awaitDrain(p, c, t.name, group.name, able)
		}
	}
	if !p.until(w.converged) {
		p.abort("live", "the nodes' copies of the catalogue have not converged")
	}
}

func (w *world) probe(p *proc, c *client, topic string, partition wire.Partition) {
	stored := p.until(func() bool {
		body := fmt.Appendf(nil, "probe/%d", len(w.history.Ops))
		return c.publish(p, &api.Publish{Topic: topic, Partition: new(int(partition)), Record: wire.Record{Body: body}}, 1).Outcome == lin.Done
	})
	if !stored {
		p.abort("live", "partition %d of %s has a healthy majority, and takes no publish: %v", partition, topic, c.last)
	}
}

func (w *world) awaitDrain(p *proc, c *client, topic, group string, partitions []wire.Partition) {
	var response api.Response
	drained := p.until(func() bool {
		response, _ = c.send(p, &api.Admin{Action: api.GroupShow, Topic: topic, Group: group})
		info, ok := response.(*api.GroupInfo)
		// A group stops when too many dead letters wait for a topic that is among the broken.
		return ok && (info.Ready+info.Leased+info.Waiting == 0 || len(w.reachable) < len(w.hosts) && info.DeadPending >= uint64(w.plan.limits.Leased)) &&
			!slices.ContainsFunc(partitions, func(id wire.Partition) bool { return slices.Contains(info.Unavailable, id) })
	})
	if !drained {
		p.abort("live", "group %s of %s does not drain: %+v", group, topic, response)
	}
}

func (w *world) converged() bool {
	var revisions []wire.Revision
	for _, h := range w.reachable {
		if h.process == nil {
			return false
		}
		revisions = append(revisions, h.process.node.Status().Revision)
	}
	return slices.Min(revisions) == slices.Max(revisions)
}

// whyUnwell returns what keeps the whole cluster from being healthy, or "".
func (w *world) whyUnwell() string {
	for _, h := range w.hosts {
		if h.process == nil {
			return h.name + " is down"
		}
		if s := h.process.node.Status(); s.NotReady != "" || s.ReplicasBehind > 0 || s.MembersAlive < s.Members {
			return fmt.Sprintf("%s: %+v", h.name, s)
		}
	}
	return ""
}

// finish waits until all is well everywhere, and reads every topic whole for the checkers.
func (w *world) finish(p *proc, c *client) {
	w.calm = true
	if !p.until(func() bool { return w.working == 0 && w.whyUnwell() == "" }) {
		p.abort("live", "with every fault ended, %d clients still wait; %s", w.working, w.whyUnwell())
	}
	w.awaitShape(p)
	w.recover(p, c)
	if w.pipeline != nil {
		w.pipeline.finish(p, c)
	}
	w.finished = true
	for _, t := range w.plan.topics {
		for partition := range t.partitions {
			w.readWhole(p, c, t.name, partition)
		}
		drained := lin.Topic{Name: t.name, Partitions: t.partitions}
		for _, g := range t.groups {
			drained.Groups = append(drained.Groups, lin.Group{
				Name: g.name, Order: lin.Order(g.order), AtMostOnce: g.atMostOnce, MaxAttempts: lin.Attempt(g.maxAttempts),
			})
			w.recordDeadLetters(p, c, t.name, g.name)
		}
		w.history.Drained = append(w.history.Drained, drained)
	}
	w.autopsy()
}

func (w *world) recordDeadLetters(p *proc, c *client, topic, group string) {
	for _, m := range c.deadLetters(p, topic, group) {
		record, partition, offset, _ := api.Revive(m.Record, api.OriginOf(topic, group)) // The checker objects to a wrong place.
		attempts, _ := strconv.Atoi(strings.Join(api.HeaderMap(m.Headers)[api.AttemptsHeader], ","))
		w.history.DeadLetters = append(w.history.DeadLetters, lin.DeadLetter{Topic: topic, Group: group, Message: lin.Message{
			Partition: lin.Partition(partition), Offset: lin.Offset(offset), Attempt: lin.Attempt(attempts), Content: contentOf(record),
		}})
	}
}

func (w *world) readWhole(p *proc, c *client, topic string, partition int) (messages []lin.Message) {
	for more := true; more; {
		var op *lin.Op
		read := p.until(func() bool {
			op = c.read(p, topic, partition, lin.Offset(len(messages)+1), api.MaxMessages)
			return op.Outcome == lin.Done
		})
		if !read {
			p.abort("live", "partition %d of %s cannot be read: %v", partition, topic, c.last)
		}
		messages, more = append(messages, op.Messages...), len(op.Messages) > 0
	}
	return messages
}
