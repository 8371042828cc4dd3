package main

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"
)

// module is a release in which the package client aliases an internal type.
var module = map[string]string{
	"go.mod": "module example.com/m\n\ngo 1.26\n",
	"client/client.go": `package client
import "example.com/m/internal/api"
type Info = api.Topic
type Client struct{ api.Base }
func Connect(url string) *Client { return nil }
func (*Client) Close() {}
type Option func(*options)
type options struct{ api.Private }
`,
	"internal/api/api.go": `package api
type Topic struct { Name string; Parts map[int][]*Part }
func (*Topic) Describe() {}
type Part struct { Leader string }
type Base struct{}
func (Base) Ping() {}
type Private struct { Secret string }
`,
}

// write stores the module with one piece of text replaced, and returns its directory.
func write(t *testing.T, from, to, changelog string) string {
	t.Helper()
	files := fstest.MapFS{}
	for name, text := range module {
		files[name] = &fstest.MapFile{Data: []byte(strings.ReplaceAll(text, from, to))}
	}
	if changelog != "" {
		files["CHANGELOG.md"] = &fstest.MapFile{Data: []byte(changelog)}
	}
	dir := t.TempDir()
	err := os.CopyFS(dir, files)
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestCheck(t *testing.T) {
	const step = "### Upgrade steps\n\n- Call Shut in place of `client.Client.Close`.\n"
	release := write(t, "", "", "")
	for _, c := range []struct{ name, from, to, changelog, want string }{
		{name: "an added field", from: "Name string", to: "Name, Owner string"},
		{name: "a type that users cannot get at", from: "Secret", to: "Hidden"},
		{name: "a function", from: "url string", to: "url []string", want: "`client.Connect`: changed"},
		{name: "a method", from: "Close", to: "Shut", want: "`client.Client.Close`: removed"},
		{name: "a promoted method", from: "Ping", to: "Pong", want: "`client.Client.Ping`: removed"},
		{name: "a field of an aliased type", from: "Name string", to: "Name int", want: "`client.Info.Name`: changed"},
		{name: "a method of an aliased type", from: "Describe", to: "Tell", want: "`client.Info.Describe`: removed"},
		{name: "a type that a field leads to", from: "Leader", to: "Chief", want: "`api.Part.Leader`: removed"},
		{name: "a tree that does not build", from: "return nil", to: "return 1", want: "does not build"},
		{name: "a step", from: "Close", to: "Shut", changelog: "# Changelog\n\n## Unreleased\n\n" + step},
		{name: "a step for another break", from: "Ping", to: "Pong", changelog: "## Unreleased\n\n" + step, want: "Ping"},
		{name: "a step of an earlier release", from: "Close", to: "Shut", changelog: "## Unreleased\n\n## v1\n\n" + step, want: "Close"},
		{name: "a mention that is no step", from: "Close", to: "Shut", changelog: "## Unreleased\n\n### Upgrade steps\n\n### Fixed\n\n`client.Client.Close`\n", want: "Close"},
	} {
		t.Run(c.name, func(t *testing.T) {
			err := check(release, write(t, c.from, c.to, c.changelog), []string{"client"})
			switch {
			case c.want == "" && err != nil:
				t.Errorf("it should pass: %v", err)
			case c.want != "" && (err == nil || !strings.Contains(err.Error(), c.want)):
				t.Errorf("got %v, want an error with %q", err, c.want)
			}
		})
	}
}
