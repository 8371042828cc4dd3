package cli

import (
	"testing"

	"github.com/detq/detq/internal/api"
)

func TestADepthThatIsNotExactIsMarked(t *testing.T) {
	for _, c := range []struct {
		depth *api.GroupDepth
		cells string
		notes depthNotes
	}{
		{nil, "?\t?\t?\t?", depthNotes{}},
		{&api.GroupDepth{Ready: 3, Leased: 2, Waiting: 1}, "3\t2\t1\t0s", depthNotes{}},
		{&api.GroupDepth{Ready: 3, Estimated: true}, "~3\t0\t0\t0s", depthNotes{estimated: true}},
		{&api.GroupDepth{Ready: 3, Uncounted: 1}, "3+\t0+\t0+\t0s", depthNotes{partial: true}},
	} {
		var notes depthNotes
		if got := notes.groupCells(c.depth); got != c.cells || notes != c.notes {
			t.Errorf("%+v is shown as %q with the notes %+v, and not as %q with %+v", c.depth, got, notes, c.cells, c.notes)
		}
	}
}
