package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	topic     = "bench"
	subject   = "detq.pub." + topic // JetStream's stream listens on it too, so both get the same bytes.
	roundTime = 5 * time.Minute
)

// A system is one of the queues under test.
type system interface {
	name() string
	command(ctx context.Context, self node, all []node) (*exec.Cmd, error)
	// create makes the topic with three replicas, and returns its leader's name. It is tried until it works.
	create(ctx context.Context, conn *nats.Conn) (leader string, err error)
	stored(ctx context.Context, conn *nats.Conn) (uint64, error)
}

type node struct{ name, dir, listen, cluster string }

func newNodes(ctx context.Context, dir string) ([]node, error) {
	var addresses []string
	for range 6 {
		socket, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer func() { _ = socket.Close() }() // Held until all are chosen, so that they differ.
		addresses = append(addresses, socket.Addr().String())
	}
	var nodes []node
	for i, name := range []string{"a", "b", "c"} {
		nodes = append(nodes, node{name, dir + "/" + name, addresses[i], addresses[3+i]})
	}
	return nodes, nil
}

// measure runs one round on a fresh cluster, and returns the messages confirmed per second.
func measure(ctx context.Context, s system, dir string, o options) (rate float64, err error) {
	ctx, cancel := context.WithTimeout(ctx, roundTime)
	var processes []*exec.Cmd
	defer func() {
		cancel()
		for _, p := range processes {
			_ = p.Wait() // It has been killed.
		}
		err = errors.Join(err, os.RemoveAll(dir))
	}()
	nodes, err := newNodes(ctx, dir)
	if err != nil {
		return 0, err
	}
	for _, n := range nodes {
		p, err := s.command(ctx, n, nodes)
		if err == nil {
			err = p.Start()
		}
		if err != nil {
			return 0, err
		}
		processes = append(processes, p)
	}
	conn, err := connectToLeader(ctx, s, nodes)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	warmUp := o.messages / 10
	if _, err := publish(ctx, conn, o, 0, warmUp); err != nil {
		return 0, err
	}
	took, err := publish(ctx, conn, o, warmUp, o.messages)
	if err != nil {
		return 0, err
	}
	if stored, err := s.stored(ctx, conn); err != nil || stored != uint64(warmUp+o.messages) {
		return 0, errors.Join(err, fmt.Errorf("%d messages were confirmed, and %d are stored", warmUp+o.messages, stored))
	}
	return float64(o.messages) / took.Seconds(), nil
}

// connectToLeader gives each system its best case: no hop between the client's node and the leader.
func connectToLeader(ctx context.Context, s system, nodes []node) (*nats.Conn, error) {
	const tries = 300
	var err error
	for try := 0; try < tries && ctx.Err() == nil; try++ {
		time.Sleep(100 * time.Millisecond)
		var conn *nats.Conn
		if conn, err = nats.Connect(nodes[0].listen); err != nil {
			continue
		}
		var leader string
		leader, err = s.create(ctx, conn)
		conn.Close()
		for _, n := range nodes {
			if n.name == leader {
				return nats.Connect(n.listen)
			}
		}
	}
	return nil, fmt.Errorf("the cluster did not come up: %w", errors.Join(err, ctx.Err()))
}

// publish sends n messages after the first ones, and checks that each gets the offset that is its due.
func publish(ctx context.Context, conn *nats.Conn, o options, first, n int) (time.Duration, error) {
	js, err := jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(o.pending))
	if err != nil {
		return 0, err
	}
	defer js.CleanupPublisher()
	futures := make(chan jetstream.PubAckFuture, 2*o.pending)
	checked := make(chan error, 1)
	go func() { checked <- checkOffsets(ctx, futures, uint64(first)) }()
	started := time.Now()
	for i := first; i < first+n && err == nil; i++ {
		body := make([]byte, o.bodyBytes)
		binary.BigEndian.PutUint64(body, uint64(i))
		opts := []jetstream.PublishOpt{jetstream.WithStallWait(time.Minute)}
		if o.ids {
			opts = append(opts, jetstream.WithMsgID(strconv.Itoa(i)))
		}
		var future jetstream.PubAckFuture
		if future, err = js.PublishAsync(subject, body, opts...); err == nil {
			futures <- future
		}
	}
	close(futures)
	err = errors.Join(err, <-checked)
	return time.Since(started), err
}

func checkOffsets(ctx context.Context, futures <-chan jetstream.PubAckFuture, last uint64) (err error) {
	for future := range futures {
		if last++; err != nil {
			continue
		}
		select {
		case ack := <-future.Ok():
			if ack.Sequence != last {
				err = fmt.Errorf("message %d was stored at %d", last, ack.Sequence)
			}
		case err = <-future.Err():
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}
