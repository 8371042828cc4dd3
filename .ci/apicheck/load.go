package main

import (
	"fmt"
	"go/types"
	"strings"

	"golang.org/x/tools/go/packages"
)

// A tree is the packages of a module, by their paths in it.
type tree map[string]*types.Package

func load(dir string) (tree, error) {
	config := &packages.Config{Dir: dir, Mode: packages.NeedName | packages.NeedTypes | packages.NeedModule, BuildFlags: []string{"-buildvcs=false"}}
	loaded, err := packages.Load(config, "./...")
	if err != nil {
		return nil, fmt.Errorf("loading %s: %w", dir, err)
	}
	t := tree{}
	for _, p := range loaded {
		if len(p.Errors) > 0 {
			return nil, fmt.Errorf("%s does not build: %w", dir, p.Errors[0])
		}
		t[strings.TrimPrefix(p.PkgPath, p.Module.Path+"/")] = p.Types
	}
	return t, nil
}
