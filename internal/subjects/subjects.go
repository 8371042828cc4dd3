// Package subjects checks and compares NATS subjects, and the patterns that stand for sets of them.
//
// A subject is tokens with dots between. In a pattern, the token * stands for any one token,
// and a last token > for one or more. The rules are those of nats-server, and a test holds them to its functions.
package subjects

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Limits on a subject or a pattern.
const (
	MaxBytes  = 1024
	MaxTokens = 64
)

const (
	anyToken = "*"
	anyRest  = ">"
)

// IsWildcard reports whether a token stands for others.
func IsWildcard(token string) bool { return token == anyToken || token == anyRest }

// CheckPattern returns an error unless a text is a subject, with or without wildcards.
func CheckPattern(pattern string) error {
	if len(pattern) > MaxBytes || strings.Count(pattern, ".") >= MaxTokens {
		return fmt.Errorf("it is too long; use at most %d bytes and %d words", MaxBytes, MaxTokens)
	}
	if !utf8.ValidString(pattern) || strings.ContainsFunc(pattern, isSpaceOrControl) {
		return errors.New("it has a space, a control character or bytes that are not UTF-8; write words with dots between, such as orders.eu")
	}
	hasEnded := false
	for token := range strings.SplitSeq(pattern, ".") {
		if token == "" {
			return errors.New("one of its words is empty; write words with single dots between, such as orders.eu")
		}
		if hasEnded {
			return errors.New("> can only be its last word; use * for a single word")
		}
		hasEnded = token == anyRest
	}
	return nil
}

func isSpaceOrControl(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }

// Check returns an error unless a text is a subject without wildcards.
func Check(subject string) error {
	if err := CheckPattern(subject); err != nil {
		return err
	}
	for token := range strings.SplitSeq(subject, ".") {
		if IsWildcard(token) {
			return fmt.Errorf("it has the wildcard %s; write a word in its place", token)
		}
	}
	return nil
}

// Matches reports whether a pattern stands for a subject. No pattern stands for the empty subject.
func Matches[T ~string | ~[]byte](pattern string, subject T) bool {
	for at := 0; at < len(subject); {
		end := at
		for end < len(subject) && subject[end] != '.' {
			end++
		}
		token, rest, goesOn := strings.Cut(pattern, ".")
		switch {
		case token == anyRest:
			return true
		case token != anyToken && token != string(subject[at:end]):
			return false
		case !goesOn:
			return end == len(subject)
		}
		pattern = rest
		at = end + 1
	}
	return false
}

// Overlap reports whether some subject matches both of two patterns.
func Overlap(a, b string) bool {
	for {
		tokenA, restA, aGoesOn := strings.Cut(a, ".")
		tokenB, restB, bGoesOn := strings.Cut(b, ".")
		switch {
		case tokenA == anyRest || tokenB == anyRest:
			return true
		case tokenA != tokenB && tokenA != anyToken && tokenB != anyToken:
			return false
		case !aGoesOn || !bGoesOn:
			return aGoesOn == bGoesOn
		}
		a = restA
		b = restB
	}
}

// IsUnder reports whether a subject or a pattern is a root, or begins with it and a dot. The root has no wildcards.
func IsUnder(subject, root string) bool {
	rest, begins := strings.CutPrefix(subject, root)
	return begins && (rest == "" || rest[0] == '.')
}

// IsReserved reports whether a subject begins with _ or $. Such are those of inboxes, of a NATS server, and of detq's nodes.
func IsReserved(subject string) bool {
	return subject != "" && (subject[0] == '_' || subject[0] == '$')
}

// ReachesReserved reports whether a pattern stands for any subject that [IsReserved].
func ReachesReserved(pattern string) bool {
	first, _, _ := strings.Cut(pattern, ".")
	return IsWildcard(first) || IsReserved(first)
}
