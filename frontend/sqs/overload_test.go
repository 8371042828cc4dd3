package sqs_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// An SDK retries a batch whole. If each try needed room for all entries at once, none would ever succeed.
func TestABatchSucceedsOnANodeWithRoomForSomeOfIt(t *testing.T) {
	var entries []string
	for i := range 10 {
		entries = append(entries, fmt.Sprintf(`{"Id":"e%d","ReceiptHandle":"r%d"}`, i, i))
	}
	body := `{"QueueUrl":"q","Entries":[` + strings.Join(entries, ",") + `]}`

	for _, c := range []struct {
		room, wantSettled int
		wantStatus        string
	}{{10, 10, "200 OK"}, {3, 10, "200 OK"}, {1, 10, "200 OK"}, {0, 0, "503 Service Unavailable"}} {
		s := newSimulatedEdge(1)
		open, settled := 0, 0
		s.host.Node = func(request machine.Request) {
			reply := func(response api.Response) { s.Reply(machine.Reply{Caller: request.Caller, Response: response}) }
			switch _, isSettle := request.Request.(*api.Settle); {
			case !isSettle:
				reply(s.answer(request.Request))
			case open == c.room:
				reply(api.TooManyRequests.Errorf("no room"))
			default:
				open++
				s.host.After(time.Millisecond, func() {
					open--
					settled++
					reply(&api.Settled{Results: []string{wire.OK.String()}})
				})
			}
		}
		s.post(t, "DeleteMessageBatch", body)
		s.host.Advance(time.Second)
		response := strings.Join(s.transcript, "")
		if settled != c.wantSettled || !strings.HasPrefix(response, "HTTP/1.1 "+c.wantStatus) {
			t.Errorf("with room for %d, %d entries are settled, and the response is %s", c.room, settled, response)
		}
	}
}

func TestLargeBodiesPastTheirShareAreRefusedUntilOthersAreAnswered(t *testing.T) {
	const sends, fitting = 10, 6 // The least share is that of the largest request, which is over six times a message.
	body := fmt.Sprintf(`{"QueueUrl":"q","MessageBody":"%s"}`, strings.Repeat("x", 1_000_000))
	s := newSimulatedEdge(1)
	s.host.Node = func(request machine.Request) {
		s.host.After(time.Second, func() { s.Reply(machine.Reply{Caller: request.Caller, Response: s.answer(request.Request)}) })
	}
	for round := 1; round <= 2; round++ {
		for range sends {
			s.post(t, "SendMessage", body)
		}
		s.host.Advance(10 * time.Second)
		if refused := strings.Count(strings.Join(s.transcript, ""), "this node already holds"); refused != round*(sends-fitting) {
			t.Fatalf("after round %d, %d requests have been refused", round, refused)
		}
	}
}
