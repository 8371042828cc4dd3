package cluster

import (
	"bytes"
	"cmp"
	"fmt"
	"math/bits"

	"github.com/cespare/xxhash/v2"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/trace"
)

// maxRecorded bounds a recording. Later events still count in the hash.
const maxRecorded = 1_000_000

// A Journal numbers and hashes a run's events.
//
// The hash covers each event's time, its kind, who caused it and a digest of its content. It leaves out
// wording, which a later release may change without the run being another. Describing events
// is costly, and is done only while Recording is set.
type Journal struct {
	Recording bool
	Recorded  []trace.Event

	clock *Scheduler
	procs *procPool
	count trace.Number
	hash  uint64

	marks     [256]int         // Over the whole run.
	hostMarks map[hostMark]int // Since the schedule began.

	annotations
}

type hostMark struct {
	host *Host
	mark mark.Mark
}

// Count returns the number of the last event.
func (j *Journal) Count() trace.Number { return j.count }

// Hash returns the hash of all events so far.
func (j *Journal) Hash() string { return fmt.Sprintf("%016x", j.hash) }

// Reached returns how often nodes have reached a mark.
func (j *Journal) Reached(m mark.Mark) int { return j.marks[m] }

// ReachedOn returns how often the hosts that a function picks have reached a mark since the schedule began.
func (j *Journal) ReachedOn(m mark.Mark, picks func(*Host) bool) (count int) {
	for key, n := range j.hostMarks {
		if key.mark == m && picks(key.host) {
			count += n
		}
	}
	return count
}

// Emit notes an event. If the event is recorded, Emit returns it for the caller to describe, and otherwise nil.
func (j *Journal) Emit(kind trace.Kind, who string, digest uint64) *trace.Event {
	j.count++
	j.hash = Mix(j.hash, uint64(j.clock.now))
	j.hash = Mix(j.hash, xxhash.Sum64String(plan.HashedName(who))+uint64(kind[0])<<8+uint64(kind[1]))
	j.hash = Mix(j.hash, digest)
	if !j.annotating() {
		return nil
	}
	j.Recorded = append(j.Recorded, trace.Event{Number: j.count, At: j.clock.now, Kind: kind, Hash: uint32(j.hash >> 32)})
	e := &j.Recorded[len(j.Recorded)-1]
	j.attach(e)
	if s := j.procs.currentStep(); s != nil && (kind == trace.Call || kind == trace.Note) {
		e.Step = s.Index
	}
	return e
}

// Mix adds a value to a hash. For one value it never maps two hashes to one, so
// runs that have once differed keep different hashes to their ends.
func Mix(hash, value uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15
	return bits.RotateLeft64((hash^value)*odd, 29)*odd + 1
}

// EmitAt notes an event of a node. The name counts in the hash, and the text does not.
func (j *Journal) EmitAt(h *Host, kind trace.Kind, name, text string) {
	if e := j.Emit(kind, h.Name, xxhash.Sum64String(name)); e != nil {
		e.Node = h.Name
		e.Name = name
		e.Text = text
		switch kind {
		case trace.Mark:
			e.Source = productCaller()
		case trace.Note:
			e.Name = cmp.Or(name, j.logged[text].level)
			e.Source = j.logged[text].source
		default: // Other events have no one place in the source.
		}
	}
}

func (j *Journal) emitMark(h *Host, m mark.Mark) {
	j.marks[m]++
	j.hostMarks[hostMark{h, m}]++
	j.EmitAt(h, trace.Mark, m.String(), m.Meaning())
}

// EmitPhase notes that the run enters a phase.
func (j *Journal) EmitPhase(name string) {
	if name == trace.SchedulePhase {
		clear(j.hostMarks)
	}
	if e := j.Emit(trace.Phase, name, 0); e != nil {
		e.Name = name
	}
}

// Notef notes what a client has done, for the run's story.
func (j *Journal) Notef(client, format string, args ...any) {
	if e := j.Emit(trace.Note, client, 0); e != nil {
		e.Client = client
		e.Text = fmt.Sprintf(format, args...)
	}
}

// A Call ties the event of a response to that of its request.
type Call struct {
	event        trace.Number
	client, node string
	step         int
}

// EmitCall notes that a client sends a request to a node, or with no node that it hands one to the SDK.
func (j *Journal) EmitCall(client, node string, req api.Request) Call {
	return j.emitCall(client, node, func() (verb, text string) { return DescribeRequest(req) })
}

func (j *Journal) emitSQSCall(client, node string, req SQSRequest) Call {
	return j.emitCall(client, node, func() (verb, text string) { return req.Action, "asks for " + req.Action + " on " + req.Queue })
}

func (j *Journal) emitCall(client, node string, describe func() (verb, text string)) Call {
	call := Call{event: j.count + 1, client: client, node: node}
	if e := j.Emit(trace.Call, client, xxhash.Sum64String(node)); e != nil {
		e.Name, e.Text = describe()
		e.Client = client
		e.Node = node
		call.step = e.Step
	}
	return call
}

// EmitReturn notes that a client has its response, or with nil that it gives up.
func (j *Journal) EmitReturn(call Call, response api.Response) {
	if e := j.emitReturn(call, digestOf(response)); e != nil {
		e.Name = OutcomeName(response)
		e.Text = DescribeResponse(response)
	}
}

func (j *Journal) emitSQSReturn(call Call, response *SQSResponse) {
	const maxShownBytes = 200
	name := response.outcomeName()
	digest := xxhash.Sum64String(name)
	if name == "ok" { // The body of an error is wording.
		digest = xxhash.Sum64(response.Body)
	}
	if e := j.emitReturn(call, digest); e != nil {
		e.Name = name
		e.Text = name
		if response != nil {
			e.Text = fmt.Sprintf("%s: %.*s", name, maxShownBytes, bytes.TrimSpace(response.Body))
		}
	}
}

// emitReturn returns the event, if it is recorded, for the caller to describe.
func (j *Journal) emitReturn(call Call, digest uint64) *trace.Event {
	e := j.Emit(trace.Return, call.client, digest)
	if e != nil {
		e.Client = call.client
		e.Node = call.node
		e.Step = call.step
		e.Cause = call.event
	}
	return e
}
