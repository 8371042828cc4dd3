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
	placement := w.setUp(p, c)

	w.startWorkload(p, c)
	w.scheduleStrikes(false)
	p.sleep(stormTime + time.Millisecond)
	w.calm = true

	// A majority must get by on its own.
	healed := slices.Clone(w.hosts)
	c.Shuffle(len(healed), func(i, j int) { healed[i], healed[j] = healed[j], healed[i] })
	healed, broken := healed[:catalog.Majority(len(healed))], healed[catalog.Majority(len(healed)):]
	var undos []func()
	for _, h := range broken {
		undos = append(undos, pick(c.dice, h.pause, func() func() { return w.isolate(h) }, func() func() { return h.takeDown(true) })())
	}
	w.reachable, c.conn = healed, nil
	w.recover(p, c, placement)

	all(undos)()
	w.reachable = w.hosts
	w.finish(p, c, placement)
}

// setUp founds the cluster and makes the topics. It returns where their replicas are.
func (w *world) setUp(p *proc, c *client) map[string][]api.PartitionInfo {
	if len(w.hosts) > 1 && c.oneIn(3) { // Two operators at once must found one cluster.
		w.spawn(func(p *proc) { w.newClient("rival").insist(p, &api.Admin{Action: api.ClusterInit}) })
	}
	c.insist(p, &api.Admin{Action: api.ClusterInit})
	placement := map[string][]api.PartitionInfo{}
	for _, t := range w.plan.topics {
		placement[t.name] = c.insist(p, &api.Admin{Action: api.TopicCreate, Topic: t.name, Settings: t.settings()}).(*api.TopicInfo).Partitions
		for _, group := range t.groups {
			c.insist(p, &api.Admin{Action: api.GroupCreate, Topic: t.name, Group: group.name, Settings: group.settings()})
		}
	}
	return placement
}

// recover requires that the reachable hosts agree on the catalogue, and that every
// partition with a majority among them takes a publish and is emptied by its groups.
func (w *world) recover(p *proc, c *client, placement map[string][]api.PartitionInfo) {
	for _, t := range w.plan.topics {
		var able []wire.Partition
		for _, part := range placement[t.name] {
			present := len(slices.DeleteFunc(slices.Clone(part.Replicas), func(name string) bool {
				return !slices.Contains(w.reachable, w.host(name))
			}))
			if present < catalog.Majority(len(part.Replicas)) {
				continue
			}
			if able = append(able, part.ID); t.confirm == api.Majority || present == len(part.Replicas) {
				w.probe(p, c, t.name, part.ID)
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
func (w *world) finish(p *proc, c *client, placement map[string][]api.PartitionInfo) {
	w.calm = true
	if !p.until(func() bool { return w.working == 0 && w.whyUnwell() == "" }) {
		p.abort("live", "with every fault ended, %d clients still wait; %s", w.working, w.whyUnwell())
	}
	w.recover(p, c, placement)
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
