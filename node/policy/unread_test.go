package policy

import (
	"slices"
	"testing"

	"github.com/detq/detq/internal/monotonic"
)

func TestUnreadRepliesSlowTheNodeOnlyWhileTheirClientReads(t *testing.T) {
	const reader, deaf, deafer ClientID = 1, 2, 3
	u := Unread{Limit: 100}
	now := monotonic.Instant(1)
	expect := func(wantBacklog int64, wantHangUp []ClientID, outflows ...Outflow) {
		t.Helper()
		backlog, hangUp := u.Judge(now, outflows)
		if backlog != wantBacklog || !slices.Equal(hangUp, wantHangUp) {
			t.Fatalf("got a backlog of %d and hangs up on %v, want %d and %v", backlog, hangUp, wantBacklog, wantHangUp)
		}
		now = now.Add(deafAfter)
	}
	expect(590, nil, Outflow{reader, 500, 500}, Outflow{deaf, 40, 40}, Outflow{deafer, 50, 50})
	expect(400, nil, Outflow{reader, 500, 400}, Outflow{deaf, 40, 40}, Outflow{deafer, 50, 50})
	expect(300, []ClientID{deafer}, Outflow{reader, 500, 300}, Outflow{deaf, 40, 40}, Outflow{deafer, 70, 71})
	expect(30, nil, Outflow{deaf, 40, 30})
}
