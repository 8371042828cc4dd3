package bootstrap

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
)

const (
	// loneWait is how long a former lone node listens for another cluster before it serves again.
	loneWait = 3 * time.Second
	// warnInterval spaces the log's lines about other clusters.
	warnInterval = time.Minute
)

const cannotMergeAdvice = "Clusters cannot be merged. Keep the data directory of one of them, and start the other nodes on empty folders; " +
	"or correct --join"

// A peerCheck delays the start of the only member that a cluster has ever had, when it has other nodes in --join.
// Such a cluster was made by a restore or by a lone node, without asking anyone. The other nodes may have
// been set up in the same way, and then each would confirm messages that the rest know nothing of.
//
// A restored node waits until every listed node answers as empty. A former lone node has clients who count on it,
// so it waits for silent nodes only for loneWait. Neither starts while another cluster answers.
// Once a second member has been admitted, there is no such check.
//
// Meanwhile the node starts no role, so it admits nobody, and time stands still in its partitions. Its hello is that of an
// empty node, which members of every release answer, but carries its membership, so that no node counts it as empty.
type peerCheck struct {
	cluster    wire.ClusterID
	membership []byte // As JSON, for hellos.
	restored   bool
	quietSince monotonic.Instant // When the check began, or last heard of another cluster.
	nextWarn   monotonic.Instant
	passed     bool
}

// newPeerCheck returns nil for a member that needs no check.
func (b *Bootstrapper) newPeerCheck() *peerCheck {
	if b.record.Self != 1 || !b.list.hasOthers() {
		return nil
	}
	// A node that has joined has no initial membership either, but its id is above 1.
	restored := b.record.Membership == nil
	if !restored && len(b.record.Membership.Members) > 1 {
		return nil
	}
	cat := storedCatalog(b.cfg.Store)
	if cat == nil || cat.LastNode > 1 {
		return nil
	}
	return &peerCheck{
		cluster:    cat.Cluster,
		membership: api.MustMarshal(catalog.NewMembership(cat.Members)),
		restored:   restored,
		quietSince: b.env.Now,
		nextWarn:   b.env.Now.Add(loneWait),
	}
}

// storedCatalog returns nil if the store has no catalog that can be read. Package metasvc reports that when the roles start.
func storedCatalog(s *store.Store) *catalog.Catalog {
	image := s.Peek(wire.CatalogShard)
	if image == nil {
		return nil
	}
	cat, err := catalog.Restore(image.Base.Whole(), image.Data())
	if err != nil {
		return nil
	}
	return cat
}

func (b *Bootstrapper) checkingPeers() bool { return b.peerCheck != nil && !b.peerCheck.passed }

// isCheckingPeers reports whether a hello is from a node in its peer check. No other node sends a membership of one member.
func isCheckingPeers(hello *peer.Hello) bool {
	membership := membershipOf(hello)
	return membership != nil && len(membership.Members) == 1
}

// ClusterInPeerCheck returns the cluster of a node that waits for the others in --join to answer, and otherwise 0.
func (b *Bootstrapper) ClusterInPeerCheck() wire.ClusterID {
	if !b.checkingPeers() {
		return 0
	}
	return b.peerCheck.cluster
}

// foreignNodes describes the nodes heard from that are neither empty nor of this cluster, or run on a copy of this data directory.
func (b *Bootstrapper) foreignNodes() (nodes []string) {
	for _, heard := range b.heard {
		isCopy := heard.DataDir == b.self.DataDir
		inOtherCluster := heard.Cluster != 0 && heard.Cluster != b.peerCheck.cluster
		if isCopy || inOtherCluster || heard.Membership != nil {
			nodes = append(nodes, describeSender(heard.Hello))
		}
	}
	slices.Sort(nodes)
	return nodes
}

// advancePeerCheck ends the check if it can.
func (b *Bootstrapper) advancePeerCheck() {
	check := b.peerCheck
	now := b.env.Now
	isSecondMember := func(h heardHello) bool {
		return h.fromMember() && h.Cluster == check.cluster && h.DataDir != b.self.DataDir
	}
	waitedEnough := !check.restored && now.Sub(check.quietSince) >= loneWait
	switch {
	case slices.ContainsFunc(b.heard, isSecondMember): // This node's stored catalog was behind.
		check.passed = true
	case len(b.foreignNodes()) > 0:
		check.quietSince = now
	case len(b.silent()) == 0 || waitedEnough:
		check.passed = true
	}
	if check.passed {
		return
	}
	if now >= check.nextWarn {
		check.nextWarn = now.Add(warnInterval)
		b.env.Logf(slog.LevelWarn, "held_back", "%s", b.whyCheckingPeers())
	}
	b.refuseLateInits(api.Unavailable.Errorf("%s", b.whyCheckingPeers()))
}

func (b *Bootstrapper) whyCheckingPeers() string {
	origin := "was a cluster of one"
	if b.peerCheck.restored {
		origin = "was restored from a backup"
	}
	if foreign := b.foreignNodes(); len(foreign) > 0 {
		return fmt.Sprintf("this node %s, and serves nothing while nodes answer that are not empty and not of its cluster: %s. %s",
			origin, strings.Join(foreign, ", "), cannotMergeAdvice)
	}
	return fmt.Sprintf("this node %s, and waits for the others in --join to answer as empty: %s. "+
		"Start them on empty folders, or leave them out of --join", origin, strings.Join(b.silent(), ", "))
}
