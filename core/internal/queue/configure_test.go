package queue

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// Two queues follow the same changes to a topic. One is given all groups each time, and the other only the differences.
func TestADifferenceDoesWhatTheWholeConfigurationDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		whole, stepwise := newHarness(machine.DefaultLimits()), newHarness(machine.DefaultLimits())
		whole.upgrade()
		stepwise.upgrade()
		config := &whole.config
		for id := range wire.GroupID(rapid.IntRange(1, 20).Draw(t, "changes")) {
			switch oneOf(t, "add", "add", "add", "delete", "retain") {
			case "add":
				config.Groups = append(config.Groups, GroupConfig{ID: id + 1, Lease: time.Minute, Passive: rapid.Bool().Draw(t, "passive")})
			case "delete":
				config.Groups = slices.Delete(config.Groups, 0, min(1, len(config.Groups)))
			case "retain":
				config.Retain += time.Hour
			}
			whole.reconfigure()
			stepwise.step(stepwise.Difference(config))
			whole.publishAll(wire.Record{})
			stepwise.publishAll(wire.Record{})
			if err := stepwise.checkInvariants(); err != nil {
				t.Fatal(err)
			}
			if !bytes.Equal(stateOf(stepwise.Queue), stateOf(whole.Queue)) {
				t.Fatalf("the queues differ at revision %d", config.TopicRevision)
			}
		}
	})
}
