package server

import (
	"fmt"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/node/policy"
)

// completeMemory checks --memory, or chooses a budget that suits the machine and the container.
func (c *settings) completeMemory() error {
	if c.Memory == 0 {
		container, _ := memlimit.FromCgroup() // Zero if there is no limit, or the system has no control groups.
		total, _ := memlimit.FromSystem()     // Zero if the system does not say.
		c.Memory = policy.DefaultMemory(container, total)
	}
	if c.Memory < machine.MinMemory {
		return fmt.Errorf("--memory is %s, in which a node cannot run; give at least %s", api.Size(c.Memory), api.Size(machine.MinMemory))
	}
	c.limits = c.limits.WithMemory(int(c.Memory))
	return nil
}

// gcTuningInterval is how often the garbage collector is told how much of the heap is in tables.
const gcTuningInterval = 250 * time.Millisecond

// GovernRuntime makes Go's garbage collector keep the whole process within the node's memory budget, until the node ends.
// "detq serve" calls it. A program that has other uses for memory should set Go's limit itself. GOMEMLIMIT and GOGC take precedence.
func (s *Server) GovernRuntime() {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(s.cfg.Memory)
	}
	if os.Getenv("GOGC") == "" {
		go s.tuneGC()
	}
}

func (s *Server) tuneGC() {
	ticker := time.NewTicker(gcTuningInterval)
	defer ticker.Stop()
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	current := 0
	for {
		select {
		case <-s.ended:
			return
		case <-ticker.C:
		}
		metrics.Read(live)
		percent := policy.GCPercent(int64(live[0].Value.Uint64()), s.tableBytes.Load())
		if percent != current { // Setting it stops the world for a moment.
			current = percent
			debug.SetGCPercent(percent)
		}
	}
}
