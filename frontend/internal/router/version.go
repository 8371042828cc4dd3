package router

import (
	"fmt"
	"strings"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// VersionHeldBy returns a sentence for each node that keeps the cluster from rising to a version.
func (rt *Router) VersionHeldBy(version wire.ClusterVersion) (reasons []string) {
	cat := rt.Catalog()
	if cat.ClusterVersion() >= version {
		return nil
	}
	for _, m := range cat.Members {
		obstacle := rt.heartbeats.VersionBlocker(m.ID, version)
		if m.Present() && obstacle != "" {
			reasons = append(reasons, fmt.Sprintf("%s %s", m.Name, obstacle))
		}
	}
	return reasons
}

// NeedVersion returns the refusal of a feature that the cluster's version does not have yet, or nil.
func (rt *Router) NeedVersion(version wire.ClusterVersion, feature string) *api.Error {
	if rt.env.Version >= version {
		return nil
	}
	reasons := rt.VersionHeldBy(version)
	if reasons == nil {
		return api.Unavailable.Errorf("%s needs cluster version %d, to which the cluster is about to rise; try again", feature, version)
	}
	return api.ChangeRefused.Errorf("%s needs cluster version %d, and the cluster stays at %d while %s; "+
		"run the new release on every node, without --hold-version", feature, version, rt.env.Version, strings.Join(reasons, ", and "))
}
