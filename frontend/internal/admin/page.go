package admin

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/detq/detq/internal/api"
)

// This file keeps administrative replies within what NATS carries.
//
// A list is cut into pages only for a client that asks for them. Any other client gets the whole list
// or an error, since it would mistake a page for the whole. A cursor names the last item of its
// page, so any node can go on from it, and an item that exists throughout is listed exactly once.

const (
	maxPageBytes = 1 << 20
	// pageSlack is room for a page's cursor, and for the fields around its lists.
	pageSlack = 2 << 10

	// The cursor of a topic's description is one of these, and then a group's name or a partition's number.
	afterGroup     = "group/"
	afterPartition = "partition/"
)

// A pager cuts replies to size.
type pager struct {
	payloadBytes int // The largest reply that reaches a client, or 0 for any.
}

// A page is the room that a reply has left.
type page struct{ items, bytes int }

// newPage returns the room for the reply to a request. It has no bounds unless the request asks for pages.
func (pg pager) newPage(req *api.Admin) *page {
	if !req.WantsPages() {
		return &page{items: math.MaxInt, bytes: math.MaxInt}
	}
	p := &page{items: math.MaxInt, bytes: min(cmp.Or(pg.payloadBytes, maxPageBytes), maxPageBytes) - pageSlack}
	if req.Max != nil {
		p.items = *req.Max
	}
	return p
}

func jsonBytes[T any](v T) int { return len(api.MustMarshal(v)) + len(",") }

// fill returns the items from the front of a list that the page has room for, and takes that room.
func fill[T any](p *page, items []T) []T {
	if p.bytes == math.MaxInt {
		return items
	}
	for i := range items {
		size := jsonBytes(items[i])
		if p.items == 0 || size > p.bytes {
			return items[:i]
		}
		p.items--
		p.bytes -= size
	}
	return items
}

// namesAfter returns the names in a sorted list that come after one, which need not be in the list.
func namesAfter(names []string, last string) []string {
	i, found := slices.BinarySearch(names, last)
	if found {
		i++
	}
	return names[i:]
}

// pageOfTopics lists topics by name. Its cursor is the last topic's name. If a page has no room for all the
// groups of even one topic, the cursor goes on with a slash and a group, and the next page has that topic again.
func (pg pager) pageOfTopics(req *api.Admin, topics []api.TopicInfo, silent []string) *api.Topics {
	lastTopic, lastGroup, midTopic := strings.Cut(req.Cursor, "/")
	topics = slices.DeleteFunc(topics, func(t api.TopicInfo) bool { return t.Name < lastTopic || t.Name == lastTopic && !midTopic })
	slices.SortFunc(topics, func(a, b api.TopicInfo) int { return cmp.Compare(a.Name, b.Name) })
	list := &api.Topics{Topics: []api.TopicInfo{}, Silent: silent}
	room := pg.newPage(req)
	for _, info := range topics {
		if info.Name == lastTopic {
			info.Groups = namesAfter(info.Groups, lastGroup)
		}
		if len(fill(room, []api.TopicInfo{info})) == 1 {
			list.Topics = append(list.Topics, info)
			continue
		}
		if n := len(list.Topics); n > 0 {
			list.Cursor = list.Topics[n-1].Name
			break
		}
		// Even the page's first topic is too large, so it gets only some of its groups.
		groups := info.Groups
		info.Groups = nil
		info.Groups = fill(&page{items: math.MaxInt, bytes: room.bytes - jsonBytes(info)}, groups)
		list.Topics = append(list.Topics, info)
		list.Cursor = info.Name + "/" + info.Groups[len(info.Groups)-1]
		break
	}
	return list
}

// pageOfGroups lists groups by topic and name. Its cursor is the last group's name, after its topic and a slash if the request names none.
func (pg pager) pageOfGroups(req *api.Admin, groups []api.GroupSummary, silent []string) *api.Groups {
	byName := func(a, b api.GroupSummary) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Name, b.Name))
	}
	last := api.GroupSummary{Topic: req.Topic, Name: req.Cursor}
	if req.Topic == "" {
		last.Topic, last.Name, _ = strings.Cut(req.Cursor, "/")
	}
	groups = slices.DeleteFunc(groups, func(g api.GroupSummary) bool { return byName(g, last) <= 0 })
	slices.SortFunc(groups, byName)
	list := &api.Groups{Groups: fill(pg.newPage(req), groups), Silent: silent}
	if len(list.Groups) == len(groups) {
		return list
	}
	if len(list.Groups) == 0 { // A page without a group would have no cursor, and pass for the end of the list.
		list.Groups = groups[:1]
	}
	last = list.Groups[len(list.Groups)-1]
	list.Cursor = last.Name
	if req.Topic == "" {
		list.Cursor = last.Topic + "/" + last.Name
	}
	return list
}

// fit returns the reply to an administrative request as its caller can receive it.
func (pg pager) fit(req *api.Admin, response api.Response) api.Response {
	switch r := response.(type) {
	case *api.TopicInfo:
		if req.WantsPages() {
			return pageOfTopic(pg.newPage(req), r, req.Cursor)
		}
		if req.Action != api.TopicShow && !pg.carries(r) {
			// The change has been made, so an error would be untrue. The lists are left
			// out altogether, so that the client cannot mistake a part of them for the whole.
			r.Groups = nil
			r.Partitions = nil
			r.Cursor = afterGroup
		}
	case *api.GroupInfo: // These lists are samples anyway.
		for !pg.carries(r) && len(r.Leases)+len(r.Blocked)+len(r.Consumers) > 0 {
			r.MoreConsumers += len(r.Consumers) - len(firstHalf(r.Consumers))
			r.Consumers = firstHalf(r.Consumers)
			r.Leases = firstHalf(r.Leases)
			r.Blocked = firstHalf(r.Blocked)
		}
	case *api.ClusterInfo:
		for !pg.carries(r) && len(r.Moves)+len(r.Stopped) > 0 {
			r.Moves = firstHalf(r.Moves)
			r.Stopped = firstHalf(r.Stopped)
		}
	case *api.Recovery:
		for !pg.carries(r) && len(r.Shards) > 0 {
			r.Shards = firstHalf(r.Shards)
		}
	}
	return response
}

// carries reports whether a response is small enough to reach a client.
func (pg pager) carries(response api.Response) bool {
	return pg.payloadBytes == 0 || len(api.MustMarshal(response)) <= pg.payloadBytes
}

func firstHalf[T any](list []T) []T { return list[:len(list)/2] }

// pageOfTopic cuts a topic's description to a page. Its items are the groups, and then the partitions.
func pageOfTopic(room *page, info *api.TopicInfo, cursor string) api.Response {
	groups := info.Groups
	partitions := info.Partitions
	if name, found := strings.CutPrefix(cursor, afterGroup); found {
		groups = namesAfter(groups, name)
	} else if cursor != "" {
		number, found := strings.CutPrefix(cursor, afterPartition)
		last, err := strconv.ParseUint(number, 10, 16)
		if !found || err != nil {
			return api.BadRequest.Errorf("%s is not a cursor of topic.show; send the one from the page before, unchanged", api.Quote(cursor))
		}
		groups = []string{}
		partitions = partitions[min(int(last)+1, len(partitions)):]
	}
	info.Groups = nil
	info.Partitions = nil
	room.bytes -= jsonBytes(info)
	info.Groups = fill(room, groups)
	if len(info.Groups) == len(groups) {
		info.Partitions = fill(room, partitions)
	}
	n := len(info.Partitions)
	switch {
	case len(info.Groups) == len(groups) && n == len(partitions):
		// This is the last page.
	case n > 0:
		info.Cursor = afterPartition + strconv.Itoa(int(info.Partitions[n-1].ID))
	default:
		info.Cursor = afterGroup + info.Groups[len(info.Groups)-1]
	}
	return info
}
