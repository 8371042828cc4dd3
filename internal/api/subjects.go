package api

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/detq/detq/internal/subjects"
)

const (
	// maxPatterns bounds the patterns in one setting.
	maxPatterns = 32
	// MaxCapturedPatterns bounds the subjects of all topics together. Each is a subscription
	// on every edge's connection, of which an embedded NATS server allows 10,000.
	MaxCapturedPatterns = 4096
)

// subjectsSetting is the name of [TopicSettings.Subjects].
const subjectsSetting = "subjects"

// Subjects are patterns of NATS subjects, with commas between, or none.
type Subjects string

// Patterns returns the patterns, or nil if there are none.
func (s Subjects) Patterns() []string {
	if s == "" {
		return nil
	}
	return strings.Split(string(s), ",")
}

// Count returns the number of patterns.
func (s Subjects) Count() int {
	if s == "" {
		return 0
	}
	return strings.Count(string(s), ",") + 1
}

// Subjects returns the subjects that some settings give a topic. It reports false if they leave those
// as they are, or if the value cannot be read. [Schema.Parse] refuses such a value, so it never takes effect.
func (s Settings) Subjects() (Subjects, bool) {
	text, given := s[subjectsSetting]
	var parsed Subjects
	err := setSubjects(&parsed, string(text))
	return parsed, given && err == nil
}

func (s Subjects) String() string { return cmp.Or(string(s), none) }

// Overlap returns the first two patterns, one from each, that some subject matches both of.
func (s Subjects) Overlap(other Subjects) (own, others string, found bool) {
	for _, own := range s.Patterns() {
		for _, others := range other.Patterns() {
			if subjects.Overlap(own, others) {
				return own, others, true
			}
		}
	}
	return "", "", false
}

// setSubjects sorts the patterns and drops repeats, so that equal sets are equal settings.
func setSubjects(into *Subjects, text string) error {
	*into = ""
	if text == "" || text == none {
		return nil
	}
	patterns := strings.Split(text, ",")
	if len(patterns) > maxPatterns {
		return fmt.Errorf("it has %d subjects; give at most %d, and use wildcards for more", len(patterns), maxPatterns)
	}
	for i := range patterns {
		patterns[i] = strings.TrimSpace(patterns[i])
		if err := checkPattern(patterns[i]); err != nil {
			return fmt.Errorf("%s is not a subject: %w", Quote(patterns[i]), err)
		}
	}
	slices.Sort(patterns)
	*into = Subjects(strings.Join(slices.Compact(patterns), ","))
	return nil
}

// checkPattern also refuses a word such as orders*. NATS would take it as it stands, which is never what its writer means.
func checkPattern(pattern string) error {
	for token := range strings.SplitSeq(pattern, ".") {
		if !subjects.IsWildcard(token) && strings.ContainsAny(token, "*>") {
			return errors.New("a wildcard must be a whole word; write one such as orders.* or orders.>")
		}
	}
	if strings.ContainsAny(pattern, `"[]`) {
		return errors.New("it has quotes or brackets; give one string with commas between the subjects")
	}
	return subjects.CheckPattern(pattern)
}
