package wire

import (
	"errors"
	"reflect"
	"testing"

	"pgregory.net/rapid"

	"github.com/detq/detq/internal/seeded"
)

func TestABatchYieldsItsRecordsFromAnyOffset(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		const first = 10
		records := drawRecords(t)
		var b Batch
		if err := Decode(Encode(nil, &Batch{First: first, Count: len(records), Records: join(records)}), &b); err != nil {
			t.Fatal(err)
		}
		from, end := Offset(rapid.IntRange(first-2, first+6).Draw(t, "from")), first+Offset(len(records))
		next := min(max(from, first), end)
		for offset, raw := range b.From(from).All() {
			got, want := new(Record), records[next-first]
			if err := Decode(raw, got); err != nil || offset != next || !reflect.DeepEqual(got, want) || string(raw.ID()) != want.ID {
				t.Fatalf("got %+v at %d with id %q, error %v; want %+v at %d", got, offset, raw.ID(), err, want, next)
			}
			next++
		}
		if next != end || b.From(from).Next() != end {
			t.Fatalf("the records end before %d and the batch before %d; want %d", next, b.From(from).Next(), end)
		}
	})
}

func TestDecodeRefusesBytesThatAreLeftOver(t *testing.T) {
	if err := Decode(append(Encode(nil, &Record{ID: "id"}), 0), new(Record)); !errors.Is(err, ErrMalformed) {
		t.Fatalf("got %v", err)
	}
}
