package policy

import (
	"slices"
	"testing"
	"time"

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

func TestRepliesThatLingerAfterAHangUpCountAsBacklogPastTheLimit(t *testing.T) {
	u := Unread{Limit: 100, Linger: time.Minute}
	start := monotonic.Instant(1)
	deaf := []Outflow{{Client: 1, Queued: 120, Pending: 120}, {Client: 2, Queued: 110, Pending: 110}}
	u.Judge(start, deaf)
	hungUp := start.Add(deafAfter)
	backlog, hangUp := u.Judge(hungUp, deaf)
	if backlog != 130 || len(hangUp) != 2 {
		t.Fatalf("got a backlog of %d and hangs up on %v, want 130 and both", backlog, hangUp)
	}
	for after, want := range map[time.Duration]int64{u.Linger - 1: 130, u.Linger: 0} {
		later := u
		backlog, _ = later.Judge(hungUp.Add(after), nil)
		if backlog != want {
			t.Errorf("the backlog after %v is %d, want %d", after, backlog, want)
		}
	}
}
