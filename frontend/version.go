package frontend

import (
	"fmt"
	"strings"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// versionHeldBy returns a sentence for each node that keeps the cluster from rising to a version.
func (f *Frontend) versionHeldBy(version wire.ClusterVersion) (reasons []string) {
	cat := f.meta.Catalog()
	if cat.ClusterVersion() >= version {
		return nil
	}
	for _, m := range cat.Members {
		obstacle := f.pulse.Obstacle(m.ID, version)
		if m.Present() && obstacle != "" {
			reasons = append(reasons, fmt.Sprintf("%s %s", m.Name, obstacle))
		}
	}
	return reasons
}

// needVersion returns the refusal of a feature that the cluster's version does not have yet, or nil.
func (f *Frontend) needVersion(version wire.ClusterVersion, feature string) *api.Error {
	if f.env.Version >= version {
		return nil
	}
	reasons := f.versionHeldBy(version)
	if reasons == nil {
		return api.Unavailable.Errorf("%s needs cluster version %d, to which the cluster is about to rise; try again", feature, version)
	}
	return api.ChangeRefused.Errorf("%s needs cluster version %d, and the cluster stays at %d while %s; "+
		"run the new release on every node, without --hold-version", feature, version, f.env.Version, strings.Join(reasons, ", and "))
}
