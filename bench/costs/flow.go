package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/detq/detq/client"
	"github.com/detq/detq/internal/localcluster"
)

// This file has the loads for priorities, filters and rates.

// passBacklog publishes urgent messages behind a backlog, and times each from its publish until a fetch has it.
func passBacklog(ctx context.Context, r *rig, size int) (string, error) {
	const urgent = 21
	if err := r.create(ctx, "t", nil, 1, nil); err != nil {
		return "", err
	}
	err := r.mustPublish(ctx, size, func(i int) client.Message {
		return client.Message{Topic: "t", Key: strconv.Itoa(i % 1000), Body: smallBody[:64]}
	})
	if err != nil {
		return "", err
	}
	if err := r.begin(ctx); err != nil {
		return "", err
	}

	var waits []time.Duration
	for i := range urgent {
		began := time.Now()
		if _, err := r.Publish(ctx, client.Message{Topic: "t", Key: strconv.Itoa(i), Priority: 9}); err != nil {
			return "", err
		}
		got, err := r.Fetch(ctx, "t", "g0", client.FetchOptions{})
		if err != nil || len(got) != 1 || got[0].Priority != 9 {
			return "", fmt.Errorf("the fetch after urgent message %d gets %d others, and the error %w", i, len(got), err)
		}
		waits = append(waits, time.Since(began).Round(100*time.Microsecond))
	}
	slices.Sort(waits)
	return fmt.Sprintf("median %s, longest %s", waits[urgent/2], waits[urgent-1]), nil
}

// filterBacklog has a new group get the one in 1,000 of a backlog that its filter matches.
func filterBacklog(ctx context.Context, r *rig, size int) (string, error) {
	const oneIn = 1000
	if err := r.create(ctx, "t", nil, 0, nil); err != nil {
		return "", err
	}
	err := r.mustPublish(ctx, size, func(i int) client.Message {
		m := client.Message{Topic: "t", Key: strconv.Itoa(i), Subject: "orders.created", Body: smallBody[:128]}
		if i%oneIn == oneIn-1 {
			m.Subject = "orders.refunded"
		}
		return m
	})
	if err != nil {
		return "", err
	}
	time.Sleep(10 * time.Second) // By then the checkpoints for the backlog have been written.
	writtenBefore := r.sum(ctx, writtenBytes)
	if err := r.begin(ctx); err != nil {
		return "", err
	}
	began := time.Now()
	if err := r.CreateGroup(ctx, "t", "refunds", client.Settings{"filter": "*.refunded"}); err != nil {
		return "", err
	}
	for left := size / oneIn; left > 0; {
		got, err := r.Fetch(ctx, "t", "refunds", client.FetchOptions{Max: 100, Wait: 10 * time.Second})
		if err != nil || len(got) == 0 {
			return "", fmt.Errorf("%d messages have not come: %w", left, err)
		}
		left -= len(got)
	}
	took := time.Since(began).Round(10 * time.Millisecond)
	return fmt.Sprintf("%s, with %.0f KiB written on each node", took, (r.sum(ctx, writtenBytes)-writtenBefore)/float64(len(r.nodes))/1024), nil
}

// holdRate returns a load in which a consumer on each node takes messages for some seconds, from a group with a rate of 50 a second.
// Some of the topic's eight partitions are busy. With failover, the leader of partition 0 is killed halfway.
func holdRate(busy int, failover bool) func(context.Context, *rig, int) (string, error) {
	return func(ctx context.Context, r *rig, seconds int) (string, error) {
		const partitions, rate = 8, 50
		if err := r.create(ctx, "t", client.Settings{"partitions": strconv.Itoa(partitions)}, 1, client.Settings{"rate": "50/s"}); err != nil {
			return "", err
		}
		err := r.mustPublish(ctx, busy*rate*(seconds+10), func(i int) client.Message {
			return client.Message{Topic: "t", Partition: new(client.Partition(partitions - 1 - i%busy))}
		})
		if err != nil {
			return "", err
		}
		if err := r.begin(ctx); err != nil {
			return "", err
		}

		var handled atomic.Int64
		stop, err := consumeOnEachNode(ctx, r, &handled)
		if err != nil {
			return "", err
		}
		defer stop()
		time.Sleep(2 * time.Second) // The burst is over by then.
		before := handled.Load()
		began := time.Now()
		time.Sleep(time.Duration(seconds) * time.Second / 2)
		if failover {
			if err := killFirstLeader(ctx, r); err != nil {
				return "", err
			}
		}
		time.Sleep(time.Duration(seconds) * time.Second / 2)
		return fmt.Sprintf("%.1f a second", float64(handled.Load()-before)/time.Since(began).Seconds()), nil
	}
}

// consumeOnEachNode counts the messages that a consumer on each node handles, until stop is called.
func consumeOnEachNode(ctx context.Context, r *rig, handled *atomic.Int64) (stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	var consumers sync.WaitGroup
	stop = func() {
		cancel()
		consumers.Wait()
	}
	for _, n := range r.nodes {
		c, err := client.Connect(n.URL())
		if err != nil {
			stop()
			return nil, err
		}
		consumers.Go(func() {
			defer func() { _ = c.Close() }()                                              // The nodes are about to be killed anyway.
			_ = c.Consume(ctx, "t", "g0", func(context.Context, *client.Delivery) error { // It ends with the context.
				handled.Add(1)
				return nil
			})
		})
	}
	return stop, nil
}

func killFirstLeader(ctx context.Context, r *rig) error {
	info, err := r.Topic(ctx, "t")
	if err != nil {
		return err
	}
	r.finishCounting(ctx)
	leader := slices.IndexFunc(r.nodes, func(n *localcluster.Node) bool { return n.Name == info.Partitions[0].Leader })
	r.kill(ctx, r.nodes[leader])
	return nil
}
