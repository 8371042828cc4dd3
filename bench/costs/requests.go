package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/detq/detq/client"
	"github.com/detq/detq/internal/localcluster"
)

// This file has the loads that keep a node busy with requests.

func always(subject string) func(int) string { return func(int) string { return subject } }

// beginWithConnection begins the measurement, and calls work with a plain NATS connection.
func (r *rig) beginWithConnection(ctx context.Context, work func(*nats.Conn) (string, error)) (string, error) {
	conn, err := nats.Connect(r.nodes[0].URL())
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if err := r.begin(ctx); err != nil {
		return "", err
	}
	return work(conn)
}

func (r *rig) publishLarge(ctx context.Context) error {
	_, err := r.Publish(ctx, client.Message{Topic: "t", Body: largeBody})
	return err
}

func holdFetches(ctx context.Context, r *rig, count int) (string, error) {
	if err := r.create(ctx, "t", client.Settings{"partitions": "1024"}, 1, nil); err != nil {
		return "", err
	}
	return r.beginWithConnection(ctx, func(conn *nats.Conn) (string, error) {
		replies, err := pipeline(conn, count, always("detq.fetch.g0.t"), `{"wait":"5s"}`)
		if err != nil {
			return "", err
		}
		answered, _ := countLarge(replies, count)
		return fmt.Sprint(answered, " were answered after their wait of 5 s"), nil
	})
}

// createNarrowAndWide creates the topics 1 and 1024, with so many partitions, and begins the measurement.
func (r *rig) createNarrowAndWide(ctx context.Context) error {
	for _, partitions := range []string{"1", "1024"} {
		if err := r.create(ctx, partitions, client.Settings{"partitions": partitions}, 1, nil); err != nil {
			return err
		}
	}
	return r.begin(ctx)
}

func compareLatency(ctx context.Context, r *rig, consumers int) (string, error) {
	if err := r.createNarrowAndWide(ctx); err != nil {
		return "", err
	}
	narrow, errNarrow := r.medianLatency(ctx, "1", consumers)
	wide, errWide := r.medianLatency(ctx, "1024", consumers)
	return fmt.Sprintf("The median latency is %s on 1 partition, and %s on 1,024", narrow, wide), errors.Join(errNarrow, errWide)
}

// medianLatency publishes 200 messages a second to some consumers of the SDK.
func (r *rig) medianLatency(ctx context.Context, topic string, consumers int) (time.Duration, error) {
	const count, interval = 2000, 5 * time.Millisecond
	ctx, stop := context.WithCancel(ctx)
	var consuming sync.WaitGroup
	defer consuming.Wait()
	defer stop()
	began := time.Now()
	latencies := make(chan time.Duration, 2*count)
	for i := range consumers {
		c, err := client.Connect(r.nodes[i%len(r.nodes)].URL())
		if err != nil {
			return 0, err
		}
		consuming.Go(func() {
			_ = c.Consume(ctx, topic, "g0", func(_ context.Context, d *client.Delivery) error { // A failure shows as missing messages.
				sent, err := time.ParseDuration(string(d.Body))
				latencies <- time.Since(began) - sent
				return err
			})
			_ = c.Close()
		})
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for range count {
		<-ticker.C
		if _, err := r.PublishAsync(ctx, client.Message{Topic: topic, Body: []byte(time.Since(began).String())}); err != nil {
			return 0, err
		}
	}
	all := make([]time.Duration, count)
	for i := range all {
		select {
		case all[i] = <-latencies:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	slices.Sort(all)
	return all[count/2].Round(10 * time.Microsecond), nil
}

func compareEmptyFetches(ctx context.Context, r *rig, count int) (string, error) {
	if err := r.createNarrowAndWide(ctx); err != nil {
		return "", err
	}
	var cost []time.Duration
	for _, topic := range []string{"1", "1024"} {
		before := r.sum(ctx, "process_cpu_seconds_total")
		for range count {
			if _, err := r.Fetch(ctx, topic, "g0", client.FetchOptions{}); err != nil {
				return "", err
			}
		}
		seconds := (r.sum(ctx, "process_cpu_seconds_total") - before) / float64(count)
		cost = append(cost, time.Duration(seconds*float64(time.Second)).Round(time.Microsecond))
	}
	return fmt.Sprintf("One takes %s of the nodes' CPU on 1 partition, and %s on 1,024", cost[0], cost[1]), nil
}

func pipelineReads(ctx context.Context, r *rig, count int) (string, error) {
	if err := r.create(ctx, "t", client.Settings{"partitions": "1"}, 0, nil); err != nil {
		return "", err
	}
	for range 50 { // So many that the first is on the disk only.
		if err := r.publishLarge(ctx); err != nil {
			return "", err
		}
	}
	return r.beginWithConnection(ctx, func(conn *nats.Conn) (string, error) {
		replies, err := pipeline(conn, count, always("detq.read.t"), `{"max":1}`)
		if err != nil {
			return "", err
		}
		answered, served := countLarge(replies, count)
		return fmt.Sprintf("%d were served, and %d refused", served, answered-served), nil
	})
}

func showBlockedKeys(ctx context.Context, r *rig, partitions int) (string, error) {
	const perPartition = 20
	if err := r.create(ctx, "t", client.Settings{"partitions": strconv.Itoa(partitions)}, 1, client.Settings{"backoff": "1h"}); err != nil {
		return "", err
	}
	for i := range partitions * perPartition {
		_, err := r.Publish(ctx, client.Message{Topic: "t", Key: strconv.Itoa(i), Body: largeBody, Partition: new(client.Partition(i % partitions))})
		if err != nil {
			return "", err
		}
		got, err := r.Fetch(ctx, "t", "g0", client.FetchOptions{})
		if err != nil {
			return "", err
		}
		if err := r.Nack(ctx, "failed", got...); err != nil {
			return "", err
		}
	}
	if err := r.begin(ctx); err != nil {
		return "", err
	}
	info, err := r.Group(ctx, "t", "g0")
	if err != nil {
		return "", err
	}
	if want := uint64(partitions * perPartition); info.Waiting != want {
		return "", fmt.Errorf("`group show` counts %d waiting messages of %d", info.Waiting, want)
	}
	return fmt.Sprintf("`group show` counts all %d waiting messages, and lists %d", info.Waiting, len(info.Blocked)), nil
}

func fanOut(ctx context.Context, r *rig, groups int) (string, error) {
	if err := r.create(ctx, "t", client.Settings{"partitions": "1"}, groups, client.Settings{"delivery": "at-most-once"}); err != nil {
		return "", err
	}
	return r.beginWithConnection(ctx, func(conn *nats.Conn) (string, error) {
		replies, err := pipeline(conn, groups, func(i int) string { return fmt.Sprintf("detq.fetch.g%d.t", i) }, `{"wait":"30s"}`)
		if err != nil {
			return "", err
		}
		if err := r.publishLarge(ctx); err != nil {
			return "", err
		}
		_, served := countLarge(replies, groups)
		return fmt.Sprint(served, " groups got the message"), nil
	})
}

func publishWithoutReplies(ctx context.Context, r *rig, count int) (string, error) {
	if err := r.create(ctx, "t", client.Settings{"partitions": "1"}, 0, nil); err != nil {
		return "", err
	}
	return r.beginWithConnection(ctx, func(conn *nats.Conn) (string, error) {
		for range count {
			if err := conn.Publish("detq.pub.t", smallBody); err != nil {
				return "", err
			}
		}
		// The reply to a last one comes behind all the others.
		err := localcluster.Retry(ctx, time.Minute, 100*time.Millisecond, func() error {
			reply, err := conn.Request("detq.pub.t", nil, time.Minute)
			if err == nil && strings.Contains(string(reply.Data), "error") {
				return errors.New(string(reply.Data))
			}
			return err
		})
		if err != nil {
			return "", err
		}
		info, err := r.Topic(ctx, "t")
		if err != nil {
			return "", err
		}
		return fmt.Sprint(info.Partitions[0].Next-2, " were stored"), nil
	})
}

// publishInCrowd has many of the SDK's clients publish a large message each, at one moment.
func publishInCrowd(ctx context.Context, r *rig, count int) (string, error) {
	if err := r.create(ctx, "t", client.Settings{"partitions": "1"}, 0, nil); err != nil {
		return "", err
	}
	var crowd []*client.Client
	for range count {
		c, err := client.Connect(r.nodes[0].URL())
		if err != nil {
			return "", err
		}
		defer func() { _ = c.Close() }()
		crowd = append(crowd, c)
	}
	if err := r.begin(ctx); err != nil {
		return "", err
	}
	var confirmed atomic.Int64
	var publishing sync.WaitGroup
	for _, c := range crowd {
		publishing.Go(func() {
			if _, err := c.Publish(ctx, client.Message{Topic: "t", Body: largeBody}); err == nil {
				confirmed.Add(1)
			}
		})
	}
	publishing.Wait()
	info, err := r.Topic(ctx, "t")
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%d were confirmed, and %d stored", confirmed.Load(), info.Partitions[0].Next-1), nil
}

func forwardTooMany(ctx context.Context, r *rig, count int) (string, error) {
	if err := r.create(ctx, "t", nil, 1, nil); err != nil {
		return "", err
	}
	return r.beginWithConnection(ctx, func(conn *nats.Conn) (string, error) {
		reply, err := conn.Request("detq.forward.g0.t", []byte(`{"publish":[`+strings.Repeat("{},", count-1)+`{}]}`), time.Minute)
		if err != nil {
			return "", err
		}
		if !strings.Contains(string(reply.Data), "too_large") {
			return "", fmt.Errorf("the reply is %s", reply.Data)
		}
		return "It is refused with `too_large`", nil
	})
}

// leaveRepliesUnread has clients ask for 60 large replies each, and read none.
func leaveRepliesUnread(ctx context.Context, r *rig, clients int) (string, error) {
	const readsEach = 60
	if err := r.create(ctx, "t", client.Settings{"partitions": "1"}, 0, nil); err != nil {
		return "", err
	}
	if err := errors.Join(r.publishLarge(ctx), r.begin(ctx)); err != nil {
		return "", err
	}
	var dialer net.Dialer
	for i := range clients {
		conn, err := dialer.DialContext(ctx, "tcp", r.nodes[0].Listen)
		if err != nil {
			return "", err
		}
		defer func() { _ = conn.Close() }()
		_, err = fmt.Fprintf(conn, "CONNECT {\"verbose\":false,\"headers\":true}\r\nSUB deaf.%d 1\r\n%s",
			i, strings.Repeat(fmt.Sprintf("PUB detq.read.t deaf.%d 2\r\n{}\r\n", i), readsEach))
		if err != nil {
			return "", err
		}
		// Reads are served in order, so this one's reply comes after theirs.
		if _, err := r.Read(ctx, "t", 0, client.AtOffset(1), 1); err != nil {
			return "", err
		}
	}
	return "Another client's reads were served meanwhile", nil
}

func abandonFetches(ctx context.Context, r *rig, count int) (string, error) {
	if err := r.create(ctx, "t", nil, 1, nil); err != nil {
		return "", err
	}
	return r.beginWithConnection(ctx, func(conn *nats.Conn) (string, error) {
		if _, err := pipeline(conn, count, always("detq.fetch.g0.t"), `{"wait":"60s"}`); err != nil {
			return "", err
		}
		_, _ = conn.Request("detq.fetch.g0.t", nil, time.Minute) // Whatever its reply, the node has taken the others by then.
		conn.Close()
		left := time.Now()
		_, err := r.Fetch(ctx, "t", "g0", client.FetchOptions{})
		return fmt.Sprint("Another client's fetch was answered after ", time.Since(left).Round(time.Millisecond)), err
	})
}
