package main

import "strings"

const stepsHeading = "### Upgrade steps"

// upgradeSteps returns the text under that heading in a changelog's first section.
// The later sections are about earlier releases, so they excuse nothing.
func upgradeSteps(changelog string) string {
	_, section, _ := strings.Cut("\n"+changelog, "\n## ")
	section, _, _ = strings.Cut(section, "\n## ")
	_, steps, _ := strings.Cut(section, "\n"+stepsHeading+"\n")
	steps, _, _ = strings.Cut(steps, "\n### ")
	return steps
}

// names reports whether a text has a symbol, alone between backquotes.
func names(text, symbol string) bool {
	return strings.Contains(text, "`"+symbol+"`")
}
