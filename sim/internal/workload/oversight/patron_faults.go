package oversight

import (
	"fmt"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/sim/internal/plan"
)

// recoveryTime is enough for a node that has crashed to start again, catch up and take back what it has led.
const recoveryTime = 4 * time.Second

// encryptSome has every other stage encrypt.
func encryptSome(p *plan.Plan) { p.Encrypted = p.Seed%2 == 0 }

// named gives a request an id that no other has.
func (p *patron) named(req *api.Admin) *api.Admin {
	req.RequestID = fmt.Sprint("request-", p.client.Uint64())
	return req
}

// mustDespiteCrash sends a request, and crashes some node before, while or after it is served. It ignores
// the reply, and returns that to a retry under the same id, which it sends once the node is back.
func (p *patron) mustDespiteCrash(req *api.Admin) api.Response {
	p.send(new(*p.named(req)))
	p.Sleep(p.client.Between(0, 4*roundTime))
	p.crash(plan.Pick(p.client.RNG, p.Hosts...))
	p.heal()
	p.turnTo(plan.Pick(p.client.RNG, p.Hosts...))
	return p.must(req)
}

// heal ends all faults, and waits until the cluster is as it was.
func (p *patron) heal() {
	p.Faults.HealAll()
	p.Sleep(recoveryTime)
	p.require(recoveryTime, "all nodes are ready, and all shards are led", func() bool { return p.allReady() && p.allLed() })
}
