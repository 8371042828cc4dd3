// Package sqsmodel is the workload that takes every action of SQS through the real edge, and checks every field of every reply.
//
// Its model is written from docs/sqs.md and Amazon's reference. The model has what the edge adds to a topic: attributes, tags,
// the form of messages, and errors. It has no leases or timers. For those it reads what the edge has asked of its node and what
// the node has answered, from [cluster.SQSExchange]. So under any fault there is exactly one right reply.
//
// Start at [Workload.Perform], then read client.go for what is checked of all requests. Each other file has one group of actions.
package sqsmodel

import (
	"fmt"

	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload"
)

// A Workload carries out the steps with the verb sqs. It is the [cluster.SQSModel] checker for them.
type Workload struct {
	pairs []*pair // In the order of their making.
	moves []*move // Those that may go on once the cluster has recovered.

	serial     int       // The last number that has made a name, a body or an id unique.
	requestIDs bijection // From what a request id stands for, to the id that the node has got.
	messageIDs bijection // From what makes a message one, to its MessageId.
}

// New returns a workload that has no queues yet.
func New() *Workload { return &Workload{requestIDs: newBijection(), messageIDs: newBijection()} }

// Perform carries out one task. All its choices come from the step's variant, so shrinking away other steps changes few of them.
func (w *Workload) Perform(p *cluster.Proc, c *workload.Client, s *plan.Step) {
	task := s.Word(0)
	u := w.newUser(p, c, p.Streams.RNG("sqs %s %d", task, s.Int("variant", 0)))
	count := s.Int("count", 10)
	if task == "move" {
		u.moveMessages(s.Has("fifo"), count)
		return
	}
	u.usePair(s.Has("fifo"))
	switch task {
	case "configure":
		u.repeat(count, u.setAttributes, u.setAttributes, u.setAttributes, u.changeRedrive, u.changePermissions, u.changeTags,
			u.readAttributes, u.createAgain, u.list)
		if p.Plan.Encrypted && u.OneIn(2) {
			u.switchEncryption()
		}
	case "messages":
		u.letMessagesFlow()
		u.repeat(count, u.send, u.sendBatch, u.publishOverNATS, u.receive, u.receive, u.receive, u.settle, u.settle)
	case "errors":
		u.repeat(count, u.sendBadParameters, u.sendBadParameters, u.sendBadHTTP, u.sendOddSignature, u.exceedGrants)
		u.exceedPayload()
		u.checkQueue(u.source)
	case "delete":
		u.retire()
	}
}

// Finish checks that the queues are as they were left, and runs the move tasks that need a cluster without faults.
func (w *Workload) Finish(p *cluster.Proc, c *workload.Client) {
	u := w.newUser(p, c, p.Streams.RNG("sqs finish"))
	for _, pair := range w.pairs {
		if !pair.retired {
			u.pair = pair
			u.checkQueue(pair.source)
		}
	}
	for _, m := range w.moves {
		u.moveCalmly(m)
	}
}

// repeat runs a number of operations, each chosen at random.
func (u *user) repeat(count int, operations ...func()) {
	for range count {
		plan.Pick(u.RNG, operations...)()
	}
}

// unique returns a text that no other call returns.
func (w *Workload) unique(prefix string) string {
	w.serial++
	return fmt.Sprint(prefix, w.serial)
}

// A bijection checks that ids and what they stand for belong together one to one.
type bijection struct{ ids, meanings map[string]string }

func newBijection() bijection { return bijection{map[string]string{}, map[string]string{}} }

func (b bijection) add(meaning, id string) error {
	if earlier, known := b.ids[meaning]; known && earlier != id {
		return fmt.Errorf("%s has had the id %q, and now has %q", meaning, earlier, id)
	}
	if other, taken := b.meanings[id]; taken && other != meaning || id == "" {
		return fmt.Errorf("%s has the id %q, which is empty or that of %s", meaning, id, other)
	}
	b.ids[meaning] = id
	b.meanings[id] = meaning
	return nil
}
