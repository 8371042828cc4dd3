package sqsmodel

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload/sqshttp"
)

// A queue is the model of one queue. Its user sees every change through, so the model is never in doubt.
type queue struct {
	name       string
	fifo       bool
	attributes map[string]string // As they have been set, or as they are by default.
	tags       map[string]string

	// createdAt and changedAt are true times that came before the creation, and before the last change.
	createdAt, changedAt wire.Stamp
	// mayReturn says that a late copy of a request may create the queue again after its deletion.
	mayReturn bool
	// mayVanish says that a late copy of a request may delete the queue, or has left it in a state that the model does not know.
	mayVanish bool
	// foreign says that the operator has made or changed the queue, so its topic need not have a queue's settings.
	foreign bool

	handles []string // Of the last messages that were received.
}

// A pair is two queues of one type, of which one may take the other's dead letters. One client uses it.
type pair struct {
	owner        string
	prefix       string // Of both names.
	source, dead *queue
	retired      bool
	revision     wire.Revision // The catalog has had every change to the pair since this revision.

	sent     map[string]sqshttp.Attributes // The attributes with which each body must arrive.
	messages []params                      // Those that may be sent again as duplicates.
	attempts []string                      // The ReceiveRequestAttemptIds so far.
}

const (
	maxName  = 80
	maxToken = 128
)

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func newQueue(name string, fifo bool) *queue {
	q := &queue{name: name, fifo: fifo, tags: map[string]string{}, attributes: map[string]string{
		"DelaySeconds": "0", "MaximumMessageSize": "1048576", "MessageRetentionPeriod": "345600",
		"ReceiveMessageWaitTimeSeconds": "0", "VisibilityTimeout": "30",
	}}
	if fifo {
		maps.Copy(q.attributes, map[string]string{
			"FifoQueue": "true", "ContentBasedDeduplication": "false", "DeduplicationScope": "queue", "FifoThroughputLimit": "perQueue",
		})
	}
	return q
}

// newPair chooses the names of a pair. One of them may be as long as a name can be.
func (u *user) newPair(fifo bool) {
	prefix := u.unique(plan.SQSTopicPrefix+"q") + "-"
	suffix := ""
	if fifo {
		suffix = ".fifo"
	}
	dead := prefix + "b"
	if u.OneIn(3) {
		dead = padded(dead, maxName-len(suffix))
	}
	u.pair = &pair{
		owner: u.client.Name, prefix: prefix, source: newQueue(prefix+"a"+suffix, fifo), dead: newQueue(dead+suffix, fifo),
		sent: map[string]sqshttp.Attributes{},
	}
}

// usePair finds the client's pair of a type, and creates it if there is none.
func (u *user) usePair(fifo bool) {
	for _, p := range u.pairs {
		if p.owner == u.client.Name && p.source.fifo == fifo && !p.retired {
			u.pair = p
			return
		}
	}
	u.newPair(fifo)
	u.pairs = append(u.pairs, u.pair)
	u.create(u.dead, map[string]string{}, nil)
	if fifo && !u.proc.Plan.OldRelease { // At cluster version 1 a message has only one id.
		u.changeScope(u.dead)
	}
	attributes := map[string]string{}
	for range u.IntN(3) {
		if c := u.pickAttributeCase(u.source); c.want == sqshttp.OK && !isAboutEncryption(c.name) {
			attributes[c.name] = c.value
		}
	}
	if !u.OneIn(3) {
		attributes["RedrivePolicy"] = redrivePolicy(u.dead.name, plan.Pick(u.RNG, "1", "1", "2"))
	}
	u.create(u.source, attributes, plan.Pick(u.RNG, nil, map[string]string{"team": "<kitchen> & bar"}))
	u.checkQueue(u.source)
}

// noteChange is called when a change is known to have been committed.
func (u *user) noteChange() { u.revision = u.proc.Catalog.Revision }

func creation(q *queue, attributes, tags map[string]string) *call {
	if q.fifo {
		attributes["FifoQueue"] = cmp.Or(attributes["FifoQueue"], "true")
	}
	return &call{action: "CreateQueue", params: params{"QueueName": q.name, "Attributes": attributes, "tags": tags}}
}

func (u *user) create(q *queue, attributes, tags map[string]string) {
	q.createdAt = u.proc.TrueTime()
	q.changedAt = q.createdAt
	c := creation(q, attributes, tags)
	twin := u.OneIn(4) // Two clients that create one queue at once must both succeed.
	racers := []*call{c}
	if twin {
		racers = append(racers, creation(q, attributes, tags))
	}
	for _, o := range u.race(racers) {
		o.expect(fields{"QueueUrl": o.url(q.name)})
		q.mayReturn = q.mayReturn || o.retried
	}
	u.noteChange()
	q.set(attributes)
	maps.Copy(q.tags, tags)
}

// race sees some calls through at once, each on a connection of its own.
func (u *user) race(calls []*call) []*outcome {
	outcomes := make([]*outcome, len(calls))
	for i := 1; i < len(calls); i++ {
		u.proc.Spawn(func(p *cluster.Proc) {
			outcomes[i] = u.helper(p).seeThrough(calls[i])
		})
	}
	outcomes[0] = u.seeThrough(calls[0])
	for slices.Contains(outcomes, nil) {
		u.rest()
	}
	for _, o := range outcomes {
		o.user = u // Only a proc that is running can fail the run.
	}
	return outcomes
}

// change sees a sound change through. If a retry finds that its first try has taken effect, it may get the error repeated.
func (u *user) change(c *call, repeated code) {
	c.on.changedAt = u.proc.TrueTime()
	o := u.seeThrough(c)
	if !o.retried || o.reply.Code != repeated {
		o.expect(nil)
	}
	u.noteChange()
}

func (q *queue) number(attribute string) int {
	n, _ := strconv.Atoi(q.attributes[attribute])
	return n
}

// checkQueue reads all attributes and tags of a queue.
func (u *user) checkQueue(q *queue) {
	u.checkAttributes(q, []string{"All"})
	u.checkTags(q)
}

var depthAttributes = []string{"ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible", "ApproximateNumberOfMessagesDelayed"}

func (u *user) readAttributes() {
	q := u.pickQueue()
	all := slices.Concat(sortedKeys(q.attributes), depthAttributes, []string{"QueueArn", "CreatedTimestamp", "Policy", "FifoQueue", kmsKey})
	var names []string
	for range u.IntN(4) {
		names = append(names, plan.Pick(u.RNG, all...))
	}
	u.checkAttributes(q, names)
}

func (u *user) pickQueue() *queue { return plan.Pick(u.RNG, u.source, u.source, u.source, u.dead) }

func (u *user) checkAttributes(q *queue, names []string) {
	o := u.last(&call{action: "GetQueueAttributes", on: q, as: u.anyone(), params: params{"AttributeNames": names}}, fewTries)
	if !o.definite() {
		return
	}
	o.expectCode(sqshttp.OK)
	o.expectNoChange()
	found := o.definitions()
	definition := &found.Queues[0]
	o.checkTopic(q, definition)
	if found.Encrypted && !u.proc.Plan.Encrypted {
		o.failf("the node says that the cluster encrypts, and it has no key")
	}
	all := q.shown(found.Encrypted)
	if all["RedrivePolicy"] == setByOperator {
		all["RedrivePolicy"] = fmt.Sprintf(`{"deadLetterTargetArn":%q,"maxReceiveCount":%d}`, o.arn(u.dead.name), operatorsAttempts)
	}
	all["QueueArn"] = o.arn(q.name)
	all["CreatedTimestamp"] = fmt.Sprint(definition.Created.Time().Unix())
	all["LastModifiedTimestamp"] = fmt.Sprint(definition.Modified.Time().Unix())
	wanted := func(name string) bool { return slices.Contains(names, name) || slices.Contains(names, "All") }
	if slices.ContainsFunc(depthAttributes, wanted) {
		show := askedOnce[*api.Admin](o)
		o.expectAsked("the group that is counted", show.request.Topic+"/"+show.request.Group, q.name+"/"+group)
		info := answer[*api.GroupInfo](o, show.response)
		for i, count := range []uint64{info.Ready, info.Leased, info.Waiting} {
			all[depthAttributes[i]] = fmt.Sprint(count)
		}
	} else if len(o.Calls) > 1 {
		o.failf("it asks the partition's leader, and needs no count")
	}
	want := fields{}
	for _, name := range sortedKeys(all) {
		if wanted(name) {
			want.SetIfAny("Attributes/"+name, all[name])
		}
	}
	const policy = "Attributes/Policy"
	if sameJSON(want[policy], o.reply.Fields[policy]) { // AddPermission may format it as it likes.
		want[policy] = o.reply.Fields[policy]
	}
	o.expect(want)
}

func sameJSON(a, b string) bool {
	var first, second any
	return json.Unmarshal([]byte(a), &first) == nil && json.Unmarshal([]byte(b), &second) == nil && reflect.DeepEqual(first, second)
}

// checkTopic holds a queue's topic and group against the table in docs/sqs.md.
func (o *outcome) checkTopic(q *queue, d *api.Definition) {
	o.expectAsked("the topic", d.Name, q.name)
	if d.Modified < d.Created {
		o.failf("the queue was created at %s, and last changed at %s", d.Created.Time(), d.Modified.Time())
	}
	p := o.user.proc
	lag := o.user.stampLag()
	if !p.Excuses.StaleClocks && (d.Created.Add(lag) < q.createdAt || d.Modified.Add(lag) < q.changedAt) {
		o.failf("the queue was created after %s and changed after %s, and the node says at %s and %s",
			q.createdAt.Time(), q.changedAt.Time(), d.Created.Time(), d.Modified.Time())
	}
	if q.foreign {
		return
	}
	order := api.Unordered
	if q.fifo {
		order = api.ByKey
	}
	o.expectAsked("the partitions, retain, ttl, order, lease and longest backoff",
		[]any{d.Topic.Partitions, time.Duration(d.Topic.Retain), time.Duration(d.Topic.TTL), d.Group.Order, time.Duration(d.Group.Lease),
			strings.Trim(d.Group.Backoff.String(), "0s")},
		[]any{1, time.Duration(0), seconds(q.number("MessageRetentionPeriod")), order, q.groupLease(), ""})
	target, attempts := q.redrive()
	if target == "" || target == q.name {
		target = api.DefaultDLQ(q.name, group)
		attempts = 0
	}
	o.expectAsked("the dlq and max-attempts", []any{d.Group.DLQ, d.Group.MaxAttempts}, []any{target, attempts})
}

// stampLag is how far a stamp may be behind the true time while clocks are right. A leader reads its peers' clocks from heartbeats.
func (u *user) stampLag() time.Duration { return 2*u.proc.Plan.Latency + 10*time.Millisecond }

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }

// leaseFor returns the lease for a visibility timeout. A lease of zero would stand for the group's.
func leaseFor(timeout int) time.Duration { return max(seconds(timeout), wire.ShortestLease) }

// groupLease returns the setting lease of the queue's group, which cannot be less than a millisecond.
func (q *queue) groupLease() time.Duration {
	return max(seconds(q.number("VisibilityTimeout")), time.Millisecond)
}
