package sdkuser

import (
	"slices"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/natscodec"
	"github.com/detq/detq/internal/sdk/session"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/sessioncheck"
)

// This file is what lies between a process and its node: a link that may be slow or lossy, and a NATS server that may carry little.

// disturbances says, for the journal, what each action does to a process.
var disturbances = map[string]string{
	"congest": " has a congested connection",
	"block":   " has a blocked connection",
	"mute":    " gets no replies",
	"garble":  " gets replies that are not detq's",
	"freeze":  " stands still",
	"suspend": " wakes up from a long sleep",
}

// A link holds requests and replies back, or spoils replies, for as long as any step says so.
type link struct {
	stalls, mutes, garbles int
	held                   []func()
}

// pass lets a request or a reply cross the link, after those before it.
func (l *link) pass(cross func()) {
	if l.stalls > 0 {
		l.held = append(l.held, cross)
	} else {
		cross()
	}
}

func (pr *process) disturb(p *cluster.Proc, action string, d time.Duration) {
	switch l := &pr.link; action {
	case "congest", "block":
		pr.stall(p, d, action == "congest")
	case "mute":
		l.mutes++
		p.Sleep(d)
		l.mutes--
	case "garble":
		l.garbles++
		p.Sleep(d)
		l.garbles--
	case "freeze":
		pr.Freeze(d, func(*sessioncheck.Session) {})
	case "suspend":
		pr.Freeze(d, (*sessioncheck.Session).Suspended)
	}
}

// stall holds all traffic for a time, and tells the session of that as package natsconn
// does. If bytes are not seen to move, the session may take the connection for dead.
func (pr *process) stall(p *cluster.Proc, d time.Duration, moving bool) {
	const interval, maxSilence = 250 * time.Millisecond, 500 * time.Millisecond
	l := &pr.link
	l.stalls++
	congestion := session.Congestion{Since: pr.Now(), Blind: pr.OneIn(4)}
	for range d / interval {
		p.Sleep(interval)
		pr.With(func(s *sessioncheck.Session) {
			if moving {
				congestion.MovedAt = pr.Now()
			}
			if s.Congested(congestion) >= maxSilence {
				congestion.Since = pr.Now()
				s.Reconnected()
			}
		})
	}
	p.Sleep(d % interval)
	l.stalls--
	held := l.held
	l.held = nil
	for _, cross := range held {
		l.pass(cross)
	}
}

// deliver takes a node's response across the link.
func (pr *process) deliver(send session.Send, response api.Response) {
	switch {
	case response == nil:
	case pr.link.mutes > 0:
		return
	case pr.link.garbles > 0:
		response = natscodec.Decode(natscodec.ResponseFor(send.Request), nil, []byte("hello"))
		if err, _ := response.(*api.Error); err == nil || err.Name != api.OutcomeUnknown {
			pr.cluster.Fail(cluster.SDKModel, "the SDK of %s reads a reply that is not detq's as %+v", pr.Name, response)
		}
	case pr.isTooLarge(send.Request, response):
		response = api.TooLarge.Errorf("the reply is larger than this NATS carries")
	}
	if admin, ok := send.Request.(*api.Admin); ok && admin.WantsPages() {
		pr.varyPage(admin, response)
	}
	cross := func() { pr.link.pass(func() { pr.Receive(send.Try, response) }) }
	if page, ok := response.(*api.TopicInfo); ok && page.Cursor != "" { // This gives the topic time to change before the next page.
		pr.cluster.Clock.After(pr.Between(0, time.Second), cross)
	} else {
		cross()
	}
}

// Lists in a run are too short to fill a real payload. So where a process's server carries
// little, every whole list counts as too large, and most pages have room for one or two items.

func (pr *process) isTooLarge(request api.Request, response api.Response) bool {
	admin, ok := request.(*api.Admin)
	_, failed := response.(*api.Error)
	return ok && !failed && pr.maxPayload > 0 && admin.Action.HasPages() && !admin.WantsPages()
}

func (pr *process) withSmallPages(request api.Request) api.Request {
	admin, ok := request.(*api.Admin)
	if !ok || !admin.WantsPages() || pr.OneIn(4) {
		return request
	}
	small := *admin
	small.Max = new(1 + pr.IntN(2))
	return &small
}

// varyPage makes common what few runs would have: a page from a stale catalog, and a topic whose groups go on in the next page.
func (pr *process) varyPage(request *api.Admin, response api.Response) {
	stale := pr.OneIn(2)
	switch page := response.(type) {
	case *api.Groups:
		page.Stale = page.Stale || stale
	case *api.TopicInfo:
		page.Stale = page.Stale || stale
	case *api.Topics:
		page.Stale = page.Stale || stale
		last, goesOn := pr.lastListed[request.Cursor]
		if page.Cursor != "" && len(page.Topics) > 0 {
			pr.lastListed[page.Cursor] = page.Topics[len(page.Topics)-1].Name
		}
		goesOnAnyway := len(page.Topics) > 0 && page.Topics[0].Name == last
		if goesOn && !goesOnAnyway && pr.OneIn(3) {
			page.Topics = slices.Insert(page.Topics, 0, api.TopicInfo{Name: last, Groups: []string{"overflow"}})
		}
	}
}

// refusalOfOldNode returns how a node of the old release, which has no pages, answers a request for one. Otherwise it returns nil.
func (pr *process) refusalOfOldNode(request api.Request) *api.Error {
	if admin, ok := request.(*api.Admin); ok && admin.WantsPages() && pr.cluster.AnyOldRelease() && pr.OneIn(2) {
		return api.BadRequest.Errorf("the request has a field that this node does not know")
	}
	return nil
}
