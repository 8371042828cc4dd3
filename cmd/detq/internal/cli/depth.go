package cli

import (
	"fmt"
	"strconv"

	"github.com/detq/detq/cmd/detq/internal/term"
	"github.com/detq/detq/internal/api"
)

// depthNotes writes the depths in a list, and remembers which of their signs need explaining.
type depthNotes struct{ estimated, partial bool }

// cell marks a figure that is an estimate, or that lacks some partitions.
func (n *depthNotes) cell(figure uint64, estimated bool, uncounted int) string {
	text := strconv.FormatUint(figure, 10)
	if estimated {
		n.estimated = true
		text = "~" + text
	}
	if uncounted > 0 {
		n.partial = true
		text += "+"
	}
	return text
}

func (n *depthNotes) topicCells(d *api.TopicDepth) string {
	if d == nil { // The node is of a release that gives no depths.
		return "?\t?\t?"
	}
	return fmt.Sprintf("%s\t%s\t%s",
		n.cell(d.Unsettled, d.Estimated, d.Uncounted), n.cell(d.Messages, false, d.Uncounted), n.cell(d.Bytes, false, d.Uncounted))
}

func (n *depthNotes) groupCells(d *api.GroupDepth) string {
	if d == nil {
		return "?\t?\t?\t?"
	}
	return fmt.Sprintf("%s\t%s\t%s\t%s", n.cell(d.Ready, d.Estimated, d.Uncounted),
		n.cell(d.Leased, false, d.Uncounted), n.cell(d.Waiting, false, d.Uncounted), term.Seconds(d.OldestAgeSeconds))
}

// explain writes to standard error, so that the list stays one table.
func (n *depthNotes) explain(silent []string) {
	if n.estimated {
		term.Notef("detq: a figure with ~ is an estimate, since a group's filter has yet to reach most messages")
	}
	if len(silent) > 0 {
		term.Notef("detq: no answer from %s; see why with: detq cluster status", term.List(silent))
	}
	if n.partial {
		term.Notef("detq: a figure with + lacks the partitions for which no leader has answered")
	}
}
