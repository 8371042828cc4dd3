package nats

import "testing"

func TestHostsAreShownWithoutSecrets(t *testing.T) {
	for list, want := range map[string]string{ // "" means refused.
		"nats://u:secret@a:1, tls://secret@b:2,c": "a:1, b:2, c",
		"u:se@cret@a:1,u:secret@[::1]:2":          "a:1, [::1]:2",
		"nats://u:123,456@a:1":                    "",
		"nats://u:123/456@a:1":                    "",
		"nats://u:secret@":                        "",
		" , ":                                     "",
	} {
		if got, err := hostsOf(list); got != want || (err != nil) != (want == "") {
			t.Errorf("hostsOf(%q) = %q, %v; want %q", list, got, err, want)
		}
	}
}
