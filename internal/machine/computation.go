package machine

// A Computation is a [Job] that needs no disk. It takes work out of the node's step that grows with
// the node's state, such as encoding a snapshot, and during which the node would otherwise be silent.
type Computation struct {
	work func()
	done func()
}

// Queue implements [Job].
func (*Computation) Queue() IOQueue { return ComputeQueue }

// Run implements [Job].
func (c *Computation) Run(Disk) error {
	c.work()
	return nil
}

// Compute has work called outside the node's step, and then done in a later step.
// work must read only what no step changes, and write only what no step reads before done.
func (e *Env) Compute(work, done func()) { e.Submit(&Computation{work, done}) }

// ComputeIf is [Env.Compute] if the work is large. Otherwise it calls both functions at once.
func (e *Env) ComputeIf(large bool, work, done func()) {
	if large {
		e.Compute(work, done)
		return
	}
	work()
	done()
}

// Later has done called in a later step. A long task that needs the node's state does a part at a time in that way.
func (e *Env) Later(done func()) { e.Compute(func() {}, done) }

// Finish calls back the owner of a computation that has run. A job of any other kind is the store's.
func (c *Computation) Finish() { c.done() }
