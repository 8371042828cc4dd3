package api

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

// wantRefusal checks an error's kind and words, and that it can stand in a header.
func wantRefusal(t *testing.T, input any, err *Error, kind Kind, mentions ...string) {
	t.Helper()
	if err == nil || err.Name != kind || strings.ContainsAny(err.Description, "\r\n") || len(err.Description) > 2000 {
		t.Errorf("%q: got %#v; want %s, in one short line", input, err, kind)
		return
	}
	for _, mention := range mentions {
		if !strings.Contains(err.Description, mention) {
			t.Errorf("%q: the error %q does not mention %q", input, err.Description, mention)
		}
	}
}

func TestAnErrorMatchesOnlyItsKind(t *testing.T) {
	err := fmt.Errorf("publish: %w", NoTopic("orders"))
	if !errors.Is(err, TopicNotFound) || errors.Is(err, GroupNotFound) {
		t.Errorf("%v matches the wrong kinds", err)
	}
}

func TestQuote(t *testing.T) {
	for text, want := range map[string]string{
		"a\r\nb":                        `"a\r\nb"`,
		strings.Repeat("x", 120):        `"` + strings.Repeat("x", 120) + `"`,
		strings.Repeat("x", 119) + "éé": `"` + strings.Repeat("x", 119) + `..."`,
	} {
		if got := Quote(text); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
