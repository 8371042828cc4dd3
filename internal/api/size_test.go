package api

import "testing"

func TestSizes(t *testing.T) {
	for text, want := range map[string]string{
		"512KiB": "512KiB", "10GB": "10GB", "1.5 gib": "1536MiB", "1000": "1KB", "1001": "1001B", "0": "none", "none": "none",
		"10G": "10GB", "10Gi": "10GiB", "300k": "300KB", "1 Mi": "1MiB", "None": "none",
		"": "", "GB": "", "-1": "", "1e3": "", "10i": "", "10BB": "", "0.1B": "", "9999999TB": "", "1.2.3MB": "",
	} {
		var s Size
		if err := s.UnmarshalText([]byte(text)); (err != nil) != (want == "") || err == nil && s.String() != want {
			t.Errorf("%q: got %s, error %v; want %q", text, s, err, want)
		}
	}
}
