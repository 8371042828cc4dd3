package admin

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/internal/access"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// An action is a row of the table of administrative actions.
type action struct {
	grant func(*access.Grants, *api.Admin) *api.Error
	needs fields // Those that the request must have.
	takes fields // Those that it may have besides. Any request may have a request_id.
	serve func(*Service, admission.Request, *api.Admin)
}

// fields are the JSON names of fields of [api.Admin], from [givenFields].
type fields []string

// actions has a row for each [api.Action].
var actions = map[api.Action]action{
	api.ClusterInit:      {grant: changeCluster, serve: (*Service).initCluster},
	api.ClusterStatus:    {grant: anyUser, serve: (*Service).showCluster},
	api.ClusterDrain:     {grant: changeCluster, needs: fields{"node"}, serve: (*Service).changeTopology},
	api.ClusterResume:    {grant: changeCluster, needs: fields{"node"}, serve: (*Service).changeTopology},
	api.ClusterRemove:    {grant: changeCluster, needs: fields{"node"}, serve: (*Service).changeTopology},
	api.ClusterRebalance: {grant: changeCluster, serve: (*Service).changeTopology},
	api.ClusterRecover:   {grant: changeCluster, takes: fields{"lost", "accept_loss"}, serve: (*Service).recoverCluster},

	api.TopicCreate:  {grant: manageTopic, needs: fields{"topic"}, takes: fields{"group", "settings"}, serve: (*Service).putTopic},
	api.TopicUpdate:  {grant: manageTopic, needs: fields{"topic", "settings"}, serve: (*Service).putTopic},
	api.TopicShow:    {grant: seeTopic, needs: fields{"topic"}, takes: fields{"max", "cursor"}, serve: (*Service).showTopic},
	api.TopicList:    {grant: anyUser, takes: fields{"max", "cursor"}, serve: (*Service).listTopics},
	api.TopicPurge:   {grant: manageTopic, needs: fields{"topic"}, serve: (*Service).purgeTopic},
	api.TopicDelete:  {grant: manageTopic, needs: fields{"topic"}, serve: (*Service).deleteTopic},
	api.TopicAbandon: {grant: manageTopic, needs: fields{"topic"}, serve: (*Service).abandonTopic},

	api.GroupCreate: {grant: manageTopic, needs: fields{"topic", "group"}, takes: fields{"settings"}, serve: (*Service).createGroup},
	api.GroupUpdate: {grant: manageTopic, needs: fields{"topic", "group", "settings"}, serve: (*Service).putGroup},
	api.GroupShow:   {grant: seeTopic, needs: fields{"topic", "group"}, serve: (*Service).showGroup},
	api.GroupList:   {grant: seeTopicIfNamed, takes: fields{"topic", "max", "cursor"}, serve: (*Service).listGroups},
	api.GroupPause:  {grant: manageTopic, needs: fields{"topic", "group"}, serve: (*Service).pauseOrResumeGroup},
	api.GroupResume: {grant: manageTopic, needs: fields{"topic", "group"}, serve: (*Service).pauseOrResumeGroup},
	api.GroupSeek:   {grant: manageTopic, needs: fields{"topic", "group", "to"}, takes: fields{"partition"}, serve: (*Service).seekGroup},
	api.GroupDelete: {grant: manageTopic, needs: fields{"topic", "group"}, serve: (*Service).deleteGroup},
	api.GroupRetry:  {grant: manageByKey, needs: fields{"topic", "group"}, takes: fields{"key", "partition"}, serve: (*Service).unblock},
	api.GroupReject: {
		grant: manageByKey, needs: fields{"topic", "group"}, takes: fields{"key", "partition", "reason"}, serve: (*Service).unblock,
	},

	// These handlers also check the grant on the dead-letter topic, whose name only the catalog has.
	api.GroupRedrive: {
		grant: redriveTo, needs: fields{"topic", "group"},
		takes: fields{"key", "reason", "since", "until", "include_earlier", "count", "cursor", "dry_run", "discard"},
		serve: (*Service).redrive,
	},
	api.DLQList: {
		grant: seeTopic, needs: fields{"topic", "group"},
		takes: fields{"key", "reason", "since", "until", "include_earlier", "max", "cursor", "counts_only"},
		serve: (*Service).listDeadLetters,
	},
}

// anyUser is the grant of actions whose answers leave out what the user does not see.
func anyUser(*access.Grants, *api.Admin) *api.Error { return nil }

func seeTopic(g *access.Grants, req *api.Admin) *api.Error { return g.PermitLook(req.Topic) }

func seeTopicIfNamed(g *access.Grants, req *api.Admin) *api.Error {
	if req.Topic == "" {
		return nil // The answer leaves out what the user does not see.
	}
	return seeTopic(g, req)
}

func manageTopic(g *access.Grants, req *api.Admin) *api.Error {
	return g.PermitManage(req.Topic, req.Group, req.Settings)
}

// manageByKey keeps keys from users who may not consume: the answer tells whether a message has the key.
func manageByKey(g *access.Grants, req *api.Admin) *api.Error {
	if req.Key == nil {
		return manageTopic(g, req)
	}
	return cmp.Or(manageTopic(g, req), g.PermitConsume(req.Topic))
}

func redriveTo(g *access.Grants, req *api.Admin) *api.Error {
	if req.Discard { // It publishes nothing.
		return manageTopic(g, req)
	}
	return cmp.Or(manageTopic(g, req), g.PermitRedriveTo(req.Topic))
}

func changeCluster(g *access.Grants, req *api.Admin) *api.Error {
	return cmp.Or(g.PermitClusterChange(), manageTopic(g, req))
}

// Permit returns an error unless the grants cover an action. An action that has no row counts as a change, and then fails [Validate].
func Permit(g *access.Grants, req *api.Admin) *api.Error {
	row, known := actions[req.Action]
	switch {
	case known:
		return row.grant(g, req)
	case req.Action.OnCluster():
		return changeCluster(g, req)
	default:
		return manageTopic(g, req)
	}
}

// Validate checks what can be checked of an action without the catalog.
func Validate(req *api.Admin) *api.Error {
	row, known := actions[req.Action]
	if !known {
		return api.BadRequest.Errorf("there is no action %s; use one of %s", api.Quote(string(req.Action)), slices.Sorted(maps.Keys(actions)))
	}
	for _, field := range givenFields(req) {
		needed := slices.Contains(row.needs, field.name)
		if needed && !field.given {
			return api.BadRequest.Errorf("%s needs the field %q; add it", req.Action, field.name)
		}
		if field.given && !needed && !slices.Contains(row.takes, field.name) {
			return api.BadRequest.Errorf("%s takes no field %q; leave it out", req.Action, field.name)
		}
	}
	return cmp.Or(validateValues(req), validateNames(req), api.CheckText("request_id", req.RequestID, api.MaxKeyBytes))
}

type givenField struct {
	name  string
	given bool
}

// givenFields says of each field that depends on the action whether a request has it.
func givenFields(req *api.Admin) []givenField {
	return []givenField{
		{"topic", req.Topic != ""},
		{"group", req.Group != ""},
		{"settings", len(req.Settings) > 0},
		{"to", req.To != nil},
		{"partition", req.Partition != nil},
		{"key", req.Key != nil},
		{"count", req.Count != nil},
		{"cursor", req.Cursor != ""},
		{"node", req.Node != ""},
		{"lost", len(req.Lost) > 0},
		{"accept_loss", req.AcceptLoss},
		{"include_earlier", req.IncludeEarlier},
		{"max", req.Max != nil},
		{"reason", req.Reason != ""},
		{"since", req.Since != 0},
		{"until", req.Until != 0},
		{"dry_run", req.DryRun},
		{"discard", req.Discard},
		{"counts_only", req.CountsOnly},
	}
}

func validateValues(req *api.Admin) *api.Error {
	switch {
	case req.Max != nil && *req.Max < 1:
		return api.BadRequest.Errorf("max is %d; give 1 or more", *req.Max)
	case req.Count != nil && *req.Count < 1:
		return api.BadRequest.Errorf("count is %d; give 1 or more, or leave it out for all", *req.Count)
	case req.Since != 0 && req.Until != 0 && req.Since >= req.Until:
		return api.BadRequest.Errorf("since is %s and until %s, so no time lies between them; give an until that is later than since",
			wire.Stamp(req.Since).Time().Format(time.RFC3339Nano), wire.Stamp(req.Until).Time().Format(time.RFC3339Nano))
	case len(req.Reason) > api.MaxReasonBytes:
		return api.BadRequest.Errorf("the reason has %d bytes, and a dead letter's has at most %d; shorten it", len(req.Reason), api.MaxReasonBytes)
	case req.Key != nil:
		return api.CheckText("key", *req.Key, api.MaxKeyBytes)
	default:
		return nil
	}
}

func validateNames(req *api.Admin) *api.Error {
	switch {
	case req.Group != "":
		return cmp.Or(api.CheckTopicName(req.Topic), api.CheckName("group", req.Group))
	case req.Topic != "":
		return api.CheckTopicName(req.Topic)
	case req.Node != "":
		return api.CheckName("node", req.Node)
	default:
		return nil
	}
}
