package reference

import (
	"fmt"
	"slices"

	"github.com/detq/detq/core/queuetest"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/sim/internal/cluster"
)

// This file checks redrives: which dead letters go back, where to, and what the client is told of that.

// redriven requires that a dead letter goes back where it came from, and that some request has asked for it.
func (k *Checker) redriven(back queuetest.Return) {
	c := k.cluster
	k.returns = append(k.returns, back)
	if !slices.ContainsFunc(k.redrives, func(req *api.Admin) bool { return k.asksFor(req, back.DeadLetter) }) {
		c.Fail(cluster.Answered, "the dead letter at offset %d goes back to group %s of %s, and no redrive has asked for it",
			back.Offset, back.Group, back.Topic)
	}
	topic := k.topics[back.To.Topic()]
	if topic == nil {
		return
	}
	samePartition := int(back.To.Partition()) == back.Partition || back.Partition >= len(topic.Placement)
	sameGroup := true
	if now := c.Catalog.TopicByID(topic.ID); now != nil && now.GroupByID(back.Only) != nil {
		sameGroup = now.GroupByID(back.Only).Name == back.Group
	}
	if topic.Name != back.Topic || !samePartition || !sameGroup || int(back.To.Partition()) >= len(topic.Placement) {
		c.Fail(cluster.Modelled, "a dead letter of group %s, from partition %d of %s, goes back to group %d in %s",
			back.Group, back.Partition, back.Topic, back.Only, c.ShardName(back.To))
	}
}

// asksFor reports whether a dead letter has the origin and the key that a redrive names.
func (k *Checker) asksFor(req *api.Admin, letter queuetest.DeadLetter) bool {
	sameOrigin := letter.Topic == req.Topic && letter.Group == req.Group
	return sameOrigin && (req.Key == nil || *req.Key == k.decrypter.record(letter.Record).Key)
}

func (k *Checker) checkRedrive(r *request, req *api.Admin, got *api.Redriven) string {
	if req.Count != nil && got.Count > uint64(*req.Count) {
		return fmt.Sprintf("it has asked for no more than %d", *req.Count)
	}
	if req.RequestID != "" { // A retry is told what its first try has done.
		return ""
	}
	var gone uint64
	for _, back := range k.returns {
		if back.At > r.moment && k.asksFor(req, back.DeadLetter) {
			gone++
		}
	}
	if got.Count > gone {
		return fmt.Sprintf("only %d such dead letters have gone back since the request", gone)
	}
	if req.Cursor != "" || got.Cursor != "" || k.calmFor() < k.cluster.Now()-r.At+k.grace() {
		return ""
	}
	if req.DryRun || req.Reason != "" || req.Since != 0 || req.Until != 0 {
		return "" // Such a redrive is meant to leave some. The rehearsal "triage" checks which.
	}
	return k.checkNoneLeft(r, req, got.DLQ)
}

// checkNoneLeft requires that a redrive which has come to its end has left none of the dead letters that were there before it.
func (k *Checker) checkNoneLeft(r *request, req *api.Admin, dlq string) string {
	origin := k.cluster.Catalog.Topic(req.Topic)
	topic := k.cluster.Catalog.Topic(dlq)
	// A key is looked for in its encrypted form, which a dead letter from before encryption began does not have.
	if origin == nil || topic == nil || req.Key != nil && k.cluster.Plan.Encrypted {
		return ""
	}
	for i, p := range k.partitionsOf(topic) {
		g := groupNamed(p, api.RedriveGroup)
		if g == nil || len(k.byName[dlq]) != 1 || p.HasLostGroup || len(p.Resets) > 0 {
			continue
		}
		for _, letter := range g.UntouchedDeadLetters() {
			// The leader may apply an entry a little later than another replica does.
			wasThere := letter.StoredAt+k.grace() < r.At
			if wasThere && letter.Source == origin.ID && k.asksFor(req, letter) {
				return fmt.Sprintf("it has left the dead letter at offset %d of partition %d", letter.Offset, i)
			}
		}
	}
	return ""
}
