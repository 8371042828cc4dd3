package main

import (
	"context"
	"slices"
	"syscall"
)

// The places of the systems in a result.
const (
	nobody = iota // As a peer: the target is a plain number.
	byDefault
	syncAlways
	contenders
)

// A work gives one value for each of its figures.
type work struct {
	name    string
	run     func(context.Context, *cluster) ([]float64, error)
	figures []figure
}

// A figure has a target: a bound on its ratio to a peer's, or on itself.
type figure struct {
	label, unit string
	peer        int
	least, most float64 // At most one is set. With neither it has no target.
	none        bool    // It must be zero.
}

const smallBody, largeBody = 128, 1024

var allWorks = slices.Concat(comparisons, growths)

var comparisons = []work{
	{"one", waitingPublishers(1), []figure{
		{label: "One publisher, waiting for each reply", unit: "/s", peer: syncAlways, least: 1.5},
		{label: "Its 99th percentile", unit: " ms", peer: syncAlways, most: 1},
	}},
	{"many", waitingPublishers(64), []figure{
		{label: "64 such publishers, plain NATS", unit: "/s", peer: syncAlways, least: 2},
		{label: "Their 99th percentile", unit: " ms", peer: syncAlways},
	}},
	{"async", asyncPublisher, []figure{{label: "nats.go `PublishAsync`", unit: "/s", peer: syncAlways, least: 2}}},
	{"best", bestPublisher(smallBody), []figure{{label: "Best client", unit: "/s", peer: byDefault, least: 2}}},
	{"large", bestPublisher(largeBody), []figure{{label: "The same at 1 KiB", unit: "/s", peer: byDefault, least: 1}}},
	{"drain", drainBacklog, []figure{{label: "Drain a backlog, with acks", unit: "/s", peer: byDefault, least: 2}}},
	{"through", publishAndConsume, []figure{{label: "Publish, consume and ack at once", unit: "/s", peer: byDefault, least: 2}}},
	{"kill", failover(syscall.SIGKILL), []figure{{label: "Gap in confirmations after SIGKILL of the leader", unit: " s", peer: byDefault, most: 0.1}}},
	{"stop", failover(syscall.SIGSTOP), []figure{{label: "The same after SIGSTOP", unit: " s", peer: byDefault, most: 0.25}}},
	{"idle", idleTopics, []figure{
		{label: "CPU per node, 1,000 idle partitions", unit: "% of a core", peer: byDefault, most: 0.1},
		{label: "Memory per node, the same", unit: " MiB", peer: byDefault, most: 0.5},
	}},
	{"backlog", backlogMemory, []figure{{label: "Memory per node, a backlog of 2 million", unit: " MiB", peer: byDefault, most: 2}}},
}

var growths = []work{
	{"partitions", busyPartitions, []figure{{label: "64 busy partitions, against one", unit: "×", least: 0.8}}},
	{"keys", orderedKeys, []figure{{label: "`order key` over 10,000 keys, against `none`", unit: "×", least: 0.5}}},
	{"secure", securedPublisher, []figure{
		{label: "The SDK with TLS, users and encryption", unit: "/s"},
		{label: "That rate, against none of them", unit: "×", least: 0.7},
	}},
	{"crowd", idleCrowd, []figure{
		{label: "CPU per node, 10,000 idle partitions", unit: "% of a core", most: 5},
		{label: "Until all have leaders again after a node's death", unit: " s", most: 3},
	}},
	{"deep", deepBacklog, []figure{
		{label: "Memory with a backlog of 20 million, against 2", unit: "×", most: 1.25},
		{label: "Restart time, the same", unit: "×", most: 1.25},
		{label: "Restart time with 20 million", unit: " s"},
	}},
	{"soak", soak, []figure{
		{label: "Five minutes at half the top rate", unit: "/s"},
		{label: "That rate, against what was offered", unit: "×", least: 0.99},
		{label: "Memory in the last third, against the first", unit: "×", most: 1.1},
		{label: "Median latency", unit: " ms"},
		{label: "99th percentile, against that", unit: "×", most: 5},
		{label: "Elections, also at full load", none: true},
	}},
	{"flood", flood, []figure{
		{label: "Offered twice what it takes: confirmed", unit: "/s"},
		{label: "Refused with a retryable error", unit: "/s"},
		{label: "Not sent, since the publisher was slowed", unit: "/s"},
		{label: "Left with no answer or another error", none: true},
		{label: "Peak memory of a node", unit: " MiB"},
		{label: "That peak, against the first half's", unit: "×", most: 1.25},
	}},
}
