package plan

import (
	"fmt"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/sim/internal/scenario"
)

// A limit is one field of [machine.Limits], under the name that scenarios give it.
// It is either a count within a range, or a duration.
type limit struct {
	name        string
	count       *int
	least, most int
	duration    *time.Duration
}

func limitsOf(l *machine.Limits) []limit {
	const mib = 1 << 20
	count := func(name string, field *int, least, most int) limit { return limit{name, field, least, most, nil} }
	return []limit{
		count("sector-bytes", &l.SectorBytes, 64, 4096),
		count("wal-bytes", &l.WALBytes, 256, 16*mib),
		count("bulk-bytes", &l.BulkBytes, 1, 16*mib),
		count("bulk-frame-bytes", &l.BulkFrameBytes, 1, mib),
		count("segment-bytes", &l.SegmentBytes, 1, 64*mib),
		count("index-bytes", &l.IndexBytes, 1, mib),
		count("chunk-bytes", &l.ChunkBytes, 256, mib),
		count("pulls", &l.Pulls, 1, 64),
		count("log-bytes", &l.LogBytes, 1, 1024*mib),
		count("batch-bytes", &l.BatchBytes, 1, mib),
		count("reply-bytes", &l.ReplyBytes, 1, mib),
		count("pending-bytes", &l.PendingBytes, 4096, 1024*mib),
		count("window-bytes", &l.WindowBytes, 1, 1024*mib),
		count("reply-room-bytes", &l.ReplyRoomBytes, 1, 1024*mib),
		count("read-bytes", &l.ReadBytes, 1, 1024*mib),
		count("figures-per-step", &l.FiguresPerStep, 1, mib),
		count("images-per-step", &l.ImagesPerStep, 1, mib),
		count("dedup-ids", &l.DedupIDs, 1, 4*mib),
		count("delayed", &l.Delayed, 1, 4*mib),
		count("part-runs", &l.PartRuns, 1, 4096),
		count("outbox-bytes", &l.OutboxBytes, 1, 64*mib),
		count("spans", &l.Spans, 12, 4096),
		count("leased", &l.Leased, 1, mib),
		count("held", &l.Unsettled, 1, 4*mib),
		count("recent-changes", &l.RecentChanges, 1, 4096),
		count("uncommitted-bytes", &l.UncommittedBytes, 256, 64*mib),
		count("producers", &l.Producers, 1, 4*mib),
		count("move-rate", &l.MoveRate, 1024, 1024*mib),
		count("scrub-rate", &l.ScrubRate, 1024, 1024*mib),
		count("sift-bytes", &l.SiftBytes, 1, 1024*mib),
		{name: "sift-every", duration: &l.SiftEvery},
		{name: "scrub-rest", duration: &l.ScrubRest},
		{name: "stall-after", duration: &l.StallAfter},
		{name: "steady-after", duration: &l.SteadyAfter},
		{name: "rebuild-after", duration: &l.RebuildAfter},
	}
}

func setLimit(l *machine.Limits, o scenario.Option) error {
	var names []string
	for _, limit := range limitsOf(l) {
		names = append(names, limit.name)
		if limit.name == o.Name {
			return limit.set(o.Value)
		}
	}
	return fmt.Errorf("there is no limit %s; the limits are %s", api.Quote(o.Name), strings.Join(names, ", "))
}

func (l limit) set(value string) error {
	if l.duration != nil {
		*l.duration, _ = scenario.ParseDuration(value)
		if *l.duration < 100*time.Millisecond {
			return fmt.Errorf("%s is %s; give a duration of 100ms or more", l.name, api.Quote(value))
		}
		return nil
	}
	var size api.Size
	if size.UnmarshalText([]byte(value)) != nil || size < api.Size(l.least) || size > api.Size(l.most) {
		return fmt.Errorf("%s is %s; give %d to %d", l.name, api.Quote(value), l.least, l.most)
	}
	*l.count = int(size)
	return nil
}

// addLimits makes the limits small, so that a short run rolls its WAL, seals segments, needs
// snapshots and fills its buffers. The very smallest cost much time, and come less often.
func (g *generator) addLimits(rng RNG, storageOnly bool) {
	l := newLine("limits")
	set := func(name string, choices ...string) {
		if value := Pick(rng, choices...); value != "" { // The empty choice leaves production's limit.
			l.text(name, value)
		}
	}
	sector := Pick(rng, 64, 64, 512)
	l.number("sector-bytes", sector).number("wal-bytes", sector*Pick(rng, 16, 64, 128, 128, 256, 256, 512, 512))
	set("segment-bytes", "512", "4KiB", "4KiB", "64KiB")
	set("index-bytes", "1", "200", "2KiB")
	set("chunk-bytes", "512", "4KiB", "64KiB")
	set("pulls", "1", "4", "")
	set("log-bytes", "1", "")
	set("batch-bytes", "64", "1KiB", "", "")
	set("uncommitted-bytes", "2KiB", "", "", "")
	set("part-runs", "1", "2", "6", "")
	set("read-bytes", "1", "", "")
	set("figures-per-step", "1", "8", "", "")
	set("recent-changes", "1", "4", "")
	set("sift-bytes", "1", "1KiB", "")
	set("sift-every", "200ms", "2s", "")
	set("move-rate", "64KiB", "")
	set("scrub-rate", "256KiB", "")
	set("scrub-rest", "3s", "10s", "10s", "10s")
	set("stall-after", "500ms", "")
	set("steady-after", "1s", "3s", "")
	set("rebuild-after", "1s", "5s", "")
	if !storageOnly { // The limits below cause refusals, which a service would not see in production.
		set("reply-bytes", "1KiB", "8KiB", "8KiB", "", "", "", "", "")
		if g.Pipeline == nil { // The pipeline's idle workers would take up all the room for fetches.
			set("pending-bytes", "20KiB", "", "", "")
		}
		set("reply-room-bytes", "4KiB", "1MiB", "", "")
		set("dedup-ids", "60", "", "", "")
		set("delayed", "2", "", "")
		set("outbox-bytes", "100", "", "")
		set("spans", "12", "")
		set("leased", "16", "", "", "", "")
		set("held", "24", "", "", "")
	}
	set("images-per-step", "1", "")
	set("window-bytes", "1", "1KiB", "", "")
	if rng.OneIn(2) { // Few of a run's bytes are messages, and yet its WAL files are to be kept.
		set("bulk-bytes", "1", "1", "256")
		set("bulk-frame-bytes", "1")
	}
	g.set(l.Line)
}
