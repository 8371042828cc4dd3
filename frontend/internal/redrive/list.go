package redrive

import (
	"cmp"
	"strconv"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// This file has the two walks that change nothing: a list of dead letters, and the dry run of a redrive.

const (
	// MaxPageBytes bounds a page of a list.
	MaxPageBytes = 1 << 20
	// pageSlack is room for a page's cursor, and for the fields around its lists.
	pageSlack = 1 << 10
	// defaultListed is how many dead letters a page has if its request does not say.
	defaultListed = 100
)

// A visitor is given each dead letter of a walk that only looks. It returns false to end the reply before that one.
type visitor func(*letter) (taken bool, err *api.Error)

// visit shows a visitor the dead letters from the walk's place on, until it has had enough, the time is half spent or
// the walk ends. It then calls done with how many it has left to earlier topics. After an error it finishes the request instead.
func (w *walk) visit(mode wire.RedriveMode, each visitor, done func(earlier uint64)) {
	var earlier uint64
	var step func()
	looked := func(seen stretch, err *api.Error) {
		goesOn := true
		for i := 0; i < len(seen.letters) && goesOn && err == nil; i++ {
			l := &seen.letters[i]
			if l.earlier {
				earlier++
				continue
			}
			goesOn, err = each(l)
			if !goesOn {
				seen.next = l.offset
			}
		}
		if err != nil {
			w.Finish(err)
			return
		}
		w.advance(seen.next, seen.end)
		if !goesOn || w.router.HalfSpent(w.Deadline) {
			done(earlier)
			return
		}
		step()
	}
	step = func() {
		if w.atEnd() {
			done(earlier)
			return
		}
		w.look(mode, looked)
	}
	if w.dlq != nil {
		err := w.enter(w.dlq)
		if err != nil {
			w.Finish(err)
			return
		}
	}
	step()
}

// dryRun counts the dead letters that a redrive would take.
func (rd *Redriver) dryRun(r admission.Request, req *api.Admin) {
	rd.startWalk(r, req, func(w *walk) {
		matched := 0
		count := func(*letter) (bool, *api.Error) {
			if matched == wanted(req) {
				return false, nil
			}
			matched++
			return true, nil
		}
		w.visit(wire.LookAtHeads, count, func(earlier uint64) {
			reply := &api.Redriven{DLQ: w.dlqName, Cursor: w.cursorIfMore(), Earlier: earlier}
			reply.SetTaken(req, uint64(matched))
			r.Finish(reply)
		})
	})
}

// A listing is a page of dlq.list in the making.
type listing struct {
	*walk
	page api.DeadLetters
	most int // Of the dead letters in the page.
	room int // The bytes that the page has left.
}

// List serves the action dlq.list.
func (rd *Redriver) List(r admission.Request, req *api.Admin) {
	rd.startWalk(r, req, func(w *walk) {
		l := &listing{walk: w, most: *cmp.Or(req.Max, new(defaultListed))}
		l.page = api.DeadLetters{DLQ: w.dlqName, Letters: []api.DeadLetterInfo{}, Reasons: []api.ReasonCount{}}
		l.room = min(cmp.Or(rd.payloadBytes, MaxPageBytes), MaxPageBytes) - pageSlack
		mode := wire.LookAtHeads
		if rd.keys.Encrypted() && !req.CountsOnly { // An encrypted record has its key and its id in its body.
			mode = wire.LookAtBodies
		}
		w.visit(mode, l.add, func(earlier uint64) {
			l.page.Earlier = earlier
			l.page.Cursor = w.cursorIfMore()
			l.page.SortReasons()
			r.Finish(&l.page)
		})
	})
}

// add is the listing's [visitor]. A page takes its first dead letter whatever its size, or the list could not go on.
func (l *listing) add(dead *letter) (taken bool, err *api.Error) {
	const countBytes = 32 // For the longest count, and for commas.
	reason := api.CleanReason(dead.reason)
	size := 0
	if l.page.TakesNewReason(reason) {
		size += len(api.MustMarshal(api.ReasonCount{Reason: reason})) + countBytes
	}
	var info api.DeadLetterInfo
	if !l.req.CountsOnly {
		if len(l.page.Letters) == l.most {
			return false, nil
		}
		info, err = l.describe(dead, reason)
		if err != nil {
			return false, err
		}
		size += len(api.MustMarshal(info)) + len(",")
	}
	if size > l.room && l.page.Count > 0 {
		return false, nil
	}
	l.room -= size
	l.page.AddReason(reason, 1)
	if !l.req.CountsOnly {
		l.page.Letters = append(l.page.Letters, info)
	}
	return true, nil
}

func (l *listing) describe(dead *letter, reason string) (api.DeadLetterInfo, *api.Error) {
	record := dead.record
	var codec wire.Codec
	err := l.keys.Vault().DecryptRecord(&codec, &record)
	if err != nil {
		return api.DeadLetterInfo{}, l.undecryptable(dead.offset, err)
	}
	attempts, _ := strconv.Atoi(headerOf(&record, api.AttemptsHeader)) // A dead letter that a client has copied may lack the number.
	return api.DeadLetterInfo{
		Partition: l.partition, Offset: dead.offset, Time: dead.stored.Time(), Origin: headerOf(&record, api.OriginHeader),
		Key: record.Key, ID: record.ID, Subject: record.Subject, Attempts: attempts, Reason: reason,
	}, nil
}
