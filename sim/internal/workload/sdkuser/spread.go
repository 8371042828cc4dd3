package sdkuser

import (
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/workload"
)

// checkSpread requires that a node spreads messages without a key over all partitions, as the SDK does.
// It may pass over a partition whose leader it does not know yet, so it has as long as any recovery.
func (w *Workload) checkSpread(p *cluster.Proc, c *workload.Client) {
	t := w.topic()
	if t == nil || len(t.Placement) == 1 || p.Excuses.CoverAll() || p.Excuses.BeyondRepair != nil {
		return
	}
	reached := map[wire.Partition]bool{}
	spread := p.Until(func() bool {
		for range t.Placement {
			stored, ok := c.Send(p, &api.Publish{Topic: ownTopic, Record: wire.Record{Body: []byte("spread")}}).(*api.Published)
			if !ok || w.topicID() != t.ID { // The topic may be full, or a request that was given up may yet replace it.
				return true
			}
			reached[stored.Partition] = true
		}
		return len(reached) == len(t.Placement)
	})
	if !spread {
		p.Fail(cluster.SDKModel, "messages without a key reach only %d of the %d partitions of %s", len(reached), len(t.Placement), ownTopic)
	}
}
