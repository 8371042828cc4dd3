package main

import (
	"fmt"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
)

// A breakage is a change after which some program no longer compiles.
type breakage struct {
	symbol string // As a user writes it: client.Connect, or client.Message.Body.
	change string
}

// compare returns what breaks the users of the documented packages.
//
// Given one package, apidiff compares the types of other packages by name alone. So it would pass a
// field removed from an internal type that a documented package aliases. Therefore every package is
// compared, and a type without a documented name counts only if users can get at it.
func compare(before, after tree, documented []string) ([]breakage, error) {
	reachable := exposed{}
	for _, path := range documented {
		if before[path] == nil {
			return nil, fmt.Errorf("the last release has no package %s", path)
		}
		reachable.addPackage(before[path])
	}

	var breaks []breakage
	for _, path := range slices.Sorted(maps.Keys(before)) {
		old := before[path]
		current := after[path]
		if current == nil {
			current = types.NewPackage(old.Path(), old.Name())
		}
		for _, change := range apidiff.Changes(old, current).Changes {
			if change.Compatible {
				continue
			}
			name, member, text := parse(change.Message)
			typeName, _ := old.Scope().Lookup(name).(*types.TypeName)
			switch {
			case slices.Contains(documented, path) && token.IsExported(name):
				breaks = append(breaks, breakage{old.Name() + "." + name + member, text})
			case reachable[typeName] != "":
				breaks = append(breaks, breakage{reachable[typeName] + member, text})
			}
		}
	}
	return breaks, nil
}

// parse splits a message of apidiff, such as "(*Client).Close: removed", into "Client", ".Close" and "removed".
// A method that a type has from an embedded one reads "(*Inner).Close, method set of *Outer: removed".
func parse(message string) (name, member, change string) {
	subject, change, _ := strings.Cut(message, ": ")
	subject, outer, promoted := strings.Cut(subject, ", method set of ")
	name, member, isMember := strings.Cut(subject, ".")
	if isMember {
		member = subject[strings.LastIndex(subject, "."):]
	}
	if promoted {
		name = outer
	}
	name, _, _ = strings.Cut(strings.Trim(name, "(*)"), "[") // A generic receiver lists its parameters.
	return name, member, change
}
