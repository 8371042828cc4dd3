package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"strings"
)

// maxLastWords bounds what is kept of a hunter's standard error. The rest is dropped.
const maxLastWords = 8 << 10

// A failure is how a seed failed. It mirrors sim.Violation, which plant does without so as not to link the simulator.
type failure struct {
	Checker     string `json:"checker"`
	Description string `json:"description"`
	Undecided   bool   `json:"undecided"`
	died        bool
}

// A runner runs seeds, one at a time.
type runner interface {
	// run returns nil if the seed passes. An error is no verdict on it.
	run(seed int) (*failure, error)
	stop()
}

// A process is a runner that feeds a hunter, and starts another when that has ended.
type process struct {
	ctx     context.Context
	program string

	cmd       *exec.Cmd // Nil while none runs.
	seeds     io.Writer
	verdicts  *json.Decoder
	lastWords prefix
}

func processesOf(ctx context.Context, program string) func() runner {
	return func() runner { return &process{ctx: ctx, program: program} }
}

func (p *process) start() error {
	cmd := exec.CommandContext(p.ctx, p.program)
	p.lastWords, cmd.Stderr = nil, &p.lastWords
	in, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd, p.seeds, p.verdicts = cmd, in, json.NewDecoder(out)
	return nil
}

// run needs no timeout: the simulator reports a run that hangs.
func (p *process) run(seed int) (*failure, error) {
	if p.cmd == nil {
		if err := p.start(); err != nil {
			return nil, fmt.Errorf("start a hunter: %w", err)
		}
	}
	var f *failure
	_, _ = fmt.Fprintln(p.seeds, seed) // If the hunter is gone, reading shows that too.
	if p.verdicts.Decode(&f) != nil {
		state := p.end()
		return &failure{Description: strings.TrimSpace(state + ": " + string(p.lastWords)), died: true}, p.ctx.Err()
	}
	if f != nil {
		p.stop()
	}
	return f, nil
}

func (p *process) stop() {
	if p.cmd != nil {
		p.end()
	}
}

// end returns how the hunter ended.
func (p *process) end() string {
	cmd := p.cmd
	p.cmd = nil
	_ = cmd.Process.Kill() // It may have ended by itself.
	_ = cmd.Wait()         // The state says the same.
	return cmd.ProcessState.String()
}

// A prefix keeps the start of what is written, where Go's runtime names a fatal error.
type prefix []byte

func (p *prefix) Write(data []byte) (int, error) {
	*p = append(*p, data[:min(len(data), maxLastWords-len(*p))]...)
	return len(data), nil
}
