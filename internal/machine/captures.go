package machine

import (
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
)

// Captures are the NATS subjects that topics store. The driver has its NATS edges subscribe to them. They are never changed in place.
type Captures struct {
	Revision wire.Revision // That of the catalog in which the node first saw them as they are.
	Topics   []Capture     // In order of creation.
}

// A Capture is the subjects of one topic.
type Capture struct {
	Topic    string
	Subjects api.Subjects
}

// Subscribed tells a node that its edges have done what they can for the [Captures] of a revision.
// An edge that has lost its connection counts as subscribed, since it will be when it is back.
type Subscribed struct {
	Revision wire.Revision
	Denied   []string // The patterns to which the NATS server does not let the node subscribe.
}
