package main

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/client"
	"github.com/detq/detq/internal/localcluster"
)

// A row is what has been measured of one load at one size.
type row struct {
	took        time.Duration
	peakBytes   int // The largest resident memory of any node, from its start on.
	elections   int
	longestWait time.Duration // Of the witness.
	found       string
}

// A rig is a cluster with a client of its first node, for one load.
type rig struct {
	*client.Client
	row
	options
	dir    string
	memory string
	disk   string
	mounts []string
	nodes  []*localcluster.Node

	began           time.Time
	electionsBefore float64
	stopWitness     func()
}

func measure(ctx context.Context, o options, dir string, l load, size int) (row, error) {
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	dir = filepath.Join(dir, "cluster")
	defer func() { _ = os.RemoveAll(dir) }() // The next load would fail on what is left.
	r := &rig{options: o, dir: dir, memory: cmp.Or(l.memory, "512MiB"), disk: l.disk}
	defer r.close()
	err := r.setUp(ctx)
	if err != nil {
		return row{}, err
	}
	r.found, err = l.run(ctx, r, size)
	r.finishCounting(ctx)
	for _, n := range r.nodes {
		r.notePeak(ctx, n)
	}
	return r.row, err
}

// finishCounting ends what [rig.begin] has begun, unless that has been done. A load calls it before it kills nodes.
func (r *rig) finishCounting(ctx context.Context) {
	if r.stopWitness == nil {
		return
	}
	r.took = time.Since(r.began)
	r.stopWitness()
	r.stopWitness = nil
	r.elections = int(r.sum(ctx, "detq_elections_won_total") - r.electionsBefore)
}

func (r *rig) setUp(ctx context.Context) (err error) {
	for _, name := range []string{"a", "b", "c"} {
		if err := r.makeDisk(ctx, filepath.Join(r.dir, name)); err != nil {
			return err
		}
		n, err := localcluster.NewNode(filepath.Join(r.dir, name), name)
		if err != nil {
			return err
		}
		r.nodes = append(r.nodes, n)
	}
	for _, n := range r.nodes {
		if err := r.start(ctx, n); err != nil {
			return err
		}
	}
	err = localcluster.Retry(ctx, time.Minute, 100*time.Millisecond, func() error {
		return exec.CommandContext(ctx, r.detq, "cluster", "init", "--server", r.nodes[0].URL()).Run()
	})
	if err != nil {
		return fmt.Errorf("cluster init: %w", err)
	}
	for _, n := range r.nodes {
		if err := awaitReady(ctx, n); err != nil {
			return err
		}
	}
	r.Client, err = client.Connect(r.nodes[0].URL())
	if err != nil {
		return err
	}
	return r.CreateTopic(ctx, "witness", client.Settings{"partitions": "1"})
}

// makeDisk makes the directory for one node's files. If the load asks for a small disk, that is a file system in memory.
func (r *rig) makeDisk(ctx context.Context, dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil || r.disk == "" {
		return err
	}
	output, err := exec.CommandContext(ctx, "mount", "-t", "tmpfs", "-o", "size="+r.disk, "tmpfs", dir).CombinedOutput()
	if err != nil {
		return fmt.Errorf("mount a small disk: %w: %s; run this load as root, or under: unshare --map-root-user --mount", err, output)
	}
	r.mounts = append(r.mounts, dir)
	return nil
}

func (r *rig) start(ctx context.Context, n *localcluster.Node) error {
	cmd := exec.CommandContext(ctx, r.detq, append(n.ServeArgs(localcluster.PeerAddresses(r.nodes)), "--pprof")...)
	cmd.Env = append(os.Environ(), "DETQ_MEMORY="+r.memory)
	if r.verbose {
		cmd.Stderr = os.Stderr
	}
	return n.Start(cmd)
}

func awaitReady(ctx context.Context, n *localcluster.Node) error {
	return localcluster.Retry(ctx, 5*time.Minute, 50*time.Millisecond, func() error {
		_, err := n.Get(ctx, "/readyz")
		return err
	})
}

func (r *rig) close() {
	if r.Client != nil {
		_ = r.Close() // The nodes are about to be killed anyway.
	}
	for _, n := range r.nodes {
		n.Close()
	}
	for _, dir := range r.mounts {
		_ = exec.CommandContext(context.Background(), "umount", dir).Run() // One that stays is in the temporary directory.
	}
}

// begin ends a load's set-up. From here on the time and the elections are counted, and the witness publishes.
func (r *rig) begin(ctx context.Context) error {
	witness, err := client.Connect(r.nodes[0].URL())
	if err != nil {
		return err
	}
	r.electionsBefore = r.sum(ctx, "detq_elections_won_total")
	r.began = time.Now()
	stop := make(chan struct{})
	var publishing sync.WaitGroup
	publishing.Go(func() {
		for {
			sent := time.Now()
			_, _ = witness.Publish(ctx, client.Message{Topic: "witness"}) // The client retries, so a failure shows as a long wait.
			r.longestWait = max(r.longestWait, time.Since(sent))
			select {
			case <-stop:
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	})
	r.stopWitness = func() {
		close(stop)
		publishing.Wait()
		_ = witness.Close()
	}
	return nil
}

// sum adds up a metric of the nodes that answer.
func (r *rig) sum(ctx context.Context, metric string) (total float64) {
	for _, n := range r.nodes {
		if n.Process != nil {
			value, _ := n.Metric(ctx, metric)
			total += value
		}
	}
	return total
}

func (r *rig) notePeak(ctx context.Context, n *localcluster.Node) {
	peak, _ := n.Metric(ctx, "process_resident_memory_peak_bytes")
	r.peakBytes = max(r.peakBytes, int(peak))
}

// kill ends a node, and keeps the figure of its memory.
func (r *rig) kill(ctx context.Context, n *localcluster.Node) {
	r.notePeak(ctx, n)
	n.Kill()
}

// replace gives a node an empty data directory, and returns how long it takes until that is ready.
func (r *rig) replace(ctx context.Context, n *localcluster.Node) (time.Duration, error) {
	r.kill(ctx, n)
	if err := os.RemoveAll(n.Data); err != nil {
		return 0, err
	}
	return r.restart(ctx, n)
}

func (r *rig) restart(ctx context.Context, n *localcluster.Node) (time.Duration, error) {
	began := time.Now()
	if err := r.start(ctx, n); err != nil {
		return 0, err
	}
	err := awaitReady(ctx, n)
	return time.Since(began).Round(100 * time.Millisecond), err
}

// create makes a topic with the groups g0, g1 and so on.
func (r *rig) create(ctx context.Context, topic string, settings client.Settings, groups int, groupSettings client.Settings) error {
	err := r.CreateTopic(ctx, topic, settings)
	for i := 0; i < groups && err == nil; i++ {
		err = r.CreateGroup(ctx, topic, fmt.Sprint("g", i), groupSettings)
	}
	return err
}

// publish sends some messages as fast as they are taken, and returns how many were refused.
func publish(ctx context.Context, c *client.Client, count int, message func(i int) client.Message) (refused int, err error) {
	const window = 20_000
	pending := make([]*client.Pending, 0, window)
	for i := range count {
		p, err := c.PublishAsync(ctx, message(i))
		if err != nil {
			return refused, err
		}
		pending = append(pending, p)
		if len(pending) < window && i < count-1 {
			continue
		}
		for _, p := range pending {
			if _, err := p.Wait(ctx); err != nil {
				refused++
			}
		}
		pending = pending[:0]
	}
	return refused, ctx.Err()
}

// mustPublish is publish, and fails if any message is refused.
func (r *rig) mustPublish(ctx context.Context, count int, message func(i int) client.Message) error {
	refused, err := publish(ctx, r.Client, count, message)
	if err == nil && refused > 0 {
		return fmt.Errorf("%d of %d messages were refused", refused, count)
	}
	return err
}

// pipeline sends one request many times without waiting, and returns a subscription to the replies.
func pipeline(conn *nats.Conn, count int, subject func(i int) string, body string) (*nats.Subscription, error) {
	inbox := conn.NewInbox()
	replies, err := conn.SubscribeSync(inbox + ".*")
	if err != nil {
		return nil, err
	}
	if err := replies.SetPendingLimits(-1, -1); err != nil {
		return nil, err
	}
	for i := range count {
		if err := conn.PublishRequest(subject(i), fmt.Sprint(inbox, ".", i), []byte(body)); err != nil {
			return nil, err
		}
	}
	return replies, conn.Flush()
}

// countLarge takes up to count replies, until none comes for a while. It returns how many have come, and how many of those had a large message.
func countLarge(replies *nats.Subscription, count int) (all, large int) {
	for ; all < count; all++ {
		reply, err := replies.NextMsg(15 * time.Second)
		if err != nil {
			break
		}
		if len(reply.Data) >= len(largeBody) {
			large++
		}
	}
	return all, large
}

// diskBytes returns the size of a node's data directory.
func diskBytes(n *localcluster.Node) (total int64) {
	_ = filepath.WalkDir(n.Data, func(_ string, entry fs.DirEntry, _ error) error { // Files come and go meanwhile.
		if entry == nil {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			total += info.Size()
		}
		return nil
	})
	return total
}
