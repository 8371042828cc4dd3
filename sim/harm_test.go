package sim

import "testing"

// A fault that also kills its node chooses the file first, and the dying process may remove that.
func TestHarmToAFileThatHasGoneDoesNothing(t *testing.T) {
	h := newWorld(quietPlan(1, 1)).hosts[0]
	for _, kind := range []Fault{badSector, BitFlip, Truncate, Misdirect} {
		h.damageAt(kind, "state/gone", anywhere, h.dice)
		if files := h.disk.Files(); len(files) > 0 {
			t.Fatalf("%s has left %q", kind, files)
		}
	}
}
