package natsapi

import (
	"strings"
	"testing"

	"github.com/detq/detq/internal/api"
)

func TestAForwardsMessagesAreCountedBeforeTheyAreDecoded(t *testing.T) {
	list := func(count int) string { return "[" + strings.Repeat("{},", count-1) + "{}]" }
	tooMany := list(api.MaxMessages + 1)
	for name, c := range map[string]struct {
		body    string
		refused bool
	}{
		"at the limit":          {`{"publish":` + list(api.MaxMessages) + `}`, false},
		"past it":               {`{"publish":` + tooMany + `}`, true},
		"in capitals":           {`{"PUBLISH":` + tooMany + `}`, true},
		"before a shorter list": {`{"publish":` + tooMany + `,"publish":[]}`, true},
		"before other text":     {`{"publish":` + tooMany + `} x`, true},
	} {
		refusal := checkOutputCount([]byte(c.body))
		if (refusal != nil) != c.refused {
			t.Errorf("%s: got the refusal %v", name, refusal)
		}
	}
}
