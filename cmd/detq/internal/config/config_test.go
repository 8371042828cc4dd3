package config

import (
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/detq/detq/server"
)

func someFlags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.String("listen", "", "")
	flags.String("cluster-key-file", "", "")
	flags.StringSlice("join", nil, "")
	flags.Bool("insecure", false, "")
	flags.Int("max-connections", 0, "")
	flags.String("config", "", "")
	_ = flags.SetAnnotation("cluster-key-file", PathAnnotation, []string{})
	return flags
}

const fullExample = `# A comment.
listen = "from the file"
cluster_key_file = "key"
join = ["a", "b"]
max-connections = 7

[[users]]
name = "a"
secret = "s3cret"
admin = ["team.>"]

[[users]]
name = "b"
secret_file = "/secret"
admin = true
publish = []
`

func TestAFileFillsInTheFlags(t *testing.T) {
	for _, text := range []string{fullExample, strings.ReplaceAll(fullExample, "\n", "\r\n")} {
		flags := someFlags()
		f, err := parse("/etc/detq.toml", []byte(text), flags)
		if err != nil || flags.Set("listen", "from a flag") != nil || f.Apply(flags) != nil {
			t.Fatal(err)
		}
		for name, want := range map[string]string{
			"listen":           "from a flag",
			"cluster-key-file": "/etc/key",
			"join":             "[a,b]",
			"max-connections":  "7",
		} {
			if got := flags.Lookup(name).Value.String(); got != want {
				t.Errorf("%s is %s, want %s", name, got, want)
			}
		}
		want := []server.User{{Name: "a", Secret: "s3cret", AdminTopics: []string{"team.>"}}, {Name: "b", SecretFile: "/secret", Admin: true}}
		if !reflect.DeepEqual(f.Users, want) {
			t.Errorf("the users are %+v", f.Users)
		}
	}
}

var mistakes = map[string]string{
	"\r\n\r\nlisen = 'x'\r\n":                    `line 3: there is no key "lisen"; the nearest is "listen"`,
	"ClusterKey = 'x'":                           `the nearest is "cluster_key_file"`,
	"config = 'other'":                           `there is no key "config"`,
	"\n[[user]]\nname = 'a'":                     `line 2: there is no key "user"; the nearest is "users"`,
	"[users]\nname = 'a'":                        "line 1: begin each user with a line [[users]]",
	fullExample + "secert = 's3cret'":            `line 17: there is no key "secert"; the nearest is "secret"`,
	fullExample + "insecure = true":              "line 17: insecure is no key of a user; move it above",
	fullExample + "consume = 'orders'":           "line 17: consume must be a list of topics",
	"insecure = 'yes'":                           "insecure must be true or false",
	"listen = 4222":                              "listen must be text in quotes",
	"[[users]]\nsecret = s3cret":                 "line 2: column",
	"listen = 'a'\nlisten = 'b'":                 "each key once",
	"max_connections = 1\nmax-connections = 2\n": "line 2: max-connections is given twice",
	"\xff\xfel\x00":                              "save it as UTF-8",
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range mistakes {
		_, err := parse("f", []byte(text), someFlags())
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for text := range mistakes {
		f.Add([]byte(text))
	}
	f.Add([]byte(fullExample))
	f.Add([]byte("users = [{name = 'a', x = 1}]\n[a.b]\nc.d = 1"))
	f.Fuzz(func(t *testing.T, text []byte) {
		flags := someFlags()
		file, err := parse("the-file", text, flags)
		if err == nil {
			err = file.Apply(flags)
		}
		if err != nil && (!strings.HasPrefix(err.Error(), "the-file") || strings.HasPrefix(err.Error(), "the-file, line 0")) {
			t.Fatalf("the error does not say where: %v", err)
		}
	})
}

func TestTooManyKeysAreRefusedBeforeTheyAreDecoded(t *testing.T) {
	for _, text := range []string{
		strings.Repeat("key = 1\n", maxKeys+1),
		strings.Repeat("[table]\n", maxKeys+1),
		"users = [{" + strings.Repeat("key = 1, ", maxKeys) + "last = 1}]",
	} {
		if _, err := parse("detq.toml", []byte(text), someFlags()); err == nil || !strings.Contains(err.Error(), "more than 20000 keys") {
			t.Errorf("a file that begins with %q gets: %v", text[:20], err)
		}
	}
}
