package consume

import (
	"math"
	"slices"

	"github.com/tidwall/btree"

	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// maxRetriable bounds the fetches whose ids one survey looks for in every partition. Further ones wait for the next.
const maxRetriable = 64

// surveying is how a group asks its partitions whether they have messages: with one call to each node that leads
// any, and one at a time. The fetches that come meanwhile share the next. Polls for lost wake-ups go the same way.
type surveying struct {
	surveys btree.Map[surveyTarget, *survey]
	// wanted says that some partition may need a survey that has not been started.
	wanted       bool
	leadersKnown bool // The views' leaders are up to date.
}

// A surveyTarget is a node. At cluster version 1, which has no call for many partitions, it is one partition on a node.
type surveyTarget uint64

func newSurveyTarget(node wire.NodeID, p wire.Partition) surveyTarget {
	return surveyTarget(node)<<32 | surveyTarget(p)
}

func (t surveyTarget) node() wire.NodeID         { return wire.NodeID(t >> 32) }
func (t surveyTarget) partition() wire.Partition { return wire.Partition(uint32(t)) }

type survey struct {
	call  *router.Call
	op    *wire.Survey
	began moment
	// lacksFrom is the earliest surveyedFor of its partitions. It speaks for the fetches that were born after that, and up to speaksFor.
	lacksFrom, speaksFor moment
	fetches              []*fetch // The retriable ones among those.
	// failed says that it has ended without a word on some partition. It stays in place until the next tick, or a change of leaders.
	failed bool
}

func (g *groupFetches) wantSurvey() {
	g.wanted = true
	g.consumer.changed.Add(g)
}

// pollAll asks the partitions that are taken for empty again. A wake-up can be lost, and a new leader owes none.
func (g *groupFetches) pollAll() {
	for p := range g.partitions {
		g.partitions[p].needsPoll = !g.partitions[p].isReady()
	}
	g.leadersKnown = false
	g.wantSurvey()
}

// leaderChanged polls a partition, whose new leader does not know that fetches wait for it.
func (g *groupFetches) leaderChanged(p wire.Partition) {
	view := &g.partitions[p]
	view.leader = g.consumer.router.Leader(wire.ShardOf(g.topic.ID, p))
	view.needsPoll = true
	g.mayAskAgain()
	g.wantSurvey()
}

// mayAskAgain takes the surveys that have failed out of the way of new ones.
func (g *groupFetches) mayAskAgain() {
	targets, surveys := g.surveys.KeyValues()
	for i, s := range surveys {
		if s.failed {
			g.surveys.Delete(targets[i])
			g.wantSurvey()
		}
	}
}

// awaitsSurvey reports whether a leader has been asked, or is about to be, whose answer a fetch still lacks.
func (g *groupFetches) awaitsSurvey(born moment) (awaits bool) {
	g.surveys.Scan(func(_ surveyTarget, s *survey) bool {
		awaits = !s.failed
		return !awaits
	})
	if !awaits {
		return false
	}
	return slices.ContainsFunc(g.partitions, func(view partitionView) bool { return view.surveyedFor < born && view.leader != 0 })
}

func (g *groupFetches) targetOf(p wire.Partition) surveyTarget {
	if g.consumer.env.Version < wire.Version2 {
		return newSurveyTarget(g.partitions[p].leader, p)
	}
	return newSurveyTarget(g.partitions[p].leader, 0)
}

// startSurveys asks the leaders that have no survey open about the partitions that need one.
func (g *groupFetches) startSurveys() {
	if !g.wanted || g.fetches.Len() == 0 {
		return
	}
	g.wanted = false
	var drafts btree.Map[surveyTarget, *survey]
	var lastTarget surveyTarget
	var draft *survey // That of lastTarget, or nil if that has one open.
	surveyedFor := moment(math.MaxUint64)
	for i := range g.partitions {
		p := wire.Partition(i)
		view := &g.partitions[p]
		if !g.leadersKnown {
			view.leader = g.consumer.router.Leader(wire.ShardOf(g.topic.ID, p))
		}
		surveyedFor = min(surveyedFor, view.surveyedFor)
		if view.leader == 0 || view.surveyedFor >= g.lastBorn && !view.needsPoll {
			continue
		}
		if target := g.targetOf(p); target != lastTarget {
			lastTarget = target
			draft = g.draftFor(&drafts, target)
		}
		if draft != nil {
			view.needsPoll = false
			draft.op.Partitions.Add(p)
			draft.op.Certain = draft.op.Certain || g.needsProof(p)
			draft.lacksFrom = min(draft.lacksFrom, view.surveyedFor)
		}
	}
	g.leadersKnown = true
	for born, _, found := g.retriable.Min(); found && born <= surveyedFor; born, _, found = g.retriable.Min() {
		g.retriable.Delete(born)
	}
	drafts.Scan(func(target surveyTarget, s *survey) bool {
		g.startSurvey(target, s)
		return true
	})
}

// draftFor returns the survey that is being put together for a target, or nil if that has one open.
func (g *groupFetches) draftFor(drafts *btree.Map[surveyTarget, *survey], target surveyTarget) *survey {
	draft, found := drafts.Get(target)
	if _, isOpen := g.surveys.Get(target); !found && !isOpen {
		op := &wire.Survey{Topic: g.topic.ID, TopicRevision: g.topic.Revision, Group: g.group.ID}
		draft = &survey{op: op, lacksFrom: math.MaxUint64}
		drafts.Set(target, draft)
	}
	return draft
}

func (g *groupFetches) startSurvey(target surveyTarget, s *survey) {
	c := g.consumer
	most := maxRetriable
	if c.env.Version < wire.Version2 {
		most = 1
	}
	s.began = g.now()
	s.speaksFor = s.began
	g.retriable.Ascend(s.lacksFrom+1, func(born moment, f *fetch) bool {
		if len(s.fetches) == most {
			s.speaksFor = born - 1
			return false
		}
		s.fetches = append(s.fetches, f)
		s.op.Requests = append(s.op.Requests, f.requestIDs()...)
		return true
	})
	s.call = &router.Call{Node: target.node(), Op: s.op}
	s.call.Done = func(result wire.Result, _ *api.Error) {
		answer, _ := result.(*wire.Surveyed)
		g.finishSurvey(target, s, answer)
	}
	if c.env.Version < wire.Version2 {
		s.call = g.peekFor(target, s)
	}
	s.call.Deadline = c.env.Now.Add(c.router.Timeout())
	g.surveys.Set(target, s)
	c.router.Start(s.call)
}

// peekFor returns the call that stands for a survey of one partition at cluster version 1: a fetch of no messages.
func (g *groupFetches) peekFor(target surveyTarget, s *survey) *router.Call {
	p := target.partition()
	op := &wire.Fetch{Group: g.group.ID, Certain: s.op.Certain}
	call := &router.Call{Topic: g.topic, Partition: p, Group: g.group.Name, Op: op}
	for _, f := range s.fetches {
		op.Request = f.op.Request
		call.IDs = f.IDs
	}
	call.Done = func(result wire.Result, _ *api.Error) {
		answer := &wire.Surveyed{NoSuchGroup: call.GroupDeleted()}
		switch peeked, _ := result.(*wire.Messages); {
		case peeked == nil:
		case peeked.Logged:
			answer.Logged = []wire.LoggedFetch{{Request: op.Request, Partition: p}}
			answer.Ready.Add(p)
		case peeked.Ready:
			answer.Ready.Add(p)
		default:
			answer.Obstacles = []wire.Obstacle{{Partition: p, Cause: peeked.Full}}
			answer.Empty.Add(p)
		}
		g.finishSurvey(target, s, answer)
	}
	return call
}

// finishSurvey takes the answer to a survey, or nil if there is none.
func (g *groupFetches) finishSurvey(target surveyTarget, s *survey, answer *wire.Surveyed) {
	if answer == nil {
		answer = &wire.Surveyed{}
	}
	if answer.NoSuchGroup {
		g.consumer.router.ExplainDeletion(g.topic.Name, g.group.Name, g.failAll)
	}
	obstacles := map[wire.Partition]wire.Cause{}
	for _, obstacle := range answer.Obstacles {
		obstacles[obstacle.Partition] = obstacle.Cause
	}
	for p := range s.op.Partitions.All {
		view := &g.partitions[p]
		switch {
		case answer.Ready.Has(p):
			view.urgency = 0
			g.noteReady(p)
		case answer.Empty.Has(p):
			g.noteEmpty(p, s.began, s.op.Certain, obstacles[p])
		default:
			s.failed = true
			view.needsPoll = true
			continue
		}
		view.surveyedFor = max(view.surveyedFor, s.speaksFor)
		view.givenUp = false
	}
	for _, urgent := range answer.Urgent {
		if s.op.Partitions.Has(urgent.Partition) {
			g.partitions[urgent.Partition].urgency = urgent.Priority
			g.hasSeenUrgent = true
		}
	}
	if !s.failed {
		g.surveys.Delete(target)
	}
	for _, logged := range answer.Logged {
		for _, f := range s.fetches {
			if s.op.Partitions.Has(logged.Partition) && slices.Contains(f.requestIDs(), logged.Request) {
				f.noteEarlierTry(logged.Partition)
			}
		}
	}
	g.wantSurvey()
}

// nodesChanged gives up the surveys of nodes that have died, since other nodes will lead their partitions.
func (g *groupFetches) nodesChanged() {
	g.leadersKnown = false
	for _, s := range g.surveys.Values() {
		if node := s.call.Node; node != 0 && !s.failed && !g.consumer.router.IsAlive(node) {
			g.consumer.router.Cancel(s.call)
			s.call.Done(nil, nil)
		}
	}
	g.mayAskAgain()
	g.wantSurvey()
}
