package workload

import (
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/core"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
)

// longestPause is how long docs/backup.md lets the reader of a backup's stream pause.
const longestPause = 20 * time.Second

// A pinLedger follows the requests of one backup, and checks that it holds each partition for as long as it must, and no longer.
// Most mistakes in that do harm only if a pause, a trim or a deletion comes at the wrong moment, which the ledger need not wait for.
type pinLedger struct {
	pins []*pin
	// rounds counts the batches of requests, but for those that only renew or release pins.
	rounds       int
	catalogRound int // The last one that has asked for the catalog.
}

// A pin is what a backup has asked of one partition.
type pin struct {
	shard      wire.Shard
	held       bool // The partition has confirmed it, and it has neither expired nor been released.
	thawed     bool
	state      []byte // As much of it as has been copied.
	askedAt    monotonic.Instant
	askedIn    int // The round in which, or after which, that last step was asked for.
	releasedIn int // Likewise for its release, or zero.
}

func (l *pinLedger) pinOf(shard wire.Shard) *pin {
	i := slices.IndexFunc(l.pins, func(p *pin) bool { return p.shard == shard })
	if i < 0 {
		i = len(l.pins)
		l.pins = append(l.pins, &pin{shard: shard})
	}
	return l.pins[i]
}

// asks notes a batch of requests, which all have the same step. It returns what is wrong with that, or "".
func (l *pinLedger) asks(requests []*api.BackupRequest, now monotonic.Instant) string {
	step := requests[0].Step
	if step == wire.CopyState || step == wire.CopyMessages {
		if problem := l.checkCopy(step, now); problem != "" {
			return problem
		}
	}
	if step != wire.Renew && step != wire.Unpin {
		l.rounds++
	}
	if step == wire.CopyCatalog {
		l.catalogRound = l.rounds
		return ""
	}
	for _, request := range requests {
		switch p := l.pinOf(request.Shard); {
		case step == wire.Unpin && p.releasedIn == 0:
			p.held = false
			p.releasedIn = l.rounds
		case step != wire.Unpin && p.releasedIn != 0:
			return fmt.Sprintf("still needs shard %s, which it has released", p.shard)
		case step == wire.Freeze || step == wire.Renew || step == wire.Thaw:
			p.thawed = p.thawed || step == wire.Thaw
			p.askedAt = now
			p.askedIn = l.rounds
		}
	}
	return ""
}

// checkCopy requires that every pin would outlast a pause in writing what is about to be copied.
// Messages may take long, so they must not be copied while an outbox is frozen.
func (l *pinLedger) checkCopy(step wire.BackupStep, now monotonic.Instant) string {
	for _, p := range l.pins {
		justRenewed := p.askedIn == l.rounds
		switch age := now.Sub(p.askedAt); {
		case !p.held:
		case age+longestPause > wire.BackupLease && !justRenewed:
			return fmt.Sprintf("goes on copying, and has not renewed its pin on shard %s for %s", p.shard, age)
		case step == wire.CopyMessages && !p.thawed:
			return fmt.Sprintf("copies messages while the outbox of shard %s is frozen", p.shard)
		}
	}
	return ""
}

// answered notes the response to a request.
func (l *pinLedger) answered(request *api.BackupRequest, response api.Response) {
	if request.Step == wire.CopyCatalog {
		return
	}
	p := l.pinOf(request.Shard)
	switch reply, ok := response.(*api.BackupReply); {
	case !ok:
		p.held = false // The topic has been deleted, or the backup fails.
	case request.Step == wire.Freeze || request.Step == wire.Renew:
		p.held = reply.Since != 0
	case request.Step == wire.CopyState && request.At <= len(p.state):
		p.state = append(p.state[:request.At], reply.Part...)
	}
}

// checkEnd returns what is wrong with the pins of a backup that has succeeded, or "".
func (l *pinLedger) checkEnd(now monotonic.Instant) string {
	for _, p := range l.pins {
		sending, _ := core.StateIsSending(p.state) // A topic that was deleted meanwhile may have given no state, or a part of one.
		switch {
		case p.held && now.Sub(p.askedAt) < wire.BackupLease:
			return fmt.Sprintf("has ended, and has not released shard %s", p.shard)
		case sending && p.releasedIn != 0 && p.releasedIn < l.catalogRound:
			// Its topic could have been deleted meanwhile, and the backup would then lack those messages.
			return fmt.Sprintf("has released shard %s before it copied the catalog, though its outbox had messages", p.shard)
		}
	}
	return ""
}
