package frontend

import (
	"github.com/detq/detq/frontend/internal/admin"
	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
)

// A row says all that the front end decides about the requests of type R. Its
// columns are applied in this order. A row must have a grant and a handler, and by convention names its pool.
// The rest may be left out.
type row[R api.Request] struct {
	// only narrows the row to some requests of the type. The others go on to a later row.
	only func(R) bool
	// grant returns an error unless the user may make the request. It goes by names alone.
	grant func(*access.Grants, R) *api.Error
	// validate checks what can be checked without the catalog. If it lets a malformed name pass, that is reported as not found.
	validate func(R) *api.Error
	// fits refuses messages that could be published, but are too large for any reply of payloadBytes to deliver.
	fits func(req R, payloadBytes int) *api.Error
	// pool is charged with cost: roughly the bytes that the request holds until its response.
	// The defaults are [admission.Others] and baseCost.
	pool admission.PoolID
	cost func(R) int
	// needsKey marks a request that uses the cluster's encryption key. It waits while
	// encryption is about to begin, and is refused while this node lacks that key.
	needsKey bool
	// serve is the handler. It must finish the request exactly once, now or in a later step.
	serve func(*Frontend, admission.Request, R)
}

// requestKinds is the table of requests. A request belongs to the first row that matches it, so the most frequent come first.
var requestKinds = []requestKind{
	&row[*api.Publish]{
		grant:    mayPublish[*api.Publish],
		validate: validatePublish,
		fits:     publishFits,
		pool:     admission.Publishes,
		cost:     publishCost,
		needsKey: true,
		serve:    func(f *Frontend, r admission.Request, req *api.Publish) { f.publisher.Publish(r, req) },
	},
	&row[*api.Batch]{
		grant:    mayPublish[*api.Batch],
		validate: validateBatch,
		fits:     batchFits,
		pool:     admission.Publishes,
		cost:     batchCost,
		needsKey: true,
		serve:    func(f *Frontend, r admission.Request, req *api.Batch) { f.publisher.Batch(r, req) },
	},
	&row[*api.Settle]{
		grant:    mayConsume[*api.Settle],
		validate: validateSettle,
		pool:     admission.Settles,
		cost:     settleCost,
		needsKey: true,
		serve:    func(f *Frontend, r admission.Request, req *api.Settle) { f.consumer.Settle(r, req) },
	},
	&row[*api.Fetch]{
		only:     func(req *api.Fetch) bool { return req.Cancel },
		grant:    mayConsume[*api.Fetch],
		validate: validateFetch,
		pool:     admission.Settles, // A cancel relieves the pool of fetches, so it must not depend on room there.
		needsKey: true,              // So that it does not overtake its fetch.
		serve:    func(f *Frontend, r admission.Request, req *api.Fetch) { f.consumer.CancelFetch(r, req) },
	},
	&row[*api.Fetch]{
		grant:    mayConsume[*api.Fetch],
		validate: validateFetch,
		pool:     admission.Fetches,
		needsKey: true,
		serve:    serveFetch,
	},
	&row[*api.Bundle]{
		grant:    mayPublish[*api.Bundle],
		validate: validateBundle,
		fits:     bundleFits,
		pool:     admission.Publishes,
		cost:     bundleCost,
		needsKey: true,
		serve:    func(f *Frontend, r admission.Request, req *api.Bundle) { f.publisher.Bundle(r, req) },
	},
	&row[*api.Forward]{
		grant:    (*access.Grants).PermitForward,
		validate: func(req *api.Forward) *api.Error { return validateNames(req.Topic, req.Group) },
		fits:     forwardFits,
		pool:     admission.Settles,
		cost:     forwardCost,
		needsKey: true,
		serve:    serveForward,
	},
	&row[*api.Read]{
		only:     func(req *api.Read) bool { return req.Wait > 0 },
		grant:    mayConsume[*api.Read],
		validate: validateRead,
		pool:     admission.Fetches, // Reads that wait must not fill the pool that operators' requests need.
		needsKey: true,
		serve:    func(f *Frontend, r admission.Request, req *api.Read) { f.consumer.Read(r, req) },
	},
	&row[*api.Read]{
		grant:    mayConsume[*api.Read],
		validate: validateRead,
		pool:     admission.Others,
		needsKey: true,
		serve:    func(f *Frontend, r admission.Request, req *api.Read) { f.consumer.Read(r, req) },
	},
	&row[*api.Lookup]{
		grant: mayLookUp,
		pool:  admission.Others,
		serve: func(f *Frontend, r admission.Request, req *api.Lookup) { f.admin.Lookup(r, req) },
	},
	&row[*api.Define]{
		grant: func(g *access.Grants, req *api.Define) *api.Error {
			return g.PermitManage(req.Topic, req.Group, req.GroupSettings)
		},
		validate: func(req *api.Define) *api.Error { return validateNames(req.Topic, req.Group) },
		pool:     admission.Others,
		serve:    func(f *Frontend, r admission.Request, req *api.Define) { f.admin.Define(r, req) },
	},
	&row[*api.StartTransfer]{
		grant:    mayConsume[*api.StartTransfer], // The handler checks the grants on the targets, which it finds in the catalog.
		validate: validateStartTransfer,
		pool:     admission.Others,
		needsKey: true,
		serve:    func(f *Frontend, r admission.Request, req *api.StartTransfer) { f.redriver.StartTransfer(r, req) },
	},
	&row[*api.CancelTransfer]{
		grant:    mayConsume[*api.CancelTransfer],
		validate: func(req *api.CancelTransfer) *api.Error { return api.CheckTopicName(req.Topic) },
		pool:     admission.Others,
		needsKey: true,
		serve:    func(f *Frontend, r admission.Request, req *api.CancelTransfer) { f.redriver.CancelTransfer(r, req) },
	},
	// Package admin has a table of its own, with a row for each action.
	&row[*api.Admin]{
		// This row is for the actions that take or show messages' keys or reasons. With encryption, brokers have only a keyed hash
		// of each message's key, its tag, and cannot read its reason. The front end needs the encryption key for both.
		only:     func(req *api.Admin) bool { return req.Key != nil || req.Reason != "" || req.Action == api.DLQList },
		grant:    admin.Permit,
		validate: admin.Validate,
		pool:     admission.Others,
		cost:     adminCost,
		needsKey: true,
		serve:    func(f *Frontend, r admission.Request, req *api.Admin) { f.admin.Serve(r, req) },
	},
	&row[*api.Admin]{
		grant:    admin.Permit,
		validate: admin.Validate,
		pool:     admission.Others,
		cost:     adminCost,
		serve:    func(f *Frontend, r admission.Request, req *api.Admin) { f.admin.Serve(r, req) },
	},
	&row[*api.GetOverview]{
		grant: anyUser[*api.GetOverview], // The answer leaves out what the user does not see.
		pool:  admission.Others,
		serve: func(f *Frontend, r admission.Request, req *api.GetOverview) { f.admin.Overview(r, req) },
	},
	&row[*api.BackupRequest]{
		grant:    func(g *access.Grants, _ *api.BackupRequest) *api.Error { return g.PermitBackup() },
		validate: validateBackup,
		pool:     admission.Others,
		serve:    func(f *Frontend, r admission.Request, req *api.BackupRequest) { f.backups.Serve(r, req) },
	},
}

func anyUser[R api.Request](*access.Grants, R) *api.Error { return nil }

func mayPublish[R api.Request](g *access.Grants, req R) *api.Error {
	return g.PermitPublish(req.TopicName())
}

func mayConsume[R api.Request](g *access.Grants, req R) *api.Error {
	return g.PermitConsume(req.TopicName())
}

func mayLookUp(g *access.Grants, req *api.Lookup) *api.Error {
	if req.Topic == "" {
		return nil // The answer leaves out what the user does not see.
	}
	return g.PermitLook(req.Topic)
}

func serveFetch(f *Frontend, r admission.Request, req *api.Fetch) {
	f.router.Resolve(r, req.Topic, req.Group, func(topic *catalog.Topic) {
		f.consumer.Fetch(f.roster.Track(r, topic.Group(req.Group).ID, req.Consumer), req)
	})
}

func serveForward(f *Frontend, r admission.Request, req *api.Forward) {
	outputs, err := outputsOf(req)
	if err != nil {
		r.Finish(err)
		return
	}
	f.consumer.Forward(r, req, outputs)
}

// A requestKind is a [row], whatever its type of request. All methods but matches take only requests that match.
type requestKind interface {
	matches(api.Request) bool
	permit(*access.Grants, api.Request) *api.Error
	check(req api.Request, payloadBytes int) *api.Error
	charge(api.Request) admission.Charge
	usesKey() bool
	handle(*Frontend, admission.Request, api.Request)
}

// kindOf returns a request's row. Each row that it passes over costs one comparison of types.
func kindOf(req api.Request) (requestKind, *api.Error) {
	for _, kind := range requestKinds {
		if kind.matches(req) {
			return kind, nil
		}
	}
	return nil, api.BadRequest.Errorf("the request is of no known kind; see the list of subjects in the manual")
}

func (k *row[R]) matches(req api.Request) bool {
	typed, ok := req.(R)
	return ok && (k.only == nil || k.only(typed))
}

func (k *row[R]) permit(grants *access.Grants, req api.Request) *api.Error {
	return k.grant(grants, req.(R))
}

func (k *row[R]) check(req api.Request, payloadBytes int) *api.Error {
	if k.validate != nil {
		if err := k.validate(req.(R)); err != nil {
			return err
		}
	}
	if k.fits == nil || payloadBytes == 0 { // Only an external NATS limits the size of replies.
		return nil
	}
	return k.fits(req.(R), payloadBytes)
}

func (k *row[R]) charge(req api.Request) admission.Charge {
	charge := admission.Charge{Pool: k.pool, Bytes: baseCost}
	if k.cost != nil {
		charge.Bytes = k.cost(req.(R))
	}
	if k.pool == admission.Publishes {
		charge.Topic = req.TopicName()
	}
	return charge
}

func (k *row[R]) usesKey() bool { return k.needsKey }

func (k *row[R]) handle(f *Frontend, r admission.Request, req api.Request) { k.serve(f, r, req.(R)) }
