package oversight

import (
	"fmt"
	"slices"
	"strings"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

const (
	// smallPayload is far below what detq asks of a NATS server, so that a few long names make a reply too large.
	smallPayload = 4300

	manyPartitions = 45
	manyGroups     = 28
)

// pageThroughLists rehearses an external NATS whose messages are too small for the replies to administrative requests.
func (r *rehearsal) pageThroughLists() {
	r.Plan.Limits.PayloadBytes = smallPayload
	r.found()
	r.topic = longName("orders", api.MaxTopicNameBytes)
	settings := api.Settings{"partitions": api.SettingValue(fmt.Sprint(manyPartitions)), "replicas": "1"}
	created := r.mustSend(&api.Admin{Action: api.TopicCreate, Topic: r.topic, Group: idleGroup, Settings: settings}).(*api.TopicInfo)
	r.expect("the items in the reply to a change, if not all fit", len(created.Groups)+len(created.Partitions), 0)
	groups := []string{idleGroup}
	r.expectPagesOfTopic(created.Cursor, groups)

	for n := range manyGroups {
		groups = append(groups, longName(fmt.Sprint("group-", n), api.MaxNameBytes))
		r.mustSend(&api.Admin{Action: api.GroupCreate, Topic: r.topic, Group: groups[n+1], Settings: api.Settings{"dlq": "dead"}})
	}
	slices.Sort(groups)
	r.create("early", 1, 1)
	r.create("tail", 1, 1)
	frontend := r.anyHost(wire.FrontendRole)
	r.expectOutcome("a description that is too large", r.ask(frontend, &api.Admin{Action: api.TopicShow, Topic: r.topic}), api.TooLarge)
	wrongCursor := &api.Admin{Action: api.TopicShow, Topic: r.topic, Cursor: "partition/last"}
	r.expectOutcome("a description with a wrong cursor", r.ask(frontend, wrongCursor), api.BadRequest)
	r.expectPagesOfTopic("", groups)
	r.expectPagesOfTopics(map[string][]string{"early": {idleGroup}, r.topic: groups, "tail": {idleGroup}})
	r.expectSamples()
}

func longName(start string, length int) string { return start + strings.Repeat("x", length-len(start)) }

// eachPage follows the cursors of a request to their end. The function takes a page, and returns its cursor.
func (r *rehearsal) eachPage(req api.Admin, take func(api.Response) (cursor string)) {
	req.Max = new(1000)
	for range manyPartitions + manyGroups {
		response := r.ask(r.anyHost(wire.FrontendRole), new(req))
		r.expectOutcome("a page of "+string(req.Action), response, done)
		req.Cursor = take(response)
		if req.Cursor == "" {
			return
		}
	}
	r.Abort(Rehearsed, "%s has more pages than items", req.Action)
}

func (r *rehearsal) expectPagesOfTopic(cursor string, groups []string) {
	var got []string
	var partitions wire.Partition
	r.eachPage(api.Admin{Action: api.TopicShow, Topic: r.topic, Cursor: cursor}, func(response api.Response) string {
		page := response.(*api.TopicInfo)
		got = append(got, page.Groups...)
		for _, info := range page.Partitions {
			r.expect("the next partition on the pages of a topic", info.ID, partitions)
			partitions++
		}
		return page.Cursor
	})
	r.expect("the groups on the pages of a topic", got, groups)
	r.expect("the partitions on the pages of a topic", int(partitions), manyPartitions)
}

func (r *rehearsal) expectPagesOfTopics(groupsByTopic map[string][]string) {
	got := map[string][]string{}
	r.eachPage(api.Admin{Action: api.TopicList}, func(response api.Response) string {
		page := response.(*api.Topics)
		for _, topic := range page.Topics {
			got[topic.Name] = append(got[topic.Name], topic.Groups...)
		}
		return page.Cursor
	})
	r.expect("the groups on the pages of topic.list", got, groupsByTopic)
}

// expectSamples requires that lists which have no pages are shortened until their reply fits, and are not emptied.
func (r *rehearsal) expectSamples() {
	const leases = 20
	r.createBusyGroup("early", api.Unordered)
	for n := range leases {
		r.mustSend(&api.Publish{Topic: "early"})
		r.mustSend(&api.Fetch{Topic: "early", Group: busyGroup, Consumer: longName(fmt.Sprint(n), api.MaxConsumerBytes)})
	}
	group := r.mustSend(&api.Admin{Action: api.GroupShow, Topic: "early", Group: busyGroup}).(*api.GroupInfo)
	r.expectSample("leases", len(group.Leases), int(group.Leased))

	survivor := r.anyHost(anyRole)
	lost := r.Except(survivor)
	r.crash(lost...)
	stopped, _ := r.outages()
	r.Reachable = r.Except(lost...)
	info := r.mustSend(&api.Admin{Action: api.ClusterStatus}).(*api.ClusterInfo)
	r.expectSample("stopped shards", len(info.Stopped), len(stopped))
	report := r.mustSend(&api.Admin{Action: api.ClusterRecover, Lost: []string{lost[0].Name, lost[1].Name}}).(*api.Recovery)
	r.expect("the shards that a recovery would affect", report.Affected, len(stopped))
	r.expectSample("shards of a recovery", len(report.Shards), len(stopped))
}

func (r *rehearsal) expectSample(what string, listed, all int) {
	if listed == 0 || listed >= all {
		r.Abort(Rehearsed, "a reply has room for some of the %d %s, and lists %d", all, what, listed)
	}
}
