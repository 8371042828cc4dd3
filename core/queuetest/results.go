package queuetest

import (
	"bytes"
	"time"

	"github.com/detq/detq/core/internal/queue"
	"github.com/detq/detq/internal/wire"
)

// The bounds that docs/limits.md gives for remembered results.
const (
	minResultLifetime   = time.Minute
	maxAnswerBytes      = 2 << 20
	drainingAnswerBytes = 32 << 10
)

// results is how a partition gives a retry the result of its first try.
type results struct {
	answers     memory[wire.RequestID, answer]   // For requests that may run again once they are forgotten.
	decisions   memory[decisionKey, wire.Result] // For those that must not.
	answerBytes int
}

type answer struct {
	result wire.Result
	bytes  int
}

// A decisionKey is a request's id or, for a forward, its receipt.
type decisionKey struct {
	request wire.RequestID
	group   wire.GroupID
	receipt wire.LeaseRef
}

func (p *Partition) resultCutoff() wire.Stamp {
	return p.Now.Add(-max(p.Settings.DedupWindow, minResultLifetime))
}

func (p *Partition) expireResults() {
	p.decisions.expire(p.resultCutoff())
	p.forgetAnswersWhile(func(stamp wire.Stamp) bool { return stamp <= p.resultCutoff() })
}

func (p *Partition) forgetAnswersWhile(holds func(wire.Stamp) bool) {
	p.answers.forgetWhile(func(n *note[wire.RequestID, answer]) bool {
		forget := holds(n.stamp)
		if forget {
			p.answerBytes -= n.value.bytes
		}
		return forget
	})
}

func (p *Partition) remember(request wire.RequestID, result wire.Result) wire.Result {
	const keyAndStampBytes = 24
	size := keyAndStampBytes + len(wire.Records(nil).Append(encode(result)))
	p.answers.put(request, answer{result, size}, p.Now)
	p.answerBytes += size
	p.boundAnswers()
	return result
}

func (p *Partition) boundAnswers() {
	most := maxAnswerBytes
	if p.Shortage == queue.OnlyDrains {
		most = drainingAnswerBytes
	}
	p.forgetAnswersWhile(func(wire.Stamp) bool { return p.answerBytes > most })
}

// remembered returns the result of an earlier try of a request, or nil.
func (p *Partition) remembered(request wire.RequestID) wire.Result {
	a, _ := p.answers.get(request, p.resultCutoff())
	return a.result
}

// once runs a request, unless one with its key has run. A refusal holds only for the request, and does not use up the key.
func (p *Partition) once(request wire.RequestID, key decisionKey, run func() wire.Result) wire.Result {
	if result := p.earlierResult(request, key); result != nil {
		return result
	}
	if p.version == wire.Version1 && p.decisions.count() >= p.limits.Decisions {
		return p.remember(request, &wire.Failed{Cause: wire.DecisionsFull})
	}
	result := run()
	if _, refused := result.(*wire.Failed); refused {
		return p.remember(request, result)
	}
	p.decisions.put(key, result, p.Now)
	return result
}

func (p *Partition) earlierResult(request wire.RequestID, key decisionKey) wire.Result {
	if result, decided := p.decisions.get(key, p.resultCutoff()); decided {
		return result
	}
	return p.remembered(request)
}

func (p *Partition) onceInGroup(request wire.RequestID, key decisionKey, id wire.GroupID, run func(*Group) wire.Result) wire.Result {
	g := p.Group(id)
	if g == nil && p.earlierResult(request, key) == nil {
		return &wire.Failed{Cause: wire.NoSuchGroup}
	}
	return p.once(request, key, func() wire.Result { return run(g) })
}

func encode(result wire.Result) []byte {
	c := wire.Writer(nil)
	wire.CodeResult(c, &result)
	return c.Buffer()
}

func sameResult(a, b wire.Result) bool { return bytes.Equal(encode(a), encode(b)) }

// resultIn returns the result that a command's effects end with, or nil.
func resultIn(effects []queue.Effect) wire.Result {
	if len(effects) == 0 {
		return nil
	}
	answered, _ := effects[len(effects)-1].(queue.Answered)
	return answered.Result
}

func (p *Partition) expectAnswer(what string, effects []queue.Effect, want wire.Result) {
	if got := resultIn(effects); got == nil || !sameResult(got, want) {
		p.failf("%s is answered with %T%+v, and should be with %T%+v", what, got, got, want, want)
	}
}
