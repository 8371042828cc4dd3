package workload

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// The requests in this file stay out of the history.

// MustSend repeats a request until it succeeds. The request must be safe to repeat.
// If it has not succeeded after [cluster.LiveTimeout], the run has stalled.
func (c *Client) MustSend(p *cluster.Proc, req api.Request) api.Response {
	var response api.Response
	p.Await(func() bool {
		response = c.Send(p, req)
		_, failed := response.(*api.Error)
		return response != nil && !failed
	}, func() string {
		_, text := cluster.DescribeRequest(req)
		return fmt.Sprintf("for %s, a client %s in vain: %s", cluster.LiveTimeout, text, cluster.DescribeResponse(response))
	})
	return response
}

// SendUntilDone repeats a request until it is done, or has one of some errors, for as long as the faults last.
// Any other error that no retry could cure fails a checker.
func (c *Client) SendUntilDone(p *cluster.Proc, checker cluster.Checker, req api.Request, expected ...api.Kind) api.Response {
	c.CountOperations(p, 1)
	for {
		response := c.Send(p, req)
		switch err, failed := response.(*api.Error); {
		case response != nil && (!failed || slices.Contains(expected, err.Name)):
			return response
		case failed && !err.Retry:
			p.Abort(checker, "%+v got the error %v", req, err)
		case failed && p.Plan.OldRelease && isFullOutbox(err):
			req = withNewID(req)
		}
		p.Sleep(c.Between(0, 200*time.Millisecond))
	}
}

// isFullOutbox tells a partition's refusal from a front end's, which has the same name and says nothing of earlier tries.
func isFullOutbox(err *api.Error) bool {
	return err.Name == api.TooManyRequests && strings.Contains(err.Description, "other topics have yet to take")
}

// withNewID returns an admin request under another id. A partition that has refused it at cluster version 1 repeats that for the old one.
func withNewID(req api.Request) api.Request {
	admin, _ := req.(*api.Admin)
	if admin == nil || admin.RequestID == "" {
		return req
	}
	again := *admin
	again.RequestID = fmt.Sprintf("again-%x", xxhash.Sum64String(admin.RequestID))
	return &again
}

// ReadAll reads a partition whole.
func (c *Client) ReadAll(p *cluster.Proc, topic string, partition int) (messages []api.Message) {
	var from api.Position
	for {
		read := &api.Read{Topic: topic, Partition: partition, From: from, Max: new(api.MaxMessages)}
		got := c.MustSend(p, read).(*api.Messages).Messages
		if len(got) == 0 {
			return messages
		}
		messages = append(messages, got...)
		from.Offset = got[len(got)-1].Offset + 1
	}
}

// GroupInfo waits until every partition of a topic answers for a group, and returns their sum.
func (c *Client) GroupInfo(p *cluster.Proc, topic, group string) (info *api.GroupInfo) {
	p.Await(func() bool {
		info = c.MustSend(p, &api.Admin{Action: api.GroupShow, Topic: topic, Group: group}).(*api.GroupInfo)
		return len(info.Unavailable) == 0
	}, func() string {
		return fmt.Sprintf("group %s of %s cannot be seen whole: %s", group, topic, cluster.DescribeGroup(info))
	})
	return info
}

// DeadLetters waits until a group's dead letters have arrived, and returns them.
// They must be as many as the group counts.
func (c *Client) DeadLetters(p *cluster.Proc, topic, group string) (letters []api.Message) {
	var info *api.GroupInfo
	p.Await(func() bool {
		info = c.GroupInfo(p, topic, group)
		return info.DeadPending == 0
	}, func() string {
		return fmt.Sprintf("the dead letters of group %s of %s do not leave: %s", group, topic, cluster.DescribeGroup(info))
	})
	if info.DeadLettered > 0 {
		letters = c.ReadAll(p, info.Settings.DLQ, 0)
	}
	if uint64(len(letters)) != info.DeadLettered {
		p.Abort(cluster.Conserved, "group %s of %s counts %d dead letters, and their topic has %d",
			group, topic, info.DeadLettered, len(letters))
	}
	return letters
}

// Archive gives a topic a group that never fetches, if disks may fill in this run. A full disk drops what
// every group has settled, and the checkers read each topic whole at the end, so nothing of it may go.
func (c *Client) Archive(p *cluster.Proc, topic string) {
	if p.Plan.Has(plan.DiskFull) {
		c.MustSend(p, &api.Admin{Action: api.GroupCreate, Topic: topic, Group: plan.ArchiveGroup})
	}
}
