package check

import (
	"time"

	"github.com/detq/detq/sim/internal/cluster"
)

// The checker "budgeted": what a node has charged to its memory is what it holds, and it gives back all that it has claimed.

// checkBudgets recounts each node's replicated state, and waits until no read has any memory left.
func (k *Checkers) checkBudgets(p *cluster.Proc) {
	const patience = 10 * time.Second
	c := k.cluster
	for _, h := range c.Hosts {
		isMember := func() bool { return h.Process != nil && h.Process.Self != 0 }
		giveUpAt := c.Now() + patience
		for isMember() && h.Process.Node.Memory().Reads+h.Process.Node.Memory().Replies > 0 {
			if c.Now() > giveUpAt {
				c.Fail(cluster.Budgeted, "%s is idle, and still has charged %+v", h.Name, h.Process.Node.Memory())
				return
			}
			p.Sleep(time.Millisecond)
		}
		if !isMember() {
			continue
		}
		charged := h.Process.Node.Memory().State
		recounted, err := h.Process.Node.RecountStateMemory()
		if err != nil || charged != recounted {
			c.Fail(cluster.Budgeted, "%s has charged %d bytes for its state, which a recount puts at %d (%v)", h.Name, charged, recounted, err)
		}
	}
}
