package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/txtar"
)

const (
	bugDir    = "sim/internal/plant/testdata"
	bugSuffix = ".txtar"
)

// areas are in the order of the report.
var areas = []string{"storage", "replication", "routing", "dedup", "leases", "outbox", "costs", "harness"}

// A bug is some changes to the product's source.
type bug struct {
	Name    string `json:"bug"`
	Area    string `json:"area"`
	Summary string `json:"summary"`
	quick   bool   // It is one of those that --quick runs.
	changes []change
}

// A change replaces a text that stands exactly once in a file.
type change struct{ path, before, after string }

func (b *bug) file() string { return bugDir + "/" + b.Name + bugSuffix }

// loadBugs reads every bug of the module at root, and sorts them by area.
func loadBugs(root string) ([]*bug, error) {
	files, err := os.ReadDir(filepath.Join(root, bugDir))
	if err != nil {
		return nil, fmt.Errorf("%w; run plant inside detq's main module", err)
	}
	var bugs []*bug
	for _, f := range files {
		name, ok := strings.CutSuffix(f.Name(), bugSuffix)
		if !ok {
			continue
		}
		data, err := os.ReadFile(filepath.Join(root, bugDir, f.Name()))
		if err != nil {
			return nil, err
		}
		b, err := parseBug(name, data)
		if err != nil {
			return nil, err
		}
		bugs = append(bugs, b)
	}
	slices.SortStableFunc(bugs, func(a, b *bug) int { return slices.Index(areas, a.Area) - slices.Index(areas, b.Area) })
	return bugs, nil
}

func parseBug(name string, data []byte) (*bug, error) {
	b := &bug{Name: name}
	archive := txtar.Parse(data)
	if err := errors.Join(b.parseHeader(string(archive.Comment)), b.parseChanges(archive.Files)); err != nil {
		return nil, fmt.Errorf("fix %s: %w", b.file(), err)
	}
	return b, nil
}

// parseHeader reads the lines before the first empty one. What follows that is for people.
func (b *bug) parseHeader(comment string) error {
	header, _, _ := strings.Cut(comment, "\n\n")
	for line := range strings.Lines(header) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		switch {
		case key == "area":
			b.Area = value
		case key == "bug":
			b.Summary = value
		case key == "quick" && value == "yes":
			b.quick = true
		default:
			return fmt.Errorf(`the line %q is not "area: ...", "bug: ..." or "quick: yes"; put an empty line before a comment`,
				strings.TrimSpace(line))
		}
	}
	if !slices.Contains(areas, b.Area) {
		return fmt.Errorf("its area is %q; give one of %s", b.Area, strings.Join(areas, ", "))
	}
	if b.Summary == "" {
		return errors.New(`it does not say what it does; add a line "bug: ..."`)
	}
	return nil
}

func (b *bug) parseChanges(sections []txtar.File) error {
	if len(sections) == 0 {
		return errors.New(`it changes nothing; add "-- PATH --", the old text, "-- becomes --" and the new text`)
	}
	text := func(f txtar.File) string { return strings.TrimSuffix(string(f.Data), "\n") }
	for pair := range slices.Chunk(sections, 2) {
		path := pair[0].Name
		switch {
		case !filepath.IsLocal(path) || filepath.Ext(path) != ".go":
			return fmt.Errorf("%q is no Go file of the module; give its path from the module's root", path)
		case len(pair) < 2 || pair[1].Name != "becomes":
			return fmt.Errorf(`a change to %s has no new text; follow it with "-- becomes --"`, path)
		case text(pair[0]) == "" || text(pair[0]) == text(pair[1]):
			return fmt.Errorf("a change to %s replaces nothing; give an old text, and a new one that differs", path)
		}
		b.changes = append(b.changes, change{path, text(pair[0]), text(pair[1])})
	}
	return nil
}

// apply returns the files that the bug changes, by their full paths. It writes nothing.
func (b *bug) apply(root string) (map[string]string, error) {
	patched := map[string]string{}
	for _, c := range b.changes {
		path := filepath.Join(root, c.path)
		source, seen := patched[path]
		if !seen {
			data, err := os.ReadFile(path)
			if err != nil {
				return nil, fmt.Errorf("fix %s: %w; name the file that has the code now", b.file(), err)
			}
			source = string(data)
		}
		switch first := strings.Index(source, c.before); {
		case first < 0:
			return nil, fmt.Errorf("fix %s: %s no longer has %q; give the text as it is now", b.file(), c.path, c.before)
		case first != strings.LastIndex(source, c.before):
			return nil, fmt.Errorf("fix %s: %s has %q more than once; lengthen it until it is unique", b.file(), c.path, c.before)
		}
		patched[path] = strings.Replace(source, c.before, c.after, 1)
	}
	return patched, nil
}
