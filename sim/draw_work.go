package sim

import (
	"fmt"
	"strconv"
	"time"

	"github.com/detq/detq/internal/api"
)

// leastOperations is how many a seed makes whatever happens. Acks come on top, as far as fetches get messages.
const leastOperations = 1000

func (t *draft) drawWork() {
	left := leastOperations - t.drawPipeline() - t.drawSteward() - t.drawCatalogue()
	for i, topic := range t.topics {
		d, share := t.seed.dice("work %s", topic.name), (left+len(t.topics)-1)/len(t.topics)
		reads, fetches := share/12, share/pick(d, 4, 5, 8)
		publishes := share - reads - fetches
		t.drawPublishes(d, topic, fmt.Sprint("named-", i), true, publishes/2)
		t.drawPublishes(d, topic, fmt.Sprint("plain-", i), false, publishes-publishes/2)
		t.drawReads(d, topic, fmt.Sprint("reader-", i), reads)
		consumers := consumersPerGroup * len(topic.groups)
		for c := range consumers {
			t.drawConsumer(d, topic.name, topic.groups[c%len(topic.groups)].name, fmt.Sprintf("consumer-%d-%d", i, c), (fetches+consumers-1)/consumers)
		}
	}
}

// drawPublishes sends bursts, which make batches. With ids it retries, and now and then repeats one on purpose.
func (t *draft) drawPublishes(d dice, topic topicPlan, client string, ids bool, count int) {
	var sent []*line
	longest := pick(d, 3, 8, 8, 16)
	for at := time.Duration(0); len(sent) < count; {
		burst := min(1+d.IntN(longest), count-len(sent))
		at += d.between(0, 2*(stormTime-at)*time.Duration(burst)/time.Duration(count-len(sent)+2*burst))
		for range burst {
			l := t.add(at+time.Duration(d.IntN(8)/7)*d.between(0, 2*t.syncs), "publish", client+"-"+strconv.Itoa(len(sent)+1)).by(client)
			if ids && len(sent) > 0 && d.oneIn(12) {
				first := sent[max(len(sent)-1-d.IntN(pick(d, 3, 300)), 0)]
				l.Words, l.Options = first.Words, first.Options
			} else {
				drawRecord(d, l.text("topic", topic.name), topic, ids)
			}
			sent = append(sent, l)
		}
	}
}

func drawRecord(d dice, l *line, topic topicPlan, id bool) {
	if id {
		l.number("tries", pick(d, 2, 6))
	} else {
		l.text("id", "no")
	}
	if size := pick(d, 0, 0, 0, 0, 0, 100, 100, 100, 100, 1500); size > 0 {
		l.number("size", d.IntN(size))
	}
	if d.oneIn(2) {
		l.text("key", "key-"+strconv.Itoa(d.IntN(8)))
	}
	if d.oneIn(10) {
		l.number("partition", d.IntN(topic.partitions))
	}
	if d.oneIn(12) {
		l.span("delay", d.between(time.Millisecond, pick(d, 300*time.Millisecond, 3*time.Second)))
	}
	if d.oneIn(12) {
		l.span("ttl", l.Duration("delay", 0)+d.between(2*time.Millisecond, pick(d, 100*time.Millisecond, 3*time.Second)))
	}
	if d.oneIn(4) {
		l.text("header", "traced")
	}
}

func (t *draft) drawReads(d dice, topic topicPlan, client string, count int) {
	for range count {
		l := t.add(d.between(0, stormTime), "read").by(client).text("topic", topic.name).number("partition", d.IntN(topic.partitions))
		l.number("back", pick(d, 0, d.IntN(200))).number("max", 1+d.IntN(20))
	}
}

const consumersPerGroup = 3

// drawConsumer is a plain NATS client that uses every verb. With the consumer fault, it may
// also go away while it waits, die, stall past its lease, or say things twice.
func (t *draft) drawConsumer(d dice, topic, group, client string, fetches int) {
	period := stormTime / time.Duration(fetches)
	for i := range fetches {
		at := period*time.Duration(i) + d.between(0, period/2)
		add := func(verb string, words ...string) *line {
			l := t.add(at, verb, words...).by(client)
			if at += d.between(0, period/8); verb != "forget" && verb != "stall" && d.oneIn(2) {
				l.number("tries", 3)
			}
			return l
		}
		fetch := add("fetch").text("topic", topic).text("group", group).number("max", pick(d, 1, 3, 10, 10, 50, 50))
		if fetch.span("wait", pick(d, 0, 300*time.Millisecond, time.Second)); d.oneIn(3) {
			fetch.span("lease", 700*time.Millisecond)
		}
		t.drawSettling(d, add)
		if t.may(Consumer) && d.oneIn(50) {
			t.add(fetch.At+d.between(0, 300*time.Millisecond), "hang-up", client)
		}
	}
}

func (t *draft) drawSettling(d dice, add func(verb string, words ...string) *line) {
	twice := false
	if t.may(Consumer) && d.oneIn(8) {
		switch d.IntN(3) {
		case 0:
			add("forget")
			return
		case 1:
			add("stall", strconv.Itoa(d.IntN(3000))+"ms")
		default:
			twice = true
		}
	}
	for d.oneIn(4) || twice && d.oneIn(2) {
		l := add(pick(d, "nack", "nack", "nack", "release", "release", "extend", "extend", "reject", "ack"))
		if l.number("skip", pick(d, 0, 0, 1, 4)).number("count", pick(d, 1, 2, 50)); twice {
			l.text("keep", "yes")
		}
		if l.Verb == "nack" && d.oneIn(2) {
			l.span("delay", pick(d, 0, time.Second))
		}
	}
	add("ack")
}

// drawPipeline, like the next two, returns how many operations it is sure to make.
func (t *draft) drawPipeline() (operations int) {
	if t.pipeline == nil {
		return 0
	}
	d := t.seed.dice("pipeline")
	for range 8 {
		at, jobs := d.between(0, stormTime), 1+d.IntN(6)
		t.add(at, "jobs", strconv.Itoa(jobs)).by(pipelineProducer)
		if operations += jobs; t.may(Consumer) && d.oneIn(4) { // Most likely with a batch on its way.
			t.add(at+d.between(0, 4*t.latency), "hang-up", pipelineProducer)
		}
	}
	for range 8 {
		l := t.add(d.between(0, stormTime), "admin", string(api.GroupRedrive)).by("redriver")
		if l.text("topic", stages[d.IntN(len(stages)-1)]).text("group", stageGroup).number("count", pick(d, 1, 100)); d.oneIn(3) {
			l.text("key", jobNumber(d.IntN(5)).key())
		}
		operations++
	}
	for i := range workersPerStage * (len(stages) - 1) {
		t.workers = append(t.workers, workerName(i))
	}
	return operations
}

func (t *draft) drawSteward() (operations int) {
	if t.steward == nil {
		return 0
	}
	d := t.seed.dice("steward")
	for range 30 {
		verb := pick(d, "publish", "publish", "publish", "publish", "drain", "drain", "nibble", "nibble", "seek", "pause", "purge", "expire", "replace")
		if l := t.add(d.between(0, stormTime), "tend", verb).by("steward"); verb == "publish" {
			l.number("count", 1+d.IntN(5))
		}
		operations += stewardChecks
	}
	return operations
}

// drawCatalogue lets two operators race over a few names, and a third use one name again and again.
func (t *draft) drawCatalogue() (operations int) {
	if !t.may(Catalogue) {
		return 0
	}
	d := t.seed.dice("catalogue")
	for range pick(d, 4, 12) {
		at, topic := d.between(0, stormTime), pick(d, "shared-a", "shared-b")
		for _, client := range []string{"operator-1", "operator-2"} {
			l := t.add(at+d.between(0, pick(d, t.syncs, time.Second)), pick(d, "create-topic", "delete-topic", "show-topic"), topic).by(client)
			if operations++; l.Verb == "create-topic" {
				l.number("partitions", 1+d.IntN(2))
			}
		}
	}
	for range pick(d, 2, 6) {
		t.add(d.between(0, stormTime), "recycle").by("recycler")
		operations++
	}
	return operations
}

// drawCalls spreads the calls of a service's publishers over the storm.
func (t *draft) drawCalls(s *Service) {
	for _, l := range s.settings {
		t.set(l)
	}
	t.sturdy = t.sturdy && !s.thin()
	for _, p := range s.programs {
		d, at := t.seed.dice("calls %s", p.name), time.Duration(0)
		for n := range p.calls {
			at += d.between(0, 2*(stormTime-at)/time.Duration(p.calls-n+2))
			t.add(at, "call", p.name, strconv.Itoa(n+1)).by(p.name)
			if t.may(Consumer) && d.oneIn(20) {
				t.add(at+d.between(0, 4*(t.latency+t.syncs)), "hang-up", p.name)
			}
		}
		if p.run != nil {
			t.workers = append(t.workers, p.name)
		}
	}
}
