package policy

import (
	"slices"
	"testing"
	"time"

	"github.com/detq/detq/internal/monotonic"
)

func TestUnreadRepliesSlowTheNodeOnlyWhileTheirClientReads(t *testing.T) {
	const reader, deaf, deafer ClientID = 1, 2, 3
	u := Unread{Room: 50}
	now := monotonic.Instant(1)
	expect := func(wantBacklog int64, wantHangUp []ClientID, outflows ...Outflow) {
		t.Helper()
		var hangUp []ClientID
		backlog := u.Judge(now, outflows, func(client ClientID) bool {
			hangUp = append(hangUp, client)
			return true
		})
		if backlog != wantBacklog || !slices.Equal(hangUp, wantHangUp) {
			t.Fatalf("got a backlog of %d and hangs up on %v, want %d and %v", backlog, hangUp, wantBacklog, wantHangUp)
		}
		now = now.Add(deafAfter)
	}
	expect(590, nil, Outflow{reader, 500, 500}, Outflow{deaf, 40, 40}, Outflow{deafer, 50, 50})
	expect(400, nil, Outflow{reader, 500, 400}, Outflow{deaf, 40, 40}, Outflow{deafer, 50, 50})
	expect(300, []ClientID{deafer}, Outflow{reader, 500, 300}, Outflow{deaf, 40, 40}, Outflow{deafer, 70, 71})
	expect(30, nil, Outflow{deaf, 40, 30})
	expect(0, nil, Outflow{reader, 502, 2}) // It is too little for a further look.
	if u.WantsLook(0) || !u.WantsLook(1) {
		t.Errorf("with 2 bytes pending of a room of 50, a look is wanted before a third is sent, or not after")
	}
}

func TestRepliesThatLingerAfterAHangUpCountAsBacklogPastTheLimit(t *testing.T) {
	u := Unread{Room: 50, Linger: time.Minute}
	start := monotonic.Instant(1)
	deaf := []Outflow{{Client: 1, Queued: 120, Pending: 120}, {Client: 2, Queued: 110, Pending: 110}}
	linger := func(ClientID) bool { return false }
	u.Judge(start, deaf, linger)
	hungUp := start.Add(deafAfter)
	freeing := u
	if backlog := freeing.Judge(hungUp, deaf, func(ClientID) bool { return true }); backlog != 0 {
		t.Fatalf("got a backlog of %d after hang-ups that have freed all", backlog)
	}
	backlog := u.Judge(hungUp, deaf, linger)
	if backlog != 130 {
		t.Fatalf("got a backlog of %d, want 130", backlog)
	}
	for after, want := range map[time.Duration]int64{u.Linger - 1: 130, u.Linger: 0} {
		later := u
		backlog = later.Judge(hungUp.Add(after), nil, linger)
		if backlog != want {
			t.Errorf("the backlog after %v is %d, want %d", after, backlog, want)
		}
	}
}
