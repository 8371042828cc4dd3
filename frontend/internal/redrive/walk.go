package redrive

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/encryption"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/vault"
	"github.com/detq/detq/internal/wire"
)

const (
	// maxPerStep is how many dead letters one call returns, or looks at.
	maxPerStep = 1000
	// cursorFormat has a partition of the dead-letter topic, the offset at which to go on in it, and the offset at which to end.
	cursorFormat = "%d:%d:%d"
)

// A walk goes through a dead-letter topic, one partition after another and a step at a time. When its time
// is half spent its request returns a cursor, with which the client sends it again. Each partition is
// taken only up to where it ended at the first step, so a message that fails again does not go round for ever.
type walk struct {
	admission.Request
	router *router.Router
	keys   *encryption.Keys
	req    *api.Admin

	origin  *catalog.Topic // Whose dead letters are meant.
	dlqName string
	dlq     *catalog.Topic // Nil if there is no such topic, and so no dead letter.

	partition wire.Partition // Of dlq.
	op        wire.Redrive   // What all steps have in common, with the place of the next.
}

// Looks reports whether a request has dead letters sent to the front end.
func Looks(req *api.Admin) bool {
	chooses := req.Reason != "" || req.Since != 0 || req.Until != 0
	return req.Action == api.DLQList || req.Action == api.GroupRedrive && (chooses || req.DryRun)
}

// startWalk calls begin with a walk that stands at the request's cursor, or else finishes the request with an error.
func (rd *Redriver) startWalk(r admission.Request, req *api.Admin, begin func(*walk)) {
	w := &walk{Request: r, router: rd.router, keys: rd.keys, req: req}
	if err := w.checkVersion(); err != nil {
		r.Finish(err)
		return
	}
	if req.Cursor != "" {
		_, err := fmt.Sscanf(req.Cursor, cursorFormat, &w.partition, &w.op.From, &w.op.Until)
		if err != nil {
			r.Finish(api.BadRequest.Errorf("%s is not a cursor; send the one from the last reply, or none", api.Quote(req.Cursor)))
			return
		}
	}
	w.op.OwnOnly = !req.IncludeEarlier
	if req.Key != nil {
		w.op.Key = rd.keys.Vault().KeyTag(*req.Key)
		w.op.ByKey = true
	}
	rd.router.SyncCatalog(r.Deadline, func(fresh bool) {
		err := w.findTopics(fresh)
		if err != nil {
			r.Finish(err)
			return
		}
		begin(w)
	})
}

// checkVersion refuses what a leader at cluster version 1 would take for a redrive of everything.
func (w *walk) checkVersion() *api.Error {
	switch {
	case w.req.Action == api.DLQList:
		return w.router.NeedVersion(wire.Version2, "a list of dead letters")
	case w.req.DryRun:
		return w.router.NeedVersion(wire.Version2, "a dry run")
	case w.req.Discard:
		return w.router.NeedVersion(wire.Version2, "discarding dead letters")
	case Looks(w.req):
		return w.router.NeedVersion(wire.Version2, "a redrive by reason or by time")
	default:
		return nil
	}
}

// findTopics needs a fresh catalog: each message is addressed to the group's id, and would reach nobody if the group had been replaced.
func (w *walk) findTopics(fresh bool) *api.Error {
	topic, err := w.router.Find(w.req.Topic, w.req.Group, fresh)
	if err != nil {
		return err
	}
	if !fresh {
		return w.router.ManagerUnavailable()
	}
	group := topic.Group(w.req.Group)
	w.origin = topic
	w.dlqName = group.Settings.DLQ
	w.dlq = w.router.Catalog().Topic(w.dlqName)
	w.op.Origin = api.OriginOf(topic.Name, group.Name)
	w.op.Topic = topic.ID
	w.op.Partitions = len(topic.Placement)
	w.op.Only = group.ID
	if w.req.Action == api.DLQList || w.req.Discard {
		return w.Grants.PermitConsume(w.dlqName)
	}
	return w.Grants.PermitRedrive(w.dlqName, topic.Name)
}

// enter prepares the steps for the dead-letter topic. If that lacks the group of redrives, none of its dead letters has gone back.
func (w *walk) enter(dlq *catalog.Topic) *api.Error {
	w.dlq = dlq
	if group := dlq.Group(api.RedriveGroup); group != nil {
		if group.Settings.Order != api.Unordered {
			return api.GroupExists.Errorf("a redrive keeps its place in %s, which must have order none; delete that group, and it is made anew",
				router.NameOf(dlq.Name, group.Name))
		}
		w.op.Group = group.ID
	}
	// Only a dead-letter topic that is older than the origin can hold the dead letters of an earlier
	// topic of that name. The ids say which is older, whatever the clocks said.
	if dlq.ID < w.origin.ID {
		w.op.Since = w.origin.Created
	}
	return nil
}

func (w *walk) atEnd() bool { return w.dlq == nil || int(w.partition) >= len(w.dlq.Placement) }

func (w *walk) cursor() string {
	return fmt.Sprintf(cursorFormat, w.partition, w.op.From, w.op.Until)
}

func (w *walk) cursorIfMore() string {
	if w.atEnd() {
		return ""
	}
	return w.cursor()
}

// advance moves the walk to an offset, or to the next partition if that is where this one ends.
func (w *walk) advance(next, end wire.Offset) {
	w.op.From = next
	w.op.Until = end
	if next >= end {
		w.partition++
		w.op.From = 0
		w.op.Until = 0
	}
}

// A stretch is what one look has found.
type stretch struct {
	letters   []letter    // The outstanding dead letters that the request chooses, by offset.
	next, end wire.Offset // Where the next look begins, and where the walk ends in this partition.
}

// A letter is a dead letter that a look has found.
type letter struct {
	offset  wire.Offset
	stored  wire.Stamp
	earlier bool        // An earlier topic of the name has made it, and the request leaves those.
	record  wire.Record // As its broker has it.
	reason  string      // In the clear, if the request chooses by reasons or shows them.
}

// look calls done with the stretch at which the walk stands, or with an error. It does not move the walk.
func (w *walk) look(mode wire.RedriveMode, done func(stretch, *api.Error)) {
	op := &wire.Redrive{Mode: mode, Group: w.op.Group, From: w.op.From, Until: w.op.Until, Max: maxPerStep}
	w.router.Start(&router.Call{
		Topic: w.dlq, Partition: w.partition, Group: api.RedriveGroup, Op: op, Deadline: w.Deadline,
		Done: func(result wire.Result, err *api.Error) {
			answer, err := router.Expect[*wire.Messages](result, err)
			if err != nil {
				done(stretch{}, err)
				return
			}
			done(w.choose(answer))
		},
	})
}

// choose returns the stretch that a leader's answer covers.
func (w *walk) choose(answer *wire.Messages) (stretch, *api.Error) {
	seen := stretch{next: answer.Next, end: answer.Next}
	for _, stored := range answer.Messages {
		seen.next = stored.Offset + 1
		l := letter{offset: stored.Offset, stored: stored.Stamp}
		err := wire.Decode(stored.Record, &l.record)
		if err != nil || !w.isMeant(&l) {
			continue
		}
		if w.req.Reason != "" || w.req.Action == api.DLQList {
			l.reason, err = w.keys.Vault().DecryptText(headerOf(&l.record, api.ReasonHeader))
			if err != nil {
				return stretch{}, w.undecryptable(l.offset, err)
			}
		}
		if strings.Contains(l.reason, w.req.Reason) {
			l.earlier = w.op.Leaves(l.record.Source, l.stored)
			seen.letters = append(seen.letters, l)
		}
	}
	return seen, nil
}

// isMeant reports whether a message has the origin, the key and the time that the request asks for.
func (w *walk) isMeant(l *letter) bool {
	stored := api.Instant(l.stored)
	inTime := stored >= w.req.Since && (w.req.Until == 0 || stored < w.req.Until)
	if !inTime || w.op.ByKey && l.record.Key != w.op.Key {
		return false
	}
	_, _, _, isOfGroup := api.FromDeadLetter(l.record, w.op.Origin)
	return isOfGroup
}

func headerOf(record *wire.Record, name string) string {
	for _, h := range record.Headers {
		if h.Name == name {
			return h.Value
		}
	}
	return ""
}

func (w *walk) undecryptable(offset wire.Offset, cause error) *api.Error {
	if errors.Is(cause, vault.ErrNewerKey) {
		return cmp.Or(w.keys.Locked(), api.Unavailable.Errorf("this node has yet to hear of a new encryption key (%s); "+
			"try again, or on another node", w.router.ManagerHealth()))
	}
	return api.Unreadable.Errorf("offset %d in partition %d of topic %q: %v; check that all nodes run the same release",
		offset, w.partition, w.dlqName, cause)
}
