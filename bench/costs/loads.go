package main

import (
	"bytes"
	"context"
)

// A load sets its cluster up, calls [rig.begin], and does its work at some size. It returns what it has found, for people to read.
type load struct {
	name   string
	size   int
	memory string // Each node's budget. Empty means 512MiB.
	disk   string // The size of each node's disk, as mount takes it. Empty means that of the temporary directory.
	run    func(ctx context.Context, r *rig, size int) (string, error)
}

// loads has each load at its full size. docs/sizing.md says what each does.
var loads = []load{
	{name: "stragglers", size: 10_000, disk: "500m", run: passStragglers(false)},
	{name: "stragglers-max-bytes", size: 10_000, run: passStragglers(true)},
	{name: "delays", size: 10_000_000, memory: "1GiB", run: rebuildDelays},
	{name: "scrape", size: 1_000_000, run: scrapeDelays},
	{name: "ids", size: 10_000_000, run: fillDedupWindow},
	{name: "lagging", size: 1024, run: catchUp},
	{name: "topics", size: 50_000, memory: "2GiB", run: createTopics},
	{name: "topics-refused", size: 50_000, run: createTopicsUntilRefused},
	{name: "groups", size: 100, run: createGroups},
	{name: "writes", size: 500_000, run: countWrites},
	{name: "waiting", size: 2000, run: holdFetches},
	{name: "consumers", size: 100, run: compareLatency},
	{name: "urgent", size: 5_000_000, run: passBacklog},
	{name: "filter", size: 1_000_000, run: filterBacklog},
	{name: "rate", size: 20, run: holdRate(1, false)},
	{name: "rate-spread", size: 20, run: holdRate(8, false)},
	{name: "rate-failover", size: 20, run: holdRate(8, true)},
	{name: "empty", size: 10_000, run: compareEmptyFetches},
	{name: "reads", size: 4000, run: pipelineReads},
	{name: "blocked", size: 64, run: showBlockedKeys},
	{name: "fan-out", size: 500, run: fanOut},
	{name: "no-reply", size: 200_000, run: publishWithoutReplies},
	{name: "crowd", size: 300, run: publishInCrowd},
	{name: "forward", size: 2_600_000, run: forwardTooMany},
	{name: "deaf", size: 40, run: leaveRepliesUnread},
	{name: "subscriptions", size: 100, run: subscribeInStorm},
	{name: "gone", size: 32_768, run: abandonFetches},
	{name: "users", size: 10_000, run: checkUsers},
	{name: "certificate", size: 8192, run: checkCertificate},
}

var (
	largeBody = bytes.Repeat([]byte("x"), 1<<20)
	smallBody = largeBody[:1<<10]
)
