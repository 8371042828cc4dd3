package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/detq/detq/client"
)

// This file has the loads that make a node keep much.

// passStragglers sends some megabytes past a delayed, a leased and a backed-off message. It then rebuilds every replica, and awaits the three.
func passStragglers(withMaxBytes bool) func(context.Context, *rig, int) (string, error) {
	return func(ctx context.Context, r *rig, megabytes int) (string, error) {
		const bodyBytes, perRound = 10_000, 100
		wait := 10*time.Second + time.Duration(megabytes)*42*time.Millisecond // It must outlast the traffic.
		settings := client.Settings{"partitions": "1", "retain": "0s"}
		if withMaxBytes {
			settings = client.Settings{"partitions": "1", "max-bytes": "8MiB"}
		}
		if err := r.create(ctx, "t", settings, 1, client.Settings{"lease": wait.String(), "backoff": wait.String()}); err != nil {
			return "", err
		}
		if err := r.leaveStragglers(ctx, wait); err != nil {
			return "", err
		}
		if err := r.begin(ctx); err != nil {
			return "", err
		}
		var peakDisk int64
		stragglers := 0
		for round := range megabytes {
			err := r.mustPublish(ctx, perRound, func(int) client.Message { return client.Message{Topic: "t", Body: largeBody[:bodyBytes]} })
			for got := 0; got < perRound && err == nil; {
				var traffic, others int
				traffic, others, err = r.ackSome(ctx, bodyBytes)
				got += traffic
				stragglers += others
			}
			if err != nil {
				return "", err
			}
			if round%10 == 0 {
				peakDisk = max(peakDisk, diskBytes(r.nodes[0]))
			}
		}
		if stragglers > 0 {
			return "", fmt.Errorf("the traffic took longer than the stragglers' %s", wait)
		}
		found := fmt.Sprintf("The traffic took %.0f s, and the data directory at most %d MiB", time.Since(r.began).Seconds(), peakDisk>>20)
		r.finishCounting(ctx)
		for _, n := range r.nodes {
			if _, err := r.replace(ctx, n); err != nil {
				return found, err
			}
		}
		for stragglers < 3 {
			_, others, err := r.ackSome(ctx, bodyBytes)
			if err != nil {
				return found, err
			}
			stragglers += others
		}
		return found + ". All three came, after every node was replaced", nil
	}
}

func (r *rig) leaveStragglers(ctx context.Context, delay time.Duration) error {
	err := r.mustPublish(ctx, 3, func(i int) client.Message {
		return client.Message{Topic: "t", Body: []byte("straggler"), Delay: delay * time.Duration(i/2)}
	})
	if err != nil {
		return err
	}
	leased, err := r.Fetch(ctx, "t", "g0", client.FetchOptions{Max: 2})
	if err != nil || len(leased) != 2 {
		return fmt.Errorf("got %d of 2 stragglers: %w", len(leased), err)
	}
	return r.Nack(ctx, "later", leased[0])
}

// ackSome acks what one fetch gets, and counts the messages that have a size, and the others.
func (r *rig) ackSome(ctx context.Context, bodyBytes int) (ofThatSize, others int, err error) {
	got, err := r.Fetch(ctx, "t", "g0", client.FetchOptions{Max: 1000, Wait: time.Second})
	if err != nil || len(got) == 0 {
		return 0, 0, err
	}
	for _, d := range got {
		if len(d.Body) == bodyBytes {
			ofThatSize++
		}
	}
	return ofThatSize, len(got) - ofThatSize, r.Ack(ctx, got...)
}

// delayed returns a message with a key and a delay of its own.
func delayed(i int) client.Message {
	return client.Message{Topic: "t", Key: strconv.Itoa(i), Delay: 24*time.Hour + time.Duration(i*7919%86_400)*time.Second}
}

func rebuildDelays(ctx context.Context, r *rig, count int) (string, error) {
	const groups = 50
	if err := r.create(ctx, "t", client.Settings{"partitions": "8"}, groups, nil); err != nil {
		return "", err
	}
	if err := r.begin(ctx); err != nil {
		return "", err
	}
	if err := r.mustPublish(ctx, count, delayed); err != nil {
		return "", err
	}
	for i := range groups {
		_, err := r.Fetch(ctx, "t", fmt.Sprint("g", i), client.FetchOptions{})
		if err != nil {
			return "", err
		}
	}
	r.finishCounting(ctx)
	took, err := r.replace(ctx, r.nodes[2])
	installed, _ := r.nodes[2].Metric(ctx, "detq_snapshots_installed_total")
	state, _ := r.nodes[2].Metric(ctx, "detq_memory_state_bytes")
	return fmt.Sprintf("A replaced node was ready after %s, with %.0f snapshots for 10 shards and %.0f MiB of state", took, installed, state/(1<<20)), err
}

func scrapeDelays(ctx context.Context, r *rig, count int) (string, error) {
	const scrapes = 10
	if err := r.create(ctx, "t", client.Settings{"partitions": "1"}, 100, nil); err != nil {
		return "", err
	}
	if err := r.mustPublish(ctx, count, delayed); err != nil {
		return "", err
	}
	if err := r.begin(ctx); err != nil {
		return "", err
	}
	for range scrapes {
		r.sum(ctx, "detq_ready")
	}
	return fmt.Sprint("Scraping all nodes takes ", (time.Since(r.began) / scrapes).Round(time.Millisecond)), nil
}

func fillDedupWindow(ctx context.Context, r *rig, count int) (string, error) {
	if err := r.create(ctx, "t", client.Settings{"partitions": "1", "dedup-window": "1h"}, 0, nil); err != nil {
		return "", err
	}
	impatient, err := client.Connect(r.nodes[0].URL(), client.WithRetryFor(time.Second))
	if err != nil {
		return "", err
	}
	defer func() { _ = impatient.Close() }()
	if err := r.begin(ctx); err != nil {
		return "", err
	}
	const perRound = 20_000
	stored := 0
	for refused := 0; stored < count && refused == 0; stored += perRound - refused {
		refused, err = publish(ctx, impatient, perRound, func(i int) client.Message { return client.Message{Topic: "t", ID: strconv.Itoa(stored + i)} })
		if err != nil {
			return "", err
		}
	}
	state, err := r.nodes[0].Metric(ctx, "detq_memory_state_bytes")
	return fmt.Sprintf("%d ids were stored before any refusal, at %.0f bytes each", stored, state/float64(stored)), err
}

// catchUp has a node miss 50 KB of each partition, and then enough checkpoints that it needs their snapshots.
func catchUp(ctx context.Context, r *rig, partitions int) (string, error) {
	if err := r.create(ctx, "t", client.Settings{"partitions": strconv.Itoa(partitions)}, 1, nil); err != nil {
		return "", err
	}
	r.kill(ctx, r.nodes[2])
	err := r.mustPublish(ctx, 50*partitions, func(i int) client.Message {
		return client.Message{Topic: "t", Body: smallBody, Partition: new(client.Partition(i % partitions))}
	})
	if err != nil {
		return "", err
	}
	if err := r.mustPublish(ctx, 50, func(int) client.Message { return client.Message{Topic: "witness", Body: largeBody} }); err != nil {
		return "", err
	}
	if err := r.begin(ctx); err != nil {
		return "", err
	}
	took, err := r.restart(ctx, r.nodes[2])
	installed, _ := r.nodes[2].Metric(ctx, "detq_snapshots_installed_total")
	return fmt.Sprintf("In sync after %s, with %.0f snapshots", took, installed), err
}

func createTopics(ctx context.Context, r *rig, count int) (string, error) {
	const parts = 5
	if err := r.begin(ctx); err != nil {
		return "", err
	}
	var took, cpu []time.Duration
	for part := range parts {
		cpuBefore := r.sum(ctx, "process_cpu_seconds_total")
		began := time.Now()
		var creating errgroup.Group
		creating.SetLimit(32)
		for i := max(part*count/parts, 1); i < (part+1)*count/parts; i++ { // The witness has the first.
			creating.Go(func() error { return r.CreateTopic(ctx, fmt.Sprint("t", i), client.Settings{"partitions": "1"}) })
		}
		if err := creating.Wait(); err != nil {
			return "", err
		}
		took = append(took, time.Since(began).Round(100*time.Millisecond))
		seconds := r.sum(ctx, "process_cpu_seconds_total") - cpuBefore
		cpu = append(cpu, time.Duration(seconds*float64(time.Second)).Round(100*time.Millisecond))
	}
	return fmt.Sprint("The fifths took ", took, ", and ", cpu, " of the nodes' CPU. Each topic counts as an election"), nil
}

// createTopicsUntilRefused asks for more topics than may fit the budget.
func createTopicsUntilRefused(ctx context.Context, r *rig, count int) (string, error) {
	if err := r.begin(ctx); err != nil {
		return "", err
	}
	var created atomic.Int64
	creating, going := errgroup.WithContext(ctx)
	creating.SetLimit(32)
	for i := 1; i < count && going.Err() == nil; i++ { // The witness has the first.
		creating.Go(func() error {
			err := r.CreateTopic(ctx, fmt.Sprint("t", i), client.Settings{"partitions": "1"})
			if err == nil {
				created.Add(1)
			}
			return err
		})
	}
	err := creating.Wait()
	if errors.Is(err, client.ErrTooManyRequests) {
		return fmt.Sprintf("%d were created, and then: %v", created.Load(), err), nil
	}
	return "All were created", err
}

func createGroups(ctx context.Context, r *rig, count int) (string, error) {
	if err := r.create(ctx, "t", client.Settings{"partitions": "1024"}, 0, nil); err != nil {
		return "", err
	}
	before := r.sum(ctx, writtenBytes)
	if err := r.begin(ctx); err != nil {
		return "", err
	}
	err := r.create(ctx, "t", nil, count, nil)
	return fmt.Sprintf("A node wrote %.0f MiB", (r.sum(ctx, writtenBytes)-before)/3/(1<<20)), err
}

const writtenBytes = "process_io_storage_written_bytes_total"

// countWrites publishes messages of 1 KiB flat out, first to one partition and then to 64.
func countWrites(ctx context.Context, r *rig, count int) (found string, err error) {
	for _, partitions := range []string{"1", "64"} {
		if err := r.create(ctx, "t"+partitions, client.Settings{"partitions": partitions}, 0, nil); err != nil {
			return "", err
		}
	}
	if err := r.begin(ctx); err != nil {
		return "", err
	}
	for _, partitions := range []string{"1", "64"} {
		before := r.sum(ctx, writtenBytes)
		began := time.Now()
		if err := r.mustPublish(ctx, count, func(int) client.Message { return client.Message{Topic: "t" + partitions, Body: smallBody} }); err != nil {
			return "", err
		}
		rate := float64(count) / time.Since(began).Seconds()
		perByte := (r.sum(ctx, writtenBytes) - before) / 3 / float64(count*len(smallBody))
		found += fmt.Sprintf("On %s: %.0f a second, and %.2f bytes written for each. ", partitions, rate, perByte)
	}
	return found, nil
}
