package sim

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/wire"
	lin "github.com/detq/detq/linearizability"
	"github.com/detq/detq/transport"
)

// These are the checks that no planted bug reaches first. Each is shown what it must object to.
func TestEachCheckerCanFail(t *testing.T) {
	held := func(s *script) []lin.Message {
		s.confirm(3)
		return s.readWhole(s.proc, s.client, orders, 0)
	}
	ruinOf := func(s *script, held []lin.Message) *ruin {
		return &ruin{proc: s.proc, client: s.client, topic: orders, held: held}
	}
	for _, c := range []struct {
		checker, says string
		story         func(*script)
	}{
		{"hang", "and still go on", func(s *script) { s.traffic[transport.Data].frames += maxFramesEach * s.made }},
		{"hang", "bytes, and still", func(s *script) { s.traffic[transport.Data].bytes += maxBytesEach * uint64(s.made) }},
		{"timely", "behind the true time", func(s *script) { s.checkStamp(s.hosts[0], s.trueTime().Add(-time.Second)) }},
		{"refused", "topic_not_found", func(s *script) {
			s.publish(s.proc, &api.Publish{Topic: "nowhere", Record: wire.Record{Body: []byte("m")}}, 1)
		}},
		{"stopped", "where offset 2 is due", func(s *script) { _, _ = ruinOf(s, slices.Delete(held(s), 1, 2)).readOn(0) }},
		{"stopped", "has 3 of 4 messages", func(s *script) { ruinOf(s, append(held(s), lin.Message{})).awaitSurvivor(true) }},
		{"stopped", "without saying so", func(s *script) { ruinOf(s, append(held(s), lin.Message{})).rot(func() {}) }},
	} {
		if v := playOnce(1, 3, nil, c.story); v == nil || v.Checker != c.checker || !strings.Contains(v.Description, c.says) {
			t.Errorf("want %s to say %q, and got %+v", c.checker, c.says, v)
		}
	}
}
