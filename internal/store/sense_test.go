package store

import (
	"errors"
	"testing"

	"github.com/detq/detq/internal/wire"
)

func TestNonsenseUnderAValidChecksumIsDamage(t *testing.T) {
	withSectors := func(size int) func(specimen) {
		return func(s specimen) {
			s.manifest.Identity.SectorBytes = size
			s.must(writeIdentity(s.disk, s.manifest.Identity))
		}
	}
	for name, change := range map[string]func(specimen){
		"sectors of no size":          withSectors(0),
		"sectors larger than the WAL": withSectors(1 << 20),
		"a replay before the file":    func(s specimen) { s.manifest.Start.At = -1 },
		"a segment of negative size":  func(s specimen) { s.states[0].segments[0].Size = -1 },
		"an index before its segment": func(s specimen) {
			s.states[0].segments[0] = segment{First: 1, Next: 2, Index: segmentIndex{{1, 0, -1}}}
		},
		"an index past its segment": func(s specimen) { s.states[0].segments[0] = segment{First: 1, Next: 2, Index: segmentIndex{{1, 0, 9}}} },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSpecimen(t)
			change(s)
			s.putState(wire.Encode(nil, &s.states[0]))
			report, err := Verify(s.disk, func(int64, int64) {})
			if found := errors.Join(append(report.Damaged, report.Promises)...); err != nil || !errors.Is(found, ErrDamaged) {
				t.Fatalf("found %v, error %v", found, err)
			}
		})
	}
}
