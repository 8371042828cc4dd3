package session

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// TestScripts plays the stories in testdata. A story acts as both the user and the node of one session, whose
// timeout is 10 seconds. Each command's result is what the session then tells its user, and what it sends.
// To write the results anew, give -rewrite, and read the diff.
//
//	publish BODY... [key=K] [partition=P]   publishes to the topic "orders"
//	consume [workers=N] [limit=N] [idle=D] [grace=D] [batch=MAX min=N wait=D]
//	outcome offset=N verb=VERB [delay=D]    gives one job of a running batch its own outcome
//	finish offset=N verb=VERB [delay=D]     ends a running job, or the batch that it begins
//	read wait=D                             reads without a group
//	stop, close, reconnect
//	wait for=D                              lets time pass
//
// These reply to a try, which try=N names:
//
//	topic id=N partitions=N                 answers a lookup
//	stored first=N                          confirms a batch
//	deliver KEY:OFFSET[@PARTITION]... [lease=D] [max-lease=D] [order=O]
//	settled RESULT...
//	fail error=NAME
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) { //nolint:thelper // It is a subtest.
		cfg := Config{Rand: rand.New(rand.NewPCG(1, 1)), Timeout: 10 * time.Second, BatchBytes: 1 << 20}
		s := &story{session: New(cfg, storyStart), jobs: map[wire.Offset]*Job{}, requestIDs: map[string]int{}}
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string { //nolint:thelper // Likewise.
			s.lines = nil
			s.run(command{t, d})
			s.flush()
			return strings.Join(s.lines, "\n")
		})
	})
}

const storyStart monotonic.Instant = 1

type story struct {
	session    *Session
	consumer   *Consumer
	jobs       map[wire.Offset]*Job // Those that run.
	requestIDs map[string]int       // Numbers the random ids, in the order in which they are first sent.
	wakeAt     monotonic.Instant
	timed      bool // Time is passing, so each line says when it happens.
	lines      []string
}

type command struct {
	t *testing.T
	*datadriven.TestData
}

// arg returns the value of NAME=VALUE, or a default.
func arg[T int | string | time.Duration](c command, name string, otherwise T) T {
	c.MaybeScanArgs(c.t, name, &otherwise)
	return otherwise
}

// words returns the arguments that have no value.
func (c command) words() []string {
	var words []string
	for _, a := range c.CmdArgs {
		if len(a.Vals) == 0 {
			words = append(words, a.Key)
		}
	}
	return words
}

func (s *story) printf(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	if s.timed {
		line = fmt.Sprintf("at %s: %s", s.session.now.Sub(storyStart).Round(time.Millisecond), line)
	}
	s.lines = append(s.lines, line)
}

func (s *story) run(c command) {
	switch c.Cmd {
	case "publish":
		s.publish(c)
	case "consume":
		s.consume(c)
	case "finish":
		s.finish(c)
	case "outcome":
		s.job(c).Outcome = new(outcome(c))
	case "read":
		request := &api.Read{Topic: "orders", Wait: api.Duration(arg(c, "wait", time.Duration(0)))}
		s.session.Do(request, s.session.cfg.Timeout, func(r api.Response) { s.printf("the read ends with a %T", r) })
	case "stop":
		s.consumer.Stop()
	case "reconnect":
		s.session.Reconnected()
	case "close":
		s.session.Close()
		for _, send := range s.session.CloseProducers() {
			s.printSend(send)
		}
	case "wait":
		s.wait(arg(c, "for", time.Second))
	default:
		s.session.Reply(Try(arg(c, "try", 0)), response(c))
	}
}

func (s *story) publish(c command) {
	for _, body := range c.words() {
		request := &api.Publish{Topic: "orders", Record: wire.Record{Key: arg(c, "key", ""), Body: []byte(body)}}
		if c.HasArg("partition") {
			request.Partition = new(arg(c, "partition", 0))
		}
		message, err := Prepare(request)
		if err != nil {
			c.Fatalf(c.t, "%v", err)
		}
		s.session.Publish(message, func(stored api.Published, err *api.Error) {
			if err != nil {
				s.printf("%s fails: %s", body, string(err.Name))
			} else {
				s.printf("%s is confirmed: partition=%d offset=%d", body, stored.Partition, stored.Offset)
			}
		})
	}
}

func (s *story) consume(c command) {
	var batch *BatchConfig
	if size := arg(c, "batch", 0); size > 0 {
		batch = &BatchConfig{Max: size, Min: arg(c, "min", size), Wait: arg(c, "wait", DefaultBatchWait)}
	}
	s.consumer = s.session.Consume(ConsumerConfig{
		Batch:   batch,
		Topic:   "orders",
		Group:   "billing",
		Workers: arg(c, "workers", 1),
		Limit:   arg(c, "limit", 0),
		Idle:    arg(c, "idle", time.Duration(0)),
		Grace:   arg(c, "grace", time.Duration(0)),
		Start: func(job *Job) {
			var offsets []wire.Offset
			for _, member := range job.Members() {
				s.jobs[member.Offset] = member
				offsets = append(offsets, member.Offset)
			}
			job.Lost = func() { s.printf("job %d is interrupted", job.Offset) }
			if job.Batch != nil {
				s.printf("batch %v starts", offsets)
			} else {
				s.printf("job %d starts", job.Offset)
			}
		},
		OnAbandon: func(job *Job) { s.printf("job %d is abandoned", job.Offset) },
		OnError:   func(err *api.Error) { s.printf("the consumer carries on after %s", string(err.Name)) },
		Done: func(err *api.Error) {
			if err != nil {
				s.printf("the consumer ends with %s", string(err.Name))
			} else {
				s.printf("the consumer ends")
			}
		},
	})
}

func (s *story) finish(c command) {
	job := s.job(c)
	delete(s.jobs, job.Offset)
	job.Finish(outcome(c))
}

// job returns the running job that a command names.
func (s *story) job(c command) *Job {
	offset := wire.Offset(arg(c, "offset", 0))
	if s.jobs[offset] == nil {
		c.Fatalf(c.t, "job %d is not running", offset)
	}
	return s.jobs[offset]
}

func outcome(c command) Outcome {
	verb := slices.Index(wire.Verbs[:], arg(c, "verb", "ack"))
	if verb < 0 {
		c.Fatalf(c.t, "there is no such verb")
	}
	o := Outcome{Verb: wire.Verb(verb)}
	if c.HasArg("delay") {
		o.Delay = new(api.Duration(arg(c, "delay", time.Duration(0))))
	}
	return o
}

// wait wakes the session at each time that it asks for, as a driver does.
func (s *story) wait(d time.Duration) {
	until := s.session.now.Add(d)
	s.timed = true
	for s.wakeAt <= until {
		s.session.Advance(s.wakeAt)
		s.flush()
	}
	s.session.Advance(until)
	s.timed = false
}

func response(c command) api.Response {
	switch c.Cmd {
	case "topic":
		return &api.Batched{TopicID: wire.TopicID(arg(c, "id", 1)), Partitions: arg(c, "partitions", 1)}
	case "stored":
		return &api.Batched{First: wire.Offset(arg(c, "first", 1))}
	case "settled":
		return &api.Settled{Results: c.words()}
	case "fail":
		return api.Kind(arg(c, "error", "")).Errorf("the story says so")
	case "deliver":
		got := &api.Messages{Lease: api.Duration(arg(c, "lease", 30*time.Second)), Order: api.Order(arg(c, "order", "key"))}
		got.MaxLease = api.Duration(arg(c, "max-lease", time.Duration(0)))
		for _, word := range c.words() {
			key, place, _ := strings.Cut(word, ":")
			number, partitionText, _ := strings.Cut(place, "@")
			offset, offsetErr := strconv.Atoi(number)
			partition, partitionErr := strconv.Atoi(cmp.Or(partitionText, "0"))
			if offsetErr != nil || partitionErr != nil {
				c.Fatalf(c.t, "%q is not KEY:OFFSET", word)
			}
			message := api.Message{Receipt: api.Receipt(number), Offset: wire.Offset(offset), Record: wire.Record{Key: key}}
			message.Partition = wire.Partition(partition)
			got.Messages = append(got.Messages, message)
		}
		return got
	default:
		c.Fatalf(c.t, "there is no command %s", c.Cmd)
		return nil
	}
}

func (s *story) flush() {
	var sends []Send
	sends, s.wakeAt = s.session.Flush()
	for _, send := range sends {
		s.printSend(send)
	}
}

func (s *story) printSend(send Send) { s.printf("try %d: %s", send.Try, s.describe(send.Request)) }

func (s *story) describe(request api.Request) string {
	switch r := request.(type) {
	case *api.Batch:
		return describeBatch(r)
	case *api.Fetch:
		if r.Cancel {
			return fmt.Sprintf("cancel request=%d", s.numberOf(r.RequestID))
		}
		if r.Min > 0 {
			return fmt.Sprintf("fetch max=%d min=%d wait=%s request=%d", *r.Max, r.Min, r.Wait, s.numberOf(r.RequestID))
		}
		return fmt.Sprintf("fetch max=%d wait=%s request=%d", *r.Max, r.Wait, s.numberOf(r.RequestID))
	case *api.Settle:
		if r.Delay != nil {
			return fmt.Sprintf("%s %v delay=%s request=%d", r.Verb, r.Receipts, r.Delay, s.numberOf(r.RequestID))
		}
		return fmt.Sprintf("%s %v request=%d", r.Verb, r.Receipts, s.numberOf(r.RequestID))
	default:
		return fmt.Sprintf("%T", r)
	}
}

func describeBatch(b *api.Batch) string {
	if b.Close {
		return fmt.Sprintf("close the producer topic=%d partition=%d", b.TopicID, b.Partition)
	}
	if b.Count == 0 {
		return "look up " + b.Topic
	}
	var bodies []string
	for _, raw := range (wire.Batch{Count: b.Count, Records: b.Records}).All() {
		var record wire.Record
		if err := wire.Decode(raw, &record); err != nil {
			return err.Error()
		}
		bodies = append(bodies, string(record.Body))
	}
	return fmt.Sprintf("batch %v topic=%d partition=%d sequence=%d floor=%d", bodies, b.TopicID, b.Partition, b.Sequence, b.Floor)
}

func (s *story) numberOf(requestID string) int {
	if s.requestIDs[requestID] == 0 {
		s.requestIDs[requestID] = len(s.requestIDs) + 1
	}
	return s.requestIDs[requestID]
}
