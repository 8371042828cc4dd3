package scripted

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	lin "github.com/detq/detq/linearizability"
	"github.com/detq/detq/sim/internal/fault"
	"github.com/detq/detq/sim/internal/plan"
)

func TestAWaitingFetchWakesAtOnce(t *testing.T) {
	play(t, 3, nil, func(s *script) {
		_, b, _ := s.cast()
		s.via(b)
		var held []api.Message
		for _, step := range []struct {
			due time.Duration
			act func()
		}{
			{0, func() { s.confirm(1) }},
			{0, func() { s.answer(wire.Release, held...) }},
			{100 * time.Millisecond, func() { s.answer(wire.Nack, held...) }},
			{plan.GroupLease - 300*time.Millisecond, func() {}},
		} {
			var at time.Duration
			join := s.meanwhile(func(s *script) {
				held = s.Fetch(s.Proc, longPoll(), 1)
				at = s.Now()
			})
			s.Sleep(300 * time.Millisecond)
			due := s.Now() + step.due
			step.act()
			join()
			s.require(len(held) == 1 && at-due < 100*time.Millisecond, "it got %d messages, %s late", len(held), at-due)
		}
	})
}

func TestAFetchWhoseClientHasGoneCostsNoAttempt(t *testing.T) {
	play(t, 3, nil, func(s *script) {
		s.meanwhile(func(s *script) {
			s.Clock.After(time.Second, s.Connect().Close)
			s.Fetch(s.Proc, longPoll(), 1)
		})()
		s.confirm(1)
		s.Sleep(500 * time.Millisecond)
		got := s.Fetch(s.Proc, &api.Fetch{Topic: orders, Group: billing}, 1)
		s.require(len(got) == 1 && got[0].Attempt == 1, "got %+v", got)
	})
}

// A second copy of a fetch that had been told "empty" leased the next message to nobody.
func TestALateCopyOfAnEmptyFetchLeasesNothing(t *testing.T) {
	play(t, 3, nil, func(s *script) {
		_, b, _ := s.cast()
		s.via(b)
		rates := &s.Net.Weather
		rates.Duplicate = 1
		rates.Delay = 0.3
		rates.MaxDelay = fault.DefaultMaxDelay
		s.Excuses.StaleClocks = true
		for range 20 {
			s.Fetch(s.Proc, &api.Fetch{Topic: orders, Group: billing}, 1)
			s.confirm(1)
			s.Sleep(fault.DefaultMaxDelay)
			got := s.take(1)
			s.require(got[0].Attempt == 1, "offset %d came as attempt %d", got[0].Offset, got[0].Attempt)
			s.answer(wire.Ack, got...)
		}
	})
}

// Waiting fetches used up a front end's memory, and shut out the publishes that they waited for.
func TestNoKindOfRequestShutsOutAnother(t *testing.T) {
	play(t, 1, func(p *plan.Plan) { p.Limits.PendingBytes = 16 << 10 }, func(s *script) {
		s.createScratch(nil, nil)
		for range 20 {
			s.meanwhile(func(s *script) {
				s.try(&api.Fetch{Topic: scratch, Group: billing, Wait: api.Duration(2 * time.Second)})
			})
			s.Sleep(time.Millisecond)
		}
		s.require(s.Publish(s.Proc, s.message(), 1).Outcome == lin.Done, "a publish got %v", s.Last)
		s.Sleep(3 * time.Second)

		resume := s.Hosts[0].StallDisk()
		for range 200 {
			s.meanwhile(func(s *script) { s.Publish(s.Proc, s.message(), 1) })
			s.Sleep(time.Millisecond)
		}
		last := s.message()
		last.Body = make([]byte, 100) // One that is smaller than those refused might still fit.
		s.Publish(s.Proc, last, 1)
		s.failure(api.TooManyRequests)
		s.Clock.After(100*time.Millisecond, resume)
		s.require(len(s.Fetch(s.Proc, longPoll(), 1)) == 1, "a fetch got %v", s.Last)
	})
}

// A read whose messages were trimmed while it waited for the disk said that the partition ended there.
func TestAReadOvertakenByRetentionGoesOn(t *testing.T) {
	play(t, 1, func(p *plan.Plan) { p.Limits.WALBytes = 4096 }, func(s *script) {
		s.createScratch(api.Settings{"retain": "0s"}, nil)
		s.put(scratch, 100)
		s.Plan.SyncTime = 20 * time.Millisecond
		for range 20 {
			held := s.fetchScratch(1)
			join := s.meanwhile(func(s *script) { s.settleScratch(wire.Ack, held...) })
			got := s.MustSend(s.Proc, &api.Read{Topic: scratch, Max: new(1)}).(*api.Messages)
			s.require(len(got.Messages) == 1, "a read got nothing of a partition that ends at %d", got.Next)
			join()
		}
	})
}

// A fetch that was still reading past a stuck key when its front end gave up would lease to nobody.
func TestALongLookPastAStuckKeyCostsNoAttempt(t *testing.T) {
	slow := func(p *plan.Plan) {
		p.Limits.WALBytes = 1024
		p.Limits.ReplyBytes = 40
	}
	play(t, 1, slow, func(s *script) {
		s.createScratch(nil, api.Settings{"backoff": "1h"})
		for _, key := range append(slices.Repeat([]string{"stuck"}, 400), "other") {
			s.MustSend(s.Proc, &api.Publish{Topic: scratch, Record: wire.Record{Key: key}})
		}
		s.settleScratch(wire.Nack, s.fetchScratch(1)...)
		s.Plan.SyncTime = 40 * time.Millisecond
		s.try(&api.Fetch{Topic: scratch, Group: billing})
		s.require(strings.Contains(s.failure(api.Unavailable), "still reading past"), "got %v", s.Last)
		s.try(&api.Fetch{Topic: scratch, Group: billing, Wait: api.Duration(time.Minute)})
		got, ok := s.Last.(*api.Messages)
		s.require(ok && len(got.Messages) == 1 && got.Messages[0].Attempt == 1, "got %+v", s.Last)
	})
}

func TestAnOldLeadersExpiryDoesNotEndAnExtendedLease(t *testing.T) {
	play(t, 3, nil, func(s *script) {
		a, b, _ := s.cast()
		s.via(b)
		s.confirm(1)
		held := s.Fetch(s.Proc, &api.Fetch{Topic: orders, Group: billing, Lease: api.Duration(4 * time.Second)}, 1)
		heal := s.faults.Isolate(a)
		s.Settle(s.Proc, api.Settle{Topic: orders, Group: billing, Verb: wire.Extend, Lease: api.Duration(time.Minute)}, held)
		s.Sleep(5 * time.Second)
		heal()
		s.require(len(s.Fetch(s.Proc, longPoll(), 1)) == 0, "the message came again")
		s.answer(wire.Ack, held...)
	})
}

func TestADeadLetterOutlivesAFullDLQRetentionAndAFailover(t *testing.T) {
	play(t, 3, func(p *plan.Plan) {
		p.Limits.WALBytes = 1024
		p.Limits.SegmentBytes = 256
	}, func(s *script) {
		s.MustSend(s.Proc, &api.Admin{Action: api.TopicCreate, Topic: "full", Settings: api.Settings{"max-bytes": "1"}})
		s.put("full", 1)
		s.createScratch(api.Settings{"retain": "0s"}, api.Settings{"max-attempts": "1", "dlq": "full"})
		s.put(scratch, 30)
		held := s.fetchScratch(30)
		s.settleScratch(wire.Nack, held[0])
		s.settleScratch(wire.Ack, held[1:]...)
		s.confirm(30) // For checkpoints.
		before := s.partitions(scratch)[0]
		s.require(before.First == 31 && before.Outbox == 1, "got %+v", before)

		restart := s.Host(before.Leader).PowerCut()
		s.MustSend(s.Proc, &api.Admin{Action: api.TopicUpdate, Topic: "full", Settings: api.Settings{"max-bytes": "none"}})
		s.await("the outbox to empty", func() bool { return s.partitions(scratch)[0].Outbox == 0 })
		got := s.ReadAll(s.Proc, "full", 0)
		s.require(len(got) == 2 && string(got[1].Body) == string(held[0].Body), "got %+v", got)
		restart()
	})
}

func TestARedriveDoesNotPinADLQThatOthersConsume(t *testing.T) {
	play(t, 1, nil, func(s *script) {
		s.MustSend(s.Proc, &api.Admin{Action: api.TopicCreate, Topic: "errors", Settings: api.Settings{"retain": "0s"}})
		s.createScratch(nil, api.Settings{"dlq": "errors"})
		s.put(scratch, 2)
		s.settleScratch(wire.Reject, s.fetchScratch(2)...)
		s.DeadLetters(s.Proc, scratch, billing)
		redrive := &api.Admin{Action: api.GroupRedrive, Topic: scratch, Group: billing, Count: new(1)}
		s.require(s.MustSend(s.Proc, redrive).(*api.Redriven).Count == 1 && s.partitions("errors")[0].First <= 2,
			"the other dead letter is gone")

		s.MustSend(s.Proc, &api.Admin{Action: api.GroupCreate, Topic: "errors", Group: "ops",
			Settings: api.Settings{"delivery": "at-most-once"}})
		s.put("errors", 3)
		s.MustSend(s.Proc, &api.Fetch{Topic: "errors", Group: "ops", Max: new(10)})
		s.require(s.partitions("errors")[0].First == 6 && s.MustSend(s.Proc, redrive).(*api.Redriven).Count == 0,
			"got %+v", s.partitions("errors"))
	})
}

func TestAFollowerCatchesUpOnATrimmedPartition(t *testing.T) {
	play(t, 3, func(p *plan.Plan) {
		p.Limits.WALBytes = 1024
		p.Limits.SegmentBytes = 256
	}, func(s *script) {
		s.createScratch(api.Settings{"retain": "0s"}, nil)
		s.put(scratch, 5)
		a := s.Host(s.partitions(scratch)[0].Leader)
		b := s.Except(a)[0]
		c := s.Except(a)[1]
		s.via(a)
		restart := c.Crash()
		s.put(scratch, 75)
		for left := 60; left > 0; {
			got := s.fetchScratch(left)
			s.settleScratch(wire.Ack, got...)
			left -= len(got)
		}
		restart()
		s.await("a snapshot", func() bool { return s.checkers.Healthy() && counters(c).SnapshotsInstalled > 0 })

		// Leave c the only one with the last message, so that it must lead.
		restart = b.PowerCut()
		s.put(scratch, 1)
		restartA := a.PowerCut()
		c.PowerCut()()
		restart()
		s.via(c)
		got := s.ReadAll(s.Proc, scratch, 0)
		s.require(len(got) == 21 && got[0].Offset == 61 && s.partitions(scratch)[0].Leader == c.Name, "got %d messages", len(got))
		restartA()
	})
}

func TestAForwardNeedsAllItsTargets(t *testing.T) {
	play(t, 3, nil, func(s *script) {
		s.createScratch(nil, nil)
		for _, topic := range []string{"kept", "doomed"} {
			s.MustSend(s.Proc, &api.Admin{Action: api.TopicCreate, Topic: topic, Settings: api.Settings{"max-bytes": "1"}})
		}
		s.put("doomed", 1)
		s.put(scratch, 1)
		forward := &api.Forward{Topic: scratch, Group: billing, Receipt: s.fetchScratch(1)[0].Receipt,
			Publish: []api.Outgoing{{Topic: "kept"}, {Topic: "missing"}}}
		s.try(forward)
		s.require(strings.Contains(s.failure(api.TopicNotFound), "detq topic create missing"), "got %v", s.Last)

		s.MustSend(s.Proc, &api.Admin{Action: api.TopicCreate, Topic: "brief", Settings: api.Settings{"ttl": "1s"}})
		forward.Publish[1] = api.Outgoing{Topic: "brief", Delay: api.Duration(time.Second)}
		s.try(forward)
		s.failure(api.BadRequest)

		forward.Publish[1] = api.Outgoing{Topic: "doomed"}
		for range 2 {
			s.Conn = nil
			s.require(s.MustSend(s.Proc, forward).(*api.Forwarded).Result == "ok", "the forward failed")
		}
		s.MustSend(s.Proc, &api.Admin{Action: api.TopicDelete, Topic: "doomed"})
		s.await("the outbox to empty", func() bool { return s.partitions(scratch)[0].Outbox == 0 })
		s.require(s.MustSend(s.Proc, forward).(*api.Forwarded).Result == "ok", "it no longer gets its first answer")
		s.require(s.partitions(scratch)[0].Abandoned == 1 && s.partitions("kept")[0].Next == 2, "got %+v", s.partitions(scratch))
	})
}

func TestDeletingAGroupEndsItsFetchesAndItsReceipts(t *testing.T) {
	for _, partitions := range []api.SettingValue{"1", "3"} {
		play(t, 3, nil, func(s *script) {
			s.createScratch(api.Settings{"partitions": partitions}, nil)
			s.put(scratch, 1)
			held := s.fetchScratch(1)
			join := s.meanwhile(func(s *script) {
				s.try(&api.Fetch{Topic: scratch, Group: billing, Wait: api.Duration(time.Minute)})
				s.failure(api.GroupNotFound)
			})
			s.Sleep(time.Second)
			deletedAt := s.Now()
			s.MustSend(s.Proc, &api.Admin{Action: api.GroupDelete, Topic: scratch, Group: billing})
			join()
			s.require(s.Now()-deletedAt < 500*time.Millisecond, "the fetch waited on for %s", s.Now()-deletedAt)

			s.MustSend(s.Proc, &api.Admin{Action: api.GroupCreate, Topic: scratch, Group: billing})
			got := s.MustSend(s.Proc, &api.Settle{Topic: scratch, Group: billing, Verb: wire.Ack,
				Receipts: []api.Receipt{held[0].Receipt}}).(*api.Settled)
			s.require(got.Results[0] == "lease_lost" && len(s.fetchScratch(1)) == 1, "the old receipt got %v", got)
		})
	}
}

func TestMessagesExpireAndStepAsideWithNobodyFetching(t *testing.T) {
	play(t, 3, nil, func(s *script) {
		s.createScratch(api.Settings{"retain": "0s"}, nil)
		for _, record := range []wire.Record{{TTL: time.Second}, {Delay: time.Hour}, {TTL: 5 * time.Second}, {}} {
			s.MustSend(s.Proc, &api.Publish{Topic: scratch, Record: record})
		}
		s.Sleep(7 * time.Second)
		info := s.GroupInfo(s.Proc, scratch, billing)
		s.require(info.Expired == 2 && info.Waiting == 1 && info.Ready == 1 && s.partitions(scratch)[0].First == 2, "got %+v", info)
	})
}

func TestAGroupStartsAndSeeksByTime(t *testing.T) {
	play(t, 3, func(p *plan.Plan) {
		p.Limits.WALBytes = 1024
		p.Limits.SegmentBytes = 256
	}, func(s *script) {
		s.MustSend(s.Proc, &api.Admin{Action: api.TopicCreate, Topic: scratch})
		s.put(scratch, 40)
		all := s.ReadAll(s.Proc, scratch, 0)
		s.createScratch(nil, api.Settings{"start": api.SettingValue(all[9].Published.Format(time.RFC3339Nano))})
		s.require(s.fetchScratch(1)[0].Offset == 10, "the group did not start at offset 10")
		s.MustSend(s.Proc, &api.Admin{Action: api.GroupSeek, Topic: scratch, Group: billing, To: new(api.PositionAt(all[4].Published.Add(1)))})
		s.require(s.fetchScratch(1)[0].Offset == 6, "the group did not go on at offset 6")
	})
}
