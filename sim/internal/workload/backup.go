package workload

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/wire"
	lin "github.com/detq/detq/linearizability"
	"github.com/detq/detq/node/backup"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/scenario"
)

// A Backup is one that has succeeded.
type Backup struct {
	File         []byte
	Began, Ended lin.Event
	At           time.Duration // When it began, as wall time since the start of the run.
	Summary      backup.Summary
	// Checks are what workloads require of the cluster that is restored from it. They get that cluster's proc and client.
	Checks []func(*cluster.Proc, *Client)
}

// Restore writes the backup to the empty disk of a host.
func (b Backup) Restore(h *cluster.Host, limits machine.Limits) error {
	target := backup.Target{Disk: h.Disk, Node: h.Name, Limits: limits, Rand: h.RNG.Rand}
	_, err := backup.Restore(bytes.NewReader(b.File), target, func(int64) {})
	return err
}

// TakeBackup takes a backup with the real code for that. Faults may make it fail, but not be wrong.
func (c *Client) TakeBackup(p *cluster.Proc) (Backup, error) {
	return (&backupDriver{proc: p, client: c}).take()
}

// takeBackup carries out a backup step, and keeps the backup for the "restored" checker.
func (w *Workloads) takeBackup(p *cluster.Proc, c *Client) scenario.Answer {
	s := p.Step
	d := &backupDriver{proc: p, client: c, slow: s.Duration("slow", 0), pause: s.Duration("pause", 0), pauses: s.Int("pauses", 1)}
	d.leaps = s.Int("leaps", 0)
	b, err := d.take()
	if err != nil {
		w.backupFailed = true
		c.Last = api.Unavailable.Errorf("%v", err)
		return scenario.Says("failed")
	}
	c.Last = nil
	w.Backups = append(w.Backups, b)
	return scenario.Says("ok")
}

// RetakeBackup requires that a backup succeeds in a cluster that has recovered, if a seed's own has failed.
func (w *Workloads) RetakeBackup(p *cluster.Proc, c *Client) {
	if !w.backupFailed || p.Plan.Handwritten() {
		return
	}
	var b Backup
	var err error
	p.Await(func() bool {
		b, err = c.TakeBackup(p)
		return err == nil
	}, func() string { return fmt.Sprint("with every fault ended, a backup fails: ", err) })
	w.Backups = append(w.Backups, b)
}

// A backupDriver is the [backup.Cluster] of one backup, and the file that it is written to.
type backupDriver struct {
	proc   *cluster.Proc
	client *Client
	file   bytes.Buffer

	slow   time.Duration // The requests that freeze a partition or first ask for its state are each up to so late.
	pause  time.Duration // How long the file blocks a write.
	pauses int           // How many more writes it blocks.

	// The backup's own clock leaps ahead a few times, so that it renews its pins as a long one does, in far less of the run's time.
	leaps  int
	ahead  time.Duration
	ledger pinLedger

	// A round lasts from one batch of requests to the partitions until the next.
	roundBegan, longestRound time.Duration
	pausedInRound            bool
}

func (d *backupDriver) take() (Backup, error) {
	p, c := d.proc, d.client
	b := Backup{Began: lastEvent(p.Cluster), At: p.Now() + p.Skipped}
	couldRise := p.Catalog == nil || p.Catalog.ClusterVersion() < wire.LatestVersion || p.Plan.OldRelease
	c.CountOperations(p, 1)
	d.roundBegan = p.Now()
	var done, total uint64
	var err error
	b.Summary, err = backup.Take(d, wire.BackupID(c.Uint64()), d, func(nowDone, nowTotal uint64) {
		if nowDone <= done || nowDone > nowTotal || total != 0 && nowTotal != total {
			p.Fail(cluster.Restored, "a backup's progress goes from %d of %d to %d of %d", done, total, nowDone, nowTotal)
		}
		done = nowDone
		total = nowTotal
	})
	b.File = d.file.Bytes()
	b.Ended = lastEvent(p.Cluster)

	mayCountMore := anyDeleted(p.Catalog) || p.Journal.Reached(mark.Sifted) > 0 // Progress goes by offsets, which may be in gaps.
	switch problem := d.ledger.checkEnd(d.Now()); {
	case err == nil && problem != "":
		p.Fail(cluster.Restored, "a backup %s", problem)
	case err == nil && (done < b.Summary.Messages || total > b.Summary.Messages && !mayCountMore):
		p.Fail(cluster.Restored, "a backup of %d messages ends with a progress of %d of %d", b.Summary.Messages, done, total)
	case errors.Is(err, backup.ErrVersionRose) && !couldRise, errors.Is(err, backup.ErrPinExpired) && !d.pinsCouldExpire():
		p.Fail(cluster.Restored, "a backup fails without a cause: %v", err)
	}
	return b, err
}

// anyDeleted reports whether a topic has ever been deleted.
func anyDeleted(cat *catalog.Catalog) bool {
	return len(cat.Topics()) < int(cat.LastTopic) || slices.ContainsFunc(cat.Topics(), func(t *catalog.Topic) bool { return t.Deleted })
}

// pinsCouldExpire reports whether the backup has been slow enough, or clocks wrong enough, for a partition to give it up.
func (d *backupDriver) pinsCouldExpire() bool {
	p := d.proc
	// A renewal is due after a quarter of the lease. It waits for the round under way, and takes rounds of its own.
	return wire.BackupLease/4+4*d.longestRound >= wire.BackupLease || p.Excuses.StaleClocks || p.Plan.Has(plan.Clock)
}

// Write adds to the file, after a pause if one is due.
func (d *backupDriver) Write(data []byte) (int, error) {
	if d.pause > 0 && d.pauses > 0 && !d.pausedInRound && d.client.OneIn(6) {
		d.pauses--
		d.pausedInRound = true
		d.proc.Sleep(d.pause)
	}
	return d.file.Write(data)
}

func (d *backupDriver) Now() monotonic.Instant { return instantOf(d.proc.Cluster).Add(d.ahead) }

// Do sends all requests at once, and waits for their responses.
func (d *backupDriver) Do(requests []*api.BackupRequest) []api.Response {
	if len(requests) == 0 {
		return nil
	}
	if problem := d.ledger.asks(requests, d.Now()); problem != "" {
		d.proc.Fail(cluster.Restored, "a backup %s", problem)
	}
	step := requests[0].Step
	if step != wire.CopyCatalog {
		d.longestRound = max(d.longestRound, d.proc.Now()-d.roundBegan)
		d.roundBegan = d.proc.Now()
		d.pausedInRound = false
	}
	responses := make([]api.Response, len(requests))
	open := len(requests)
	for i, request := range requests {
		d.proc.Spawn(func(p *cluster.Proc) {
			responses[i] = d.send(p, request)
			d.ledger.answered(request, responses[i])
			d.client.clients.Progress.Finished++ // A long backup is not a stalled one.
			open--
			if open == 0 {
				p.Clock.After(0, d.proc.Resume)
			}
		})
	}
	d.proc.Suspend()
	if d.leaps > 0 && (step == wire.CopyMessages || step == wire.CopyState && d.client.OneIn(2)) {
		d.leaps--
		d.ahead += d.client.Between(wire.BackupLease/6, wire.BackupLease/2)
	}
	return responses
}

func (d *backupDriver) send(p *cluster.Proc, request *api.BackupRequest) (response api.Response) {
	const tries = 3
	const maxRefusals = 30 // A node with little room takes a round's requests a few at a time, which costs no try.
	if d.slow > 0 && (request.Step == wire.Freeze || request.Step == wire.CopyState && request.At == 0) {
		p.Sleep(plan.Pick(d.client.RNG, 0, d.client.Between(0, d.slow), d.slow))
	}
	for try, refusals := 0, 0; try < tries+min(refusals, maxRefusals); try++ {
		response = d.client.Send(p, request)
		if response == nil {
			response = api.Unavailable.Errorf("the node did not reply")
		}
		err, failed := response.(*api.Error)
		if !failed || !err.Retry {
			break
		}
		if err.Name == api.TooManyRequests {
			refusals++
		}
		p.Sleep(retryInterval)
	}
	return response
}
