package api

import (
	"encoding/json"
	"math"
	"testing"
	"time"

	"github.com/detq/detq/internal/wire"
)

var durations = []struct {
	text    string
	want    time.Duration
	printed string
}{
	{"0", 0, "0s"},
	{"500ms", 500 * time.Millisecond, "500ms"},
	{"30s", 30 * time.Second, "30s"},
	{"90s", 90 * time.Second, "1m30s"},
	{"600s", 10 * time.Minute, "10m"},
	{"1h0m0s", time.Hour, "1h"},
	{"70m", 70 * time.Minute, "1h10m"},
	{"1h5s", time.Hour + 5*time.Second, "1h0m5s"},
	{"24h", day, "24h"},
	{"7d", 7 * day, "7d"},
	{"1d12h", 36 * time.Hour, "36h"},
	{"0.5d", 12 * time.Hour, "12h"},
	{"1w", week, "7d"},
	{"1w2d12h", 228 * time.Hour, "228h"},
	{"0.5w", 84 * time.Hour, "84h"},
	{"106751d", 106751 * day, "106751d"},
}

var notDurations = []string{
	"", "5", "d", "soon", "-1s", "-1d", "1d-1h", "1h1d", "1d1d", "1d5", "1 d", "106752d", "106751d24h",
	"w", "1d1w", "1w1w", "-1w", "15251w", "15250w7d",
}

func TestParseDuration(t *testing.T) {
	for _, tc := range durations {
		if got, err := ParseDuration(tc.text); err != nil || got != Duration(tc.want) || got.String() != tc.printed {
			t.Errorf("%q: got %d, printed as %s, error %v; want %d, %s", tc.text, got, got, err, tc.want, tc.printed)
		}
	}
	for _, text := range notDurations {
		_, err := ParseDuration(text)
		wantRefusal(t, text, err, BadRequest, Quote(text), "such as")
	}
}

func FuzzParseDuration(f *testing.F) {
	for _, tc := range durations {
		f.Add(tc.text)
	}
	for _, text := range notDurations {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := ParseDuration(text)
		if err != nil {
			wantRefusal(t, text, err, BadRequest)
		} else if again, err := ParseDuration(d.String()); d < 0 || err != nil || again != d {
			t.Fatalf("%q is %d, printed as %s, and read again as %d with error %v", text, d, d, again, err)
		}
	})
}

func TestParsePosition(t *testing.T) {
	for text, want := range map[string]Position{
		"0":                              {},
		"42":                             {Offset: 42},
		"18446744073709551615":           {Offset: math.MaxUint64},
		"1970-01-01T00:00:01.000000002Z": {Since: wire.Stamp(time.Second + 2)},
		"1970-01-01T03:00:00+02:00":      {Since: wire.Stamp(time.Hour)},
		"1970-01-02":                     {Since: wire.Stamp(day)},
		"1970-01-01 01:30":               {Since: wire.Stamp(90 * time.Minute)},
		"LATEST":                         {Offset: End},
		"0001-01-01T00:00:00Z":           {}, // Times beyond a stamp's range must not wrap around.
		"9999-01-01T00:00:00Z":           {Since: math.MaxInt64},
	} {
		if got, err := ParsePosition(text); err != nil || got != want {
			t.Errorf("%q: got %+v, error %v; want %+v", text, got, err, want)
		}
		var again Position
		if err := json.Unmarshal(MustMarshal(want), &again); err != nil || again != want {
			t.Errorf("%+v came back from JSON as %+v, error %v", want, again, err)
		}
	}
	for _, text := range []string{"", "-1", "1.5", "18446744073709551616", "2026-02-30", "01/02/2026", "yesterday"} {
		_, err := ParsePosition(text)
		wantRefusal(t, text, err, BadRequest, Quote(text), "such as")
	}
}
