package natsconn

import (
	"context"
	"math"
	"time"

	"github.com/detq/detq/internal/api"
)

// A Choice says which of a group's dead letters are meant.
type Choice struct {
	Topic, Group   string
	Key            *string
	Reason         string    // A part of their reason.
	Since, Until   time.Time // Zero is no bound.
	IncludeEarlier bool      // Also those of deleted topics that had the same name.
}

func (c Choice) request(action api.Action, cursor string) *api.Admin {
	return &api.Admin{
		Action: action, Topic: c.Topic, Group: c.Group, Cursor: cursor, Key: c.Key, Reason: c.Reason,
		Since: api.Instant(api.StampOf(c.Since)), Until: api.Instant(api.StampOf(c.Until)), IncludeEarlier: c.IncludeEarlier,
	}
}

// List returns up to some number of the dead letters, from a cursor on, and the cursor for the rest.
// Without a cursor its counts cover all dead letters. With one they cover those listed, or each page would read the whole topic.
func (c Choice) List(ctx context.Context, d Driver, most int, cursor string) (*api.DeadLetters, error) {
	if most < 0 {
		return nil, api.BadRequest.Errorf("max is %d; give how many dead letters to list", most)
	}
	list := &api.DeadLetters{Letters: []api.DeadLetterInfo{}, Reasons: []api.ReasonCount{}, Cursor: cursor}
	var rest string // The cursor after the last dead letter that is listed.
	for {
		request := c.request(api.DLQList, list.Cursor)
		request.CountsOnly = len(list.Letters) == most
		if !request.CountsOnly {
			request.Max = new(most - len(list.Letters))
		}
		page, err := Do[*api.DeadLetters](ctx, d, request, d.Timeout())
		if err != nil {
			return nil, err
		}
		list.AddPage(page)
		if !request.CountsOnly {
			rest = page.Cursor
		}
		if page.Cursor == "" || cursor != "" && len(list.Letters) == most {
			list.Cursor = rest
			return list, nil
		}
	}
}

// Redrive says which dead letters to send back.
type Redrive struct {
	Choice
	Count int     // Zero is all.
	Rate  float64 // Messages a second. Zero is no limit.

	DryRun  bool // Only count them.
	Discard bool // Drop them in place of sending them.
}

// Run asks for one step of the redrive after another until it is done, and calls progress with the total after each.
func (r Redrive) Run(ctx context.Context, d Driver, progress func(total uint64)) (total api.Redriven, err error) {
	if r.Count < 0 || r.Rate < 0 || math.IsNaN(r.Rate) {
		return total, api.BadRequest.Errorf("the count is %d and the rate %v; give numbers above 0, or none", r.Count, r.Rate)
	}
	step := math.MaxInt32 // The most messages in one step. With a rate, it is those of a tenth of a second.
	started := d.Now()
	paced := r.Rate > 0 && !r.DryRun
	if paced {
		step = int(min(math.Ceil(r.Rate/10), math.MaxInt32))
	}
	for cursor := ""; ; {
		if r.Count > 0 {
			step = min(step, r.Count-int(total.Taken()))
		}
		request := r.request(api.GroupRedrive, cursor)
		request.Count = new(step)
		request.DryRun = r.DryRun
		request.Discard = r.Discard
		got, err := Do[*api.Redriven](ctx, d, request, d.Timeout())
		if err != nil {
			return total, err
		}
		taken := total.Taken() + got.Taken()
		total.SetTaken(request, taken)
		total.DLQ = got.DLQ
		cursor = got.Cursor
		total.Earlier += got.Earlier
		progress(taken)
		if cursor == "" || r.Count > 0 && taken >= uint64(r.Count) {
			return total, nil
		}
		if paced {
			due := time.Duration(min(float64(taken)/r.Rate, api.MaxDelay.Seconds()) * float64(time.Second))
			d.Sleep(ctx, started.Add(due).Sub(d.Now()))
		}
	}
}
