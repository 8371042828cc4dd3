package core

import (
	"slices"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/wire"
)

// statsReports are the reports of a node's figures: those of the partitions that it leads, and the counts from those that it has led.
// A report waits for neither the disk nor other nodes, so it works when they do not. It is gathered over as many steps as it takes.
type statsReports struct {
	running *statsReport
	waiting []caller // They have asked since that one began, and share the next.
	// ageReads counts the reads of the disk that the running report has started.
	ageReads int
	censuses int // Counts those that it has started.
}

// A statsReport is the figures so far, and how far they have got.
type statsReport struct {
	callers []caller
	stats   wire.NodeStats

	topic     *catalog.Topic // The topic whose turn it is, or nil at the end.
	partition int            // Its next partition.
	totals    wire.TopicTotals
}

// ReportStats answers a call that asks for the node's figures.
func (b *Broker) ReportStats(from wire.NodeID, call wire.CallID) {
	c := caller{from, call}
	reports := &b.reports
	isRepeat := slices.Contains(reports.waiting, c) || reports.running != nil && slices.Contains(reports.running.callers, c)
	if isRepeat || len(reports.waiting) >= maxCalls {
		return
	}
	reports.waiting = append(reports.waiting, c)
	b.startReport()
}

func (b *Broker) startReport() {
	reports := &b.reports
	if reports.running != nil || len(reports.waiting) == 0 {
		return
	}
	report := &statsReport{callers: reports.waiting}
	*reports = statsReports{running: report}
	report.turnTo(b.catalog.TopicAfter(0))
	b.continueReport()
}

func (r *statsReport) turnTo(topic *catalog.Topic) {
	r.topic = topic
	r.partition = 0
	if topic != nil {
		r.totals = wire.TopicTotals{Topic: topic.ID, Groups: make([]wire.GroupTotals, len(topic.Groups))}
	}
}

// continueReport adds one step's worth of figures to the running report, and answers its callers if that completes it.
func (b *Broker) continueReport() {
	r := b.reports.running
	for work := 0; r.topic != nil; work += 1 + len(r.totals.Groups) {
		if work >= b.cfg.Limits.FiguresPerStep {
			b.env.Later(b.continueReport)
			return
		}
		if p := b.partitions[wire.ShardOf(r.topic.ID, wire.Partition(r.partition))]; p != nil && p.leader != nil {
			p.collectActivity()
			p.leader.addTotals(&r.totals, r.topic)
		}
		r.partition++
		if r.partition >= len(r.topic.Placement) {
			r.finishTopic(b.activity[r.topic.ID])
			r.turnTo(b.catalog.TopicAfter(r.topic.ID))
		}
	}
	for _, c := range r.callers {
		b.answer(c, &r.stats)
	}
	b.reports.running = nil
	b.startReport()
}

// finishTopic adds the present topic to the report, unless the node has never led any of its partitions.
func (r *statsReport) finishTopic(activity *topicActivity) {
	if activity == nil || !r.topic.HasReplicas() {
		return
	}
	for i, group := range r.topic.Groups {
		r.totals.Groups[i].Group = group.ID
		r.totals.Groups[i].Activity = activity.groups[group.ID]
	}
	r.totals.Published = activity.published
	r.stats.Topics = append(r.stats.Topics, r.totals)
}
