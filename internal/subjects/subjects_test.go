package subjects

import (
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"pgregory.net/rapid"
)

// The generators have few words, so that matches are common. Two of the words only look like wildcards.
var (
	words     = []string{"a", "b", "ab", "a*", ">b", "_", "$"}
	subjectOf = rapid.Map(rapid.SliceOfN(rapid.SampledFrom(words), 1, 4), join)
	patternOf = rapid.Custom(func(t *rapid.T) string {
		tokens := rapid.SliceOfN(rapid.SampledFrom(append([]string{"*", "*"}, words...)), 0, 3).Draw(t, "tokens")
		return join(append(tokens, rapid.SampledFrom([]string{"a", "b", "*", ">"}).Draw(t, "last")))
	})
)

func join(tokens []string) string { return strings.Join(tokens, ".") }

// everyText returns all that can be made of up to so many of some tokens.
func everyText(most int, tokens ...string) []string {
	if most == 1 {
		return tokens
	}
	texts := slices.Clone(tokens)
	for _, rest := range everyText(most-1, tokens...) {
		for _, token := range tokens {
			texts = append(texts, token+"."+rest)
		}
	}
	return texts
}

// compareWithNATS holds the functions to those of nats-server, for two texts of any kind.
func compareWithNATS(t *testing.T, a, b string) {
	t.Helper()
	if CheckPattern(a) == nil && !server.IsValidSubject(a) || Check(a) == nil && !server.IsValidPublishSubject(a) {
		t.Fatalf("%q has passed, and NATS refuses it", a)
	}
	if CheckPattern(a) != nil || CheckPattern(b) != nil {
		return
	}
	if got, want := Overlap(a, b), server.SubjectsCollide(a, b); got != want {
		t.Fatalf("whether %q and %q overlap: got %t", a, b, got)
	}
	if Check(b) != nil {
		return
	}
	if want := server.SubjectMatchesFilter(b, a); Matches(a, b) != want || Matches(a, []byte(b)) != want {
		t.Fatalf("whether %q matches %q: want %t", a, b, want)
	}
}

func TestAllShortTextsCompareAsInNATS(t *testing.T) {
	texts := everyText(4, "a", "ab", "*", ">", "")
	for _, a := range texts {
		if (CheckPattern(a) == nil) != server.IsValidSubject(a) || (Check(a) == nil) != server.IsValidPublishSubject(a) {
			t.Fatalf("%q: the checks say %v and %v, and NATS differs", a, CheckPattern(a), Check(a))
		}
		for _, b := range texts {
			compareWithNATS(t, a, b)
		}
	}
}

func FuzzTextsCompareAsInNATS(f *testing.F) {
	for _, pair := range [][2]string{{"a.*", "a.b"}, {"a.>", "*.b.c"}, {"a*", "ab"}, {"é.>", "é.a>"}, {"a b", "a"}, {"a.\x00", "a.*"}} {
		f.Add(pair[0], pair[1])
	}
	f.Fuzz(compareWithNATS)
}

func TestAnIndexFindsWhatASubscriptionListDelivers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		patterns := rapid.SliceOfN(patternOf, 0, 12).Draw(t, "patterns")
		var index Index[string]
		for i := range patterns {
			index.Put(patterns[i], &patterns[i])
		}
		for _, subject := range rapid.SliceOfN(subjectOf, 20, 20).Draw(t, "subjects") {
			matches := func(pattern string) bool { return server.SubjectMatchesFilter(subject, pattern) }
			found := index.Find(subject)
			if (found != nil) != slices.ContainsFunc(patterns, matches) || found != nil && !matches(*found) {
				t.Fatalf("for %q among %q, it finds one: %t", subject, patterns, found != nil)
			}
		}
	})
}

func TestOnlyPatternsThatReachReservedSubjectsAreSaidTo(t *testing.T) {
	all := everyText(3, "a", "_INBOX", "$SYS")
	for _, pattern := range everyText(3, "a", "_INBOX", "$SYS", "*", ">") {
		reaches := slices.ContainsFunc(all, func(subject string) bool { return IsReserved(subject) && Matches(pattern, subject) })
		if CheckPattern(pattern) == nil && ReachesReserved(pattern) != reaches {
			t.Errorf("%q: want %t", pattern, reaches)
		}
	}
}
