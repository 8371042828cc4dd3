package session

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/detq/detq/internal/api"
)

func TestAnOldNodesRefusalOfAMinimumGetsItsRemedy(t *testing.T) {
	for refusal, want := range map[string]string{
		"the request cannot be read (malformed encoding: 1 bytes are left over)": "give a minimum of 1",
		"the group is at-most-once": "the group is at-most-once",
	} {
		s := New(Config{Rand: rand.New(rand.NewPCG(1, 1))}, 1)
		var got api.Response
		s.Do(&api.Fetch{Topic: "orders", Group: "billing", Max: new(5), Min: 5}, time.Second, func(r api.Response) { got = r })
		sends, _ := s.Flush()
		s.Reply(sends[0].Try, api.BadRequest.Errorf("%s", refusal))
		if err, _ := got.(*api.Error); err == nil || !strings.Contains(err.Description, want) {
			t.Errorf("the refusal %q has become %v, want an error with %q", refusal, got, want)
		}
	}
}
