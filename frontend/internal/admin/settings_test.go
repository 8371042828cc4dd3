package admin

import (
	"maps"
	"testing"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// At cluster version 1 an update is logged as text, and a replica that refused it would differ from the others for good.
func TestAnUpdateIsLoggedInTheFormThatEveryReleaseReads(t *testing.T) {
	for action, c := range map[api.Action]struct{ given, logged api.Settings }{
		api.TopicUpdate: {
			api.Settings{"max-bytes": "10Gi", "retain": "1w", "ttl": "NONE", "confirm": "Majority", "replicas": "AUTO"},
			api.Settings{"max-bytes": "10GiB", "retain": "7d", "ttl": "none", "confirm": "majority", "replicas": "auto"},
		},
		api.GroupUpdate: {
			api.Settings{"order": "KEY", "backoff": "1s,2w", "start": "2026-12-29", "dlq": "", "rate": "NONE"},
			api.Settings{"order": "key", "backoff": "1s,14d", "start": "2026-12-29T00:00:00Z", "dlq": ""},
		},
	} {
		var ofTopic, ofGroup api.Settings
		if action == api.TopicUpdate {
			ofTopic = c.given
		} else {
			ofGroup = c.given
		}
		s := &Service{env: &machine.Env{Version: wire.Version1}}
		cmd, err := s.withSettings(catalog.Command{Action: action}, ofTopic, ofGroup)
		if err != nil || !maps.Equal(cmd.Changes, c.logged) {
			t.Errorf("%s: got %v, error %v; want %v", action, cmd.Changes, err, c.logged)
		}
	}
}
