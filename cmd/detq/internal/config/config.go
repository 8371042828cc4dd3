// Package config reads the TOML file of "detq serve".
//
// Its keys are that command's flags, and its [[users]]. Values may name environment variables.
// No error quotes a value, since that may be a secret. Start at [Read].
package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"github.com/spf13/pflag"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/textfile"
	"github.com/detq/detq/server"
)

const (
	maxFileBytes = 4 << 20
	// maxKeys is over twice what the most users can have. The decoder's time grows with the square of the keys.
	maxKeys = 20_000
)

// PathAnnotation is the annotation of a flag that names a file. In the config file, a relative name starts at that file's directory.
const PathAnnotation = "path"

// A File is a config file whose keys are known, and whose values have the right types.
type File struct {
	Users     []server.User
	Variables []string // The environment variables that its values name.

	path     string
	settings map[string]setting // By flag.
	lines    map[keyLocation]int
}

type setting struct {
	text string // As the flag takes it.
	line int
}

// A keyLocation names a key and the table that it is in.
type keyLocation struct {
	user int // The number of the [[users]] table, from 1, or 0 for the top of the file.
	key  string
}

// Read reads a file whose keys are the given flags, with _ or - between words.
func Read(path string, flags *pflag.FlagSet) (*File, error) {
	file, err := os.Open(path)
	var text []byte
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(textfile.NewReader(file), maxFileBytes+1))
		_ = file.Close() // Nothing was written.
	}
	if err != nil {
		return nil, fmt.Errorf("--config: %w; give a file that this node can read", err)
	}
	return parse(path, text, flags)
}

func parse(path string, text []byte, flags *pflag.FlagSet) (*File, error) {
	f := &File{path: path, settings: map[string]setting{}}
	if len(text) > maxFileBytes || !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return nil, fmt.Errorf("%s is not UTF-8 text of up to %s; save it as UTF-8", path, api.Size(maxFileBytes))
	}
	if countKeys(text) > maxKeys {
		return nil, fmt.Errorf("%s has more than %d keys; give fewer users, and let the instances of one service share one", path, maxKeys)
	}
	var document map[string]any
	if err := toml.Unmarshal(text, &document); err != nil {
		return nil, f.syntaxError(err)
	}
	f.lines = keyLines(text)
	for _, key := range f.keysInFileOrder(0, document) {
		if err := f.setKey(key, document[key], flags); err != nil {
			return nil, err
		}
	}
	return f, nil
}

func (f *File) syntaxError(err error) error {
	const advice = `write each line as key = "text", a number, true, false or ["a", "list"], and each key once`
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := bad.Position()
		return f.errorf(line, "column %d is not valid TOML; %s", column, advice)
	}
	return fmt.Errorf("%s: %w; %s", f.path, err, advice) // Errors of this kind quote only keys, never values.
}

func (f *File) errorf(line int, format string, args ...any) error {
	return fmt.Errorf("%s, line %d: %s", f.path, line, fmt.Sprintf(format, args...))
}

// countKeys counts the keys in a document, at any depth, up to its first error.
func countKeys(text []byte) (count int) {
	var parser unstable.Parser
	parser.Reset(text)
	for parser.NextExpression() {
		count += keysUnder(parser.Expression())
	}
	return count
}

func keysUnder(node *unstable.Node) (count int) {
	if node.Kind == unstable.Key {
		return 1
	}
	for children := node.Children(); children.Next(); {
		count += keysUnder(children.Node())
	}
	return count
}

// keyLines returns the line on which each key first stands, for errors to name. The decoder does not keep that.
func keyLines(text []byte) map[keyLocation]int {
	const otherTable = -1
	lines := map[keyLocation]int{}
	users := 0
	table := 0 // The table that the parser is in, numbered as in a keyLocation.
	line := 1
	counted := 0 // The text before this is counted in line. The parser would count from the start for each key.
	var parser unstable.Parser
	parser.Reset(text)
	for parser.NextExpression() {
		expression := parser.Expression()
		keys := expression.Key()
		keys.Next()
		at := keyLocation{table, string(keys.Node().Data)}
		if expression.Kind != unstable.KeyValue { // A table's header counts as a key at the top of the file.
			at.user = 0
			table = otherTable
			if at.key == "users" {
				users++
				table = users
			}
		}
		start := int(keys.Node().Raw.Offset)
		line += bytes.Count(text[counted:start], []byte("\n"))
		counted = start
		lines[at] = cmp.Or(lines[at], line)
	}
	return lines
}

// line returns the line of a key. For one in an inline table of users, which has none of its own, it is the line of "users".
func (f *File) line(user int, key string) int {
	return cmp.Or(f.lines[keyLocation{user, key}], f.lines[keyLocation{0, "users"}])
}

func (f *File) keysInFileOrder(user int, table map[string]any) []string {
	return slices.SortedFunc(maps.Keys(table), func(a, b string) int { return cmp.Or(f.line(user, a)-f.line(user, b), cmp.Compare(a, b)) })
}

// flagOf returns the flag that a key sets, or nil if there is none that a file may set.
func flagOf(key string, flags *pflag.FlagSet) *pflag.Flag {
	flag := flags.Lookup(strings.ReplaceAll(key, "_", "-"))
	if flag == nil || slices.Contains([]string{"config", "check", "help"}, flag.Name) {
		return nil
	}
	return flag
}

// unknownKey returns the error for a key that does not exist, which suggests the most similar valid one.
func (f *File) unknownKey(line int, key string, valid []string) error {
	typed := strings.ToLower(key[:min(len(key), 64)])
	percentOff := func(other string) int {
		return 100 * levenshtein.ComputeDistance(typed, other) / max(len(typed), len(other))
	}
	nearest := slices.MinFunc(valid, func(a, b string) int { return percentOff(a) - percentOff(b) })
	return f.errorf(line, "there is no key %s; the nearest is %q", api.Quote(key), nearest)
}

// setKey checks a key at the top of the file, and keeps its value.
func (f *File) setKey(key string, value any, flags *pflag.FlagSet) error {
	flag := flagOf(key, flags)
	line := f.line(0, key)
	if key == "users" {
		return f.setUsers(value, flags)
	} else if flag == nil {
		valid := []string{"users"}
		flags.VisitAll(func(other *pflag.Flag) {
			if flagOf(other.Name, flags) != nil {
				valid = append(valid, strings.ReplaceAll(other.Name, "-", "_"))
			}
		})
		return f.unknownKey(line, key, valid)
	}
	expanded, err := f.expand(value)
	if err != nil {
		return f.errorf(line, "%s %v", key, err)
	}
	text, want := flagText(expanded, flag.Value.Type())
	if fromVariable, isText := expanded.(string); isText && fromVariable != value {
		// A variable is always text, also for a number. The flag checks it.
		text = fromVariable
		want = ""
	}
	if _, twice := f.settings[flag.Name]; twice {
		return f.errorf(line, "%s is given twice; give it once", key)
	} else if want != "" {
		return f.errorf(line, "%s must be %s", key, want)
	} else if flag.Annotations[PathAnnotation] != nil {
		text = f.resolve(text)
	}
	f.settings[flag.Name] = setting{text, line}
	return nil
}

// flagText returns a value as a flag of some type takes it. If the value has the wrong type, it returns what is wanted instead.
func flagText(value any, kind string) (text, want string) {
	switch v := value.(type) {
	case bool:
		if kind == "bool" {
			return strconv.FormatBool(v), ""
		}
	case int64:
		if kind == "int" || kind == "size" {
			return strconv.FormatInt(v, 10), ""
		}
	case string:
		if kind != "bool" && kind != "int" {
			return v, ""
		}
	default:
		if list, ok := stringList(value); ok && kind == "stringSlice" {
			return strings.Join(list, ","), ""
		}
	}
	wanted := map[string]string{"bool": "true or false", "int": "a number", "stringSlice": `a list, such as ["a", "b"]`}
	return "", cmp.Or(wanted[kind], "text in quotes")
}

// resolve makes a relative path start at the config file's directory.
func (f *File) resolve(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(f.path), path)
}

// Apply sets the flags that nothing has set so far.
func (f *File) Apply(flags *pflag.FlagSet) error {
	for _, name := range slices.Sorted(maps.Keys(f.settings)) {
		s := f.settings[name]
		flag := flags.Lookup(name)
		if flag.Changed {
			continue
		}
		if err := flags.Set(name, s.text); err != nil { // The error is not shown, because it quotes the value.
			return f.errorf(s.line, `%s is not a %s; see: detq serve --help`, name, flag.Value.Type())
		}
	}
	return nil
}

// Differences returns the flags to which another file gives other values.
func (f *File) Differences(other *File) (names []string) {
	for _, settings := range []map[string]setting{f.settings, other.settings} {
		for name := range settings {
			if f.settings[name].text != other.settings[name].text {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
