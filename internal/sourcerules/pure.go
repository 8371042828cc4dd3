package sourcerules

import (
	"slices"
	"strings"
)

// Module is the prefix of detq's import paths.
const Module = "github.com/detq/detq/"

// purePackages make up a node, its edges and the SDK's session. The packages below pureTrees are pure too.
var (
	purePackages = []string{
		"frontend", "frontend/edge", "frontend/natsapi", "frontend/sqs", "metasvc", "nodemgr", "transport",
		"internal/access", "internal/allowance", "internal/api", "internal/catalog", "internal/heartbeat", "internal/inspect",
		"internal/machine", "internal/mark", "internal/monotonic", "internal/peer", "internal/sdk/natscodec", "internal/sdk/session",
		"internal/store", "internal/subjects", "internal/vault", "internal/wire", "internal/worklist",
	}
	pureTrees = []string{"core", "frontend/internal", "node"}
)

// IsPure reports whether the package with an import path must be pure.
func IsPure(path string) bool {
	name, ours := strings.CutPrefix(path, Module)
	inTree := slices.ContainsFunc(pureTrees, func(tree string) bool { return name == tree || strings.HasPrefix(name, tree+"/") })
	// A package whose name ends in "test" is a harness for tests, and no part of a node.
	return ours && !strings.HasSuffix(name, "test") && (inTree || slices.Contains(purePackages, name))
}

// PurePatterns returns patterns for the go command that match every pure package. They match some harnesses too, which [IsPure] tells apart.
func PurePatterns() (patterns []string) {
	for _, name := range purePackages {
		patterns = append(patterns, Module+name)
	}
	for _, name := range pureTrees {
		patterns = append(patterns, Module+name+"/...")
	}
	return patterns
}
