package sourcerules_test

import (
	"go/ast"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"

	"github.com/detq/detq/internal/sourcerules"
)

// harmless lists what pure packages may import besides each other. Before adding
// to it, make sure that the package has no way to reach the world, or forbid that way below.
var harmless = []string{
	"bytes", "cmp", "container/heap", "container/list", "crypto/aes", "crypto/cipher", "crypto/hkdf", "crypto/hmac", "crypto/md5", "crypto/sha256", "hash",
	"encoding/base64", "encoding/binary", "encoding/xml", "net/url", "regexp",
	"encoding/hex", "encoding/json", "errors", "fmt", "hash/crc32", "hash/maphash", "io", "io/fs", "iter", "log/slog", "maps",
	"math", "math/bits", "math/rand/v2", "reflect", "slices", "sort", "strconv", "strings", "time", "unicode", "unicode/utf8", "weak",
	"github.com/cespare/xxhash/v2", "github.com/tidwall/btree",
	"go.etcd.io/raft/v3", "go.etcd.io/raft/v3/raftpb", "go.etcd.io/raft/v3/tracker", "google.golang.org/protobuf/proto",
}

// forbidden says what is wrong with a function of a harmless package, or returns "".
func forbidden(f *types.Func) string {
	name := f.Name()
	method := f.Signature().Recv() != nil
	among := func(names ...string) bool { return slices.Contains(names, name) }
	switch pkg := f.Pkg().Path(); {
	case pkg == "reflect" && among("MapKeys", "MapRange", "Seq", "Seq2"), pkg == "maps" && among("Keys", "Values", "All"):
		return "map order"
	case method:
		return ""
	case pkg == "time" && among("Now", "Since", "Until", "After", "AfterFunc", "Sleep", "NewTimer", "NewTicker", "Tick"):
		return "clock"
	case strings.HasPrefix(pkg, "math/rand") && !strings.HasPrefix(name, "New"), pkg == "crypto/cipher" && name == "NewGCMWithRandomNonce",
		pkg == "hash/maphash" && name == "MakeSeed":
		return "global randomness"
	case pkg == "fmt" && (strings.HasPrefix(name, "Print") || strings.HasPrefix(name, "Scan")),
		pkg == "log/slog", pkg == "time" && name == "LoadLocation":
		return "I/O"
	case pkg == "go.etcd.io/raft/v3" && among("StartNode", "RestartNode"):
		return "goroutine"
	}
	return ""
}

// impurities calls report with each place in a file that breaks a rule.
func impurities(file *ast.File, info *types.Info, report func(at token.Pos, rule string)) {
	sorted := map[*ast.Ident]bool{} // Functions whose result goes straight into a sort.
	ast.Inspect(file, func(node ast.Node) bool {
		rule := ""
		switch n := node.(type) {
		case *ast.ImportSpec:
			if path := strings.Trim(n.Path.Value, "\"`"); !sourcerules.IsPure(path) && !slices.Contains(harmless, path) {
				rule = "import"
			}
		case *ast.GoStmt:
			rule = "goroutine"
		case *ast.SelectStmt:
			rule = "select"
		case *ast.ChanType, *ast.SendStmt:
			rule = "channel"
		case *ast.UnaryExpr:
			if n.Op == token.ARROW {
				rule = "channel"
			}
		case *ast.RangeStmt:
			rule = rangeRule(info.TypeOf(n.X))
		case *ast.CallExpr:
			if name := fullName(info, callee(n)); name == "slices.Sorted" || name == "slices.SortedFunc" {
				if inner, ok := n.Args[0].(*ast.CallExpr); ok && strings.HasPrefix(fullName(info, callee(inner)), "maps.") {
					sorted[callee(inner)] = true
				}
			} else if name == "close" {
				rule = "channel"
			}
		case *ast.Ident:
			if f, ok := info.Uses[n].(*types.Func); ok && f.Pkg() != nil && !sorted[n] {
				rule = forbidden(f)
			}
		}
		if rule != "" {
			report(node.Pos(), rule)
		}
		return true
	})
}

// rangeRule returns the rule that ranging over a type breaks, or "".
func rangeRule(t types.Type) string {
	var parts []types.Type
	switch u := t.Underlying().(type) {
	case *types.Map:
		return "map order"
	case *types.Chan:
		return "channel"
	case *types.Interface: // The constraint of a type parameter.
		parts = slices.Collect(u.EmbeddedTypes())
	case *types.Union:
		for term := range u.Terms() {
			parts = append(parts, term.Type())
		}
	}
	for _, part := range parts {
		if rule := rangeRule(part); rule != "" {
			return rule
		}
	}
	return ""
}

// callee returns the name that a call goes by, or nil.
func callee(call *ast.CallExpr) *ast.Ident {
	if selector, ok := call.Fun.(*ast.SelectorExpr); ok {
		return selector.Sel
	}
	name, _ := call.Fun.(*ast.Ident)
	return name
}

func fullName(info *types.Info, name *ast.Ident) string {
	switch object := info.Uses[name].(type) {
	case *types.Func:
		return object.FullName()
	case *types.Builtin:
		return object.Name()
	}
	return ""
}

// The simulator can replay a run only if the same inputs always give a node the same effects.
func TestANodeIsPure(t *testing.T) {
	for _, pkg := range load(t, packages.NeedSyntax|packages.NeedTypes|packages.NeedTypesInfo, sourcerules.PurePatterns()...) {
		if !sourcerules.IsPure(pkg.PkgPath) {
			continue
		}
		for _, file := range pkg.Syntax {
			impurities(file, pkg.TypesInfo, func(at token.Pos, rule string) {
				// The queue's hash index is seeded as Go's own maps are. It cannot be iterated, so no effect depends on its seed.
				place := pkg.Fset.Position(at)
				if rule != "global randomness" || filepath.Base(place.Filename) != "hash_index.go" {
					t.Errorf("%s: not allowed in a pure package: %s", place, rule)
				}
			})
		}
	}
}

func TestEachPurityRuleFires(t *testing.T) {
	imports := load(t, packages.NeedTypes,
		"cmp", "crypto/rand", "fmt", "log/slog", "maps", "math/rand/v2", "net", "os", "reflect", "slices", "sync", "time", module+"internal/mailbox")
	for _, tc := range []struct{ source, want string }{
		{`import _ "os"`, "import"},
		{`import _ "net"`, "import"},
		{`import _ "sync"`, "import"},
		{`import _ "crypto/rand"`, "import"},
		{`import _ "` + module + `internal/mailbox"`, "import"},
		{`func f() { go f() }`, "goroutine"},
		{`func f() { select {} }`, "select"},
		{`var c chan int`, "channel"},
		{`import "time"; func f(t *time.Timer) { <-t.C }`, "channel"},
		{`import "time"; func f(t *time.Timer) { for range t.C {} }`, "channel"},
		{`func f(c chan int) { c <- 1; close(c) }`, "channel, channel, channel"},
		{`import "time"; var _ = time.Now()`, "clock"},
		{`import clock "time"; var later = clock.Since`, "clock"},
		{`import . "time"; var _ = []any{Until, After, AfterFunc}`, "clock, clock, clock"},
		{`import "time"; var _ = []any{time.Sleep, time.NewTimer, time.NewTicker, time.Tick}`, "clock, clock, clock, clock"},
		{`import "math/rand/v2"; var _ = rand.IntN(6)`, "global randomness"},
		{`import "math/rand/v2"; var _ = rand.N(6)`, "global randomness"},
		{`import "fmt"; func f() { fmt.Println() }`, "I/O"},
		{`import "log/slog"; func f() { slog.Info("") }`, "I/O"},
		{`type set map[int]bool; func f(s set) { for range s {} }`, "map order"},
		{`func f[M ~map[int]bool](m M) { for range m {} }`, "map order"},
		{`import "maps"; func f(m map[int]int) { for range maps.All(m) {} }`, "map order"},
		{`import ("maps"; "slices"); var _ = slices.Collect(maps.Values(map[int]int{}))`, "map order"},
		{`import "reflect"; var _ = reflect.ValueOf(0).MapKeys()`, "map order"},

		{`import ("maps"; "slices"); var _ = slices.Sorted(maps.Keys(map[int]int{}))`, ""},
		{`import ("cmp"; "maps"; "slices"); var _ = slices.SortedFunc(maps.Values(map[int]int{}), cmp.Compare)`, ""},
		{`import "math/rand/v2"; var _ = rand.New(rand.NewPCG(1, 2)).IntN(6)`, ""},
		{`import "time"; var _ = time.Unix(1, 0).After(time.Time{})`, ""},
	} {
		file, info := checkSample(t, imports, tc.source)
		var got []string
		impurities(file, info, func(_ token.Pos, rule string) { got = append(got, rule) })
		if strings.Join(got, ", ") != tc.want {
			t.Errorf("%s\ngot %q, want %q", tc.source, got, tc.want)
		}
	}
}
