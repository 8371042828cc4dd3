package api

import (
	"cmp"
	"slices"
	"time"

	"github.com/detq/detq/internal/wire"
)

// MaxReasons bounds the distinct reasons that [DeadLetters] counts. A consumer may well give each message a reason of its own.
const MaxReasons = 100

// DeadLetters describes the dead letters of a group that have been neither sent back nor discarded.
// In a page, the counts cover only that page's stretch of the dead-letter topic.
type DeadLetters struct {
	DLQ     string           `json:"dlq"`
	Count   uint64           `json:"count"`
	Reasons []ReasonCount    `json:"reasons"` // The commonest first.
	Letters []DeadLetterInfo `json:"dead_letters"`
	// OtherReasons counts the dead letters whose reason came when there were already too many different ones.
	OtherReasons uint64 `json:"other_reasons,omitempty"`
	// Earlier counts those that are left out, because a deleted topic of the same name made them.
	Earlier uint64 `json:"earlier,omitempty"`
	Cursor  string `json:"cursor,omitempty"` // If there may be more: send the request again with it.
}

// A ReasonCount says how many dead letters have a reason.
type ReasonCount struct {
	Reason string `json:"reason"`
	Count  uint64 `json:"count"`
}

// DeadLetterInfo describes a dead letter, without its body.
type DeadLetterInfo struct {
	Partition wire.Partition `json:"partition"` // Its place in the dead-letter topic.
	Offset    wire.Offset    `json:"offset"`
	Time      time.Time      `json:"time"`   // When it was stored there.
	Origin    string         `json:"origin"` // Where it came from, as TOPIC/GROUP/PARTITION/OFFSET.
	Key       string         `json:"key,omitempty"`
	ID        string         `json:"id,omitempty"`
	Subject   string         `json:"subject,omitempty"`
	Attempts  int            `json:"attempts"`
	Reason    string         `json:"reason"`
}

func (d *DeadLetters) indexOf(reason string) int {
	return slices.IndexFunc(d.Reasons, func(known ReasonCount) bool { return known.Reason == reason })
}

// TakesNewReason reports whether [DeadLetters.AddReason] would lengthen Reasons.
func (d *DeadLetters) TakesNewReason(reason string) bool {
	return len(d.Reasons) < MaxReasons && d.indexOf(reason) < 0
}

// AddReason counts some dead letters that have one reason.
func (d *DeadLetters) AddReason(reason string, count uint64) {
	d.Count += count
	switch i := d.indexOf(reason); {
	case i >= 0:
		d.Reasons[i].Count += count
	case len(d.Reasons) < MaxReasons:
		d.Reasons = append(d.Reasons, ReasonCount{reason, count})
	default:
		d.OtherReasons += count
	}
}

// SortReasons puts the commonest reasons first.
func (d *DeadLetters) SortReasons() {
	slices.SortFunc(d.Reasons, func(a, b ReasonCount) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Reason, b.Reason))
	})
}

// AddPage takes in the next page of a list.
func (d *DeadLetters) AddPage(page *DeadLetters) {
	d.DLQ = page.DLQ
	d.Cursor = page.Cursor
	d.Letters = append(d.Letters, page.Letters...)
	d.Earlier += page.Earlier
	d.Count += page.OtherReasons
	d.OtherReasons += page.OtherReasons
	for _, r := range page.Reasons {
		d.AddReason(r.Reason, r.Count)
	}
	d.SortReasons()
}
