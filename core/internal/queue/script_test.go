package queue

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// TestScripts plays the stories in testdata, each with at most one group. After every command the queue is
// replaced by a restored snapshot of itself. The queue has the latest version, unless the story's name begins
// with "version1": then it has version 1 until the command "upgrade".
// To write the results anew, run the test with -rewrite, and read the diff.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) { //nolint:thelper // It is a subtest.
		h := newHarness(machine.DefaultLimits())
		if !strings.HasPrefix(filepath.Base(path), "version1") {
			h.upgrade()
		}
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string { //nolint:thelper // Likewise.
			c := command{t, d, h}
			if d.HasArg("at") {
				h.clock = epoch.Add(c.duration("at", 0))
			}
			out := c.run()
			if err := h.checkInvariants(); err != nil {
				t.Fatal(err)
			}
			restored, err := Restore(h.nodeLimits, stateOf(h.Queue))
			h.Queue = restored
			if err != nil {
				t.Fatal(err)
			}
			return out
		})
	})
}

// A command is one command of a script. [command.run] lists them, and the argument "at" sets the clock for any.
type command struct {
	t *testing.T
	*datadriven.TestData
	*harness
}

func (c command) words(name string) []string {
	arg, _ := c.Arg(name)
	return arg.Vals
}

func (c command) text(name string) string { return strings.Join(c.words(name), ",") }

func (c command) number(name string, otherwise int) int {
	c.MaybeScanArgs(c.t, name, &otherwise)
	return otherwise
}

func (c command) duration(name string, otherwise time.Duration) time.Duration {
	c.MaybeScanArgs(c.t, name, &otherwise)
	return otherwise
}

var causes = map[wire.Cause]string{
	wire.DedupFull:       "dedup full",
	wire.TopicFull:       "topic full",
	wire.DelaysFull:      "delays full",
	wire.OutboxFull:      "outbox full",
	wire.DelayPastTTL:    "delay past ttl",
	wire.DecisionsFull:   "decisions full",
	wire.LeasesFull:      "leases full",
	wire.UnsettledFull:   "unsettled full",
	wire.DeadLettersFull: "dead letters full",
	wire.MemoryFull:      "memory full",
	wire.ProducersFull:   "producers full",
}

// run carries out the command, and returns its output.
func (c command) run() string {
	receipt := wire.LeaseRef{Offset: wire.Offset(c.number("offset", 0)), Lease: wire.LeaseID(c.number("lease", 0))}
	if verb := slices.Index(wire.Verbs[:], c.Cmd); verb > 0 { // ack, nack, extend, release or reject.
		return describe(c.ask(&wire.Settle{
			Request: c.newRequest(), Group: 1, Verb: wire.Verb(verb), Leases: []wire.LeaseRef{receipt},
			For: c.duration("for", wire.GroupDefault), Reason: c.text("reason"), Strict: c.HasArg("strict"), Visibility: c.HasArg("sqs"),
		}))
	}
	switch c.Cmd {
	case "set":
		return c.set()
	case "publish":
		return c.publishKeys()
	case "batch":
		return c.sendBatches()
	case "close-producer":
		c.step(&wire.CloseProducer{Producer: wire.ProducerID(c.number("producer", 0))})
		return ""
	case "fetch":
		return c.fetchOnce()
	case "gather":
		return c.gatherOnce()
	case "take":
		return describeLeased(c.ask(&EndGathering{Request: scriptGatherer, Group: 1}).(*wire.Leased))
	case "first-delivered":
		return time.Duration(c.FirstDelivered(1, receipt.Offset) - epoch).String()
	case "forward":
		entries := []wire.OutboxEntry{{To: 7, Record: wire.RawRecord("r")}}
		return describe(c.ask(&wire.Forward{Request: c.newRequest(), Group: 1, Lease: receipt, Entries: entries}))
	case "redrive":
		return describe(c.ask(&Requeue{Once: wire.Once{Request: c.newRequest()}, Group: 1, Returns: []Return{{receipt.Offset, wire.OutboxEntry{To: 7}}}}))
	case "receive-shipment":
		return c.receiveSerials()
	case "clear-outbox":
		return c.clearAll()
	case "seek":
		return describe(c.ask(&wire.Seek{Once: wire.Once{Request: c.newRequest()}, Group: 1, To: receipt.Offset}))
	case "purge":
		return describe(c.ask(&wire.Purge{Once: wire.Once{Request: wire.RequestNamed([]byte(c.text("request")))}}))
	case "restore": // The backup is taken now, and the outage lasts until the next command.
		c.step()
		c.Suspend()
		return ""
	case "upgrade":
		c.upgrade()
		return ""
	case "shortage":
		c.step(&SetShortage{map[string]Shortage{"refuses-growth": RefusesGrowth, "only-drains": OnlyDrains}[c.text("to")]})
		return ""
	case "age":
		return c.showAge()
	case "show":
		return c.show()
	default:
		c.t.Fatalf("there is no command %s", c.Cmd)
		return ""
	}
}

func describe(result wire.Result) string {
	switch result := result.(type) {
	case *wire.Settled:
		return result.Verdicts[0].String()
	case *wire.Failed:
		return "refused: " + causes[result.Cause]
	case *wire.RedriveProgress:
		return fmt.Sprintf("count=%d next=%d", result.Count, result.Next)
	default:
		return "confirmed"
	}
}

// set changes limits and the topic's settings. With the argument "order" it also creates or changes the group.
func (c command) set() string {
	limits := &c.nodeLimits
	for name, limit := range map[string]*int{
		"ids": &limits.DedupIDs, "decisions": &limits.Decisions, "delayed": &limits.Delayed, "outbox": &limits.OutboxBytes,
		"leased": &limits.Leased, "unsettled": &limits.Unsettled, "producers": &limits.Producers,
	} {
		*limit = c.number(name, *limit)
	}
	c.limits = Version1LimitsOf(c.nodeLimits)
	settings := &c.config.Settings
	settings.Retain = c.duration("retain", settings.Retain)
	settings.TTL = c.duration("ttl", settings.TTL)
	settings.MaxBytes = uint64(c.number("max-bytes", int(settings.MaxBytes)))
	if c.HasArg("order") {
		c.config.Groups = []GroupConfig{{
			ID:          1,
			Order:       map[string]Order{"key": ByKey, "partition": ByPartition}[c.text("order")],
			AtMostOnce:  c.HasArg("at-most-once"),
			DLQ:         "dlq",
			Lease:       30 * time.Second,
			Backoff:     []time.Duration{time.Second, 5 * time.Second},
			MaxAttempts: wire.Attempt(c.number("max-attempts", 0)),
		}}
	}
	settings.MaxMessages = uint64(c.number("max-messages", int(settings.MaxMessages)))
	settings.DropsOldest = settings.DropsOldest || c.HasArg("drop-oldest")
	settings.KeepsSettled = settings.KeepsSettled || c.HasArg("forever")
	for i := range c.config.Groups {
		g := &c.config.Groups[i]
		g.Interval = c.duration("interval", g.Interval)
		g.MaxLeased = c.number("max-leased", g.MaxLeased)
		g.MaxLease = c.duration("max-lease", g.MaxLease)
		if c.HasArg("filter") {
			g.Filter = c.words("filter")
		}
	}
	c.reconfigure()
	return ""
}

// publishKeys sends one batch, with a message of 100 bytes for each key. "-" is no key.
func (c command) publishKeys() string {
	var records []wire.Record
	for _, key := range c.words("keys") {
		record := wire.Record{Key: strings.Trim(key, "-"), ID: c.text("id"), Delay: c.duration("delay", 0), TTL: c.duration("ttl", 0)}
		record.Subject = c.text("subject")
		record.Priority = wire.Priority(c.number("priority", 0))
		record.Body = make([]byte, 99-len(wire.Encode(nil, &record)))
		records = append(records, record)
	}
	var results []string
	for result, stored := range c.publishAll(records...).RecordResults(len(records)) {
		text := fmt.Sprint("offset=", result.Offset)
		if !stored {
			text = cmp.Or(causes[result.Cause], "duplicate of "+text)
		}
		results = append(results, text)
	}
	return strings.Join(results, ", ")
}

// sendBatches has each of a range of producers send a batch of one message. It tells what became of the first and the last.
func (c command) sendBatches() string {
	var results []string
	first := c.number("producer", 0)
	for id := first; id <= c.number("through", first); id++ {
		answer := c.ask(batchOf(wire.ProducerID(id), wire.Sequence(c.number("sequence", 1))))
		switch result := answer.(type) {
		case *wire.Published:
			results = append(results, fmt.Sprint("offset=", result.First))
		case *wire.Retry:
			results = append(results, "not stored")
		default:
			results = append(results, describe(result))
		}
	}
	if len(results) == 1 {
		return results[0]
	}
	return results[0] + " to " + results[len(results)-1]
}

func (c command) fetchOnce() string {
	slot := FetchSlot{
		Request: c.newRequest(), Max: c.number("max", 10), Lease: c.duration("for", 0),
		Consumer: c.text("as"), Visibility: c.HasArg("sqs"),
	}
	leased, full := c.fetch(1, slot.Max, slot)
	if full != 0 {
		return "refused: " + causes[full]
	}
	return describeLeased(leased)
}

// scriptGatherer is the request of a script's one fetch with a min.
var scriptGatherer = wire.RequestID{Origin: 99}

// gatherOnce takes a step of that fetch, which keeps its messages for a minute, and tells how many it has.
func (c command) gatherOnce() string {
	slot := FetchSlot{Request: scriptGatherer, Max: c.number("max", 10), GatherFor: time.Minute}
	c.step()
	if lane, runs := c.Sequels(1, slot.Request, slot.Max); len(runs) > 0 {
		c.step(c.draft(lane, runs, slot))
	}
	if assignment, _ := c.plan(1, slot.Max, slot); assignment != nil {
		c.step(assignment)
	}
	return fmt.Sprint("gathered=", c.Gathered(1, slot.Request).Count)
}

func describeLeased(leased *wire.Leased) string {
	if leased == nil || leased.Count() == 0 {
		return "empty"
	}
	var lines []string
	for _, d := range deliveriesOf(leased) {
		lines = append(lines, fmt.Sprintf("offset=%d lease=%d attempt=%d", d.Offset, leased.Lease.ID, d.Attempt))
	}
	return strings.Join(lines, "\n")
}

func (c command) receiveSerials() string {
	cmd := &wire.Ship{Source: wire.Shard(c.number("source", 1))}
	for _, word := range c.words("serials") {
		serial, _ := strconv.Atoi(word)
		cmd.Serials = append(cmd.Serials, wire.Serial(serial))
		cmd.Records = cmd.Records.Append(wire.Encode(nil, &wire.Record{Body: make([]byte, 92)}))
	}
	result := c.ask(cmd)
	return fmt.Sprintf("%s; next=%d", describe(result), c.Next())
}

func (c command) clearAll() string {
	for len(c.Outbox()) > 0 {
		c.step(&ClearOutbox{Route: c.Outbox()[0].Route, Through: c.outbox.lastSerial})
	}
	return ""
}

func (c command) showAge() string {
	c.step()
	s := c.Stats(1, c.clock)
	g := s.Group
	return fmt.Sprintf("ready=%d waiting=%d age=%s pinned=%s",
		g.Ready, g.Waiting, c.age(g.Oldest, g.OldestAge), c.age(s.PinnedAt, s.PinnedAge))
}

func (c command) show() string {
	c.step()
	s := c.Stats(1, c.clock)
	g := s.Group
	lines := []string{fmt.Sprintf("kept=%d first=%d next=%d ready=%d leased=%d waiting=%d dead=%d expired=%d",
		c.Kept(), s.First, s.Next, g.Ready, g.Leased, g.Waiting, g.DeadLettered, g.Expired)}
	for _, holder := range g.Holders {
		lines = append(lines, fmt.Sprintf("%q has %d leased from offset %d for %s",
			holder.Consumer, holder.Count, holder.Offset, holder.Left))
	}
	for _, b := range g.Blocked {
		lines = append(lines, fmt.Sprintf("offset %d blocks %d for %s: %q", b.Offset, b.Behind, b.Left, b.Reason))
	}
	for _, pending := range c.Outbox() {
		for _, l := range pending.Letters {
			if pending.DLQ == "" {
				lines = append(lines, fmt.Sprintf("outbox %d: a forward", l.Serial))
			} else {
				lines = append(lines, fmt.Sprintf("outbox %d: offset %d after %d attempts: %s", l.Serial, l.Offset, l.Attempt, l.Reason))
			}
		}
	}
	return strings.Join(lines, "\n")
}
