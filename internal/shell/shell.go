// Package shell writes the commands that detq suggests, so that users' text stays text in them.
package shell

import (
	"regexp"
	"strings"
)

var plain = regexp.MustCompile(`^[\w./-]+$`)

// Word writes a text so that a shell passes it on as one argument.
func Word(text string) string {
	if plain.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
