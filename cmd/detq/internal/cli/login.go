package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"
)

// A login is where a client command connects, and as whom. The JSON names are those of the nats tool's contexts.
type login struct {
	URL      string `json:"url"`
	User     string `json:"user"`
	Password string `json:"password"`
	Token    string `json:"token"`
	Creds    string `json:"creds"`
	NKey     string `json:"nkey"`
	Cert     string `json:"cert"`
	Key      string `json:"key"`
	CA       string `json:"ca"`
	Inbox    string `json:"inbox_prefix"`

	context string
}

func (l *login) addFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&l.URL, "server", "s", "", "NATS URLs of nodes, with commas between (default: $NATS_URL, or nats://"+defaultAddress+")")
	flags.Lookup("server").Annotations = map[string][]string{environmentMark: {"DETQ_SERVER", "NATS_URL"}}
	for _, f := range []struct {
		into                  *string
		name, variable, usage string
	}{
		{&l.User, "user", "NATS_USER", "name of a user"},
		{&l.Password, "password", "NATS_PASSWORD", "its secret, which as a flag other users of this machine can see"},
		{&l.Token, "token", "NATS_TOKEN", "token for an external NATS"},
		{&l.Creds, "creds", "NATS_CREDS", "credentials file for an external NATS"},
		{&l.NKey, "nkey", "NATS_NKEY", "NKey seed file for an external NATS"},
		{&l.CA, "tlsca", "NATS_CA", "certificate that has signed the server's"},
		{&l.Cert, "tlscert", "NATS_CERT", "client certificate for an external NATS"},
		{&l.Key, "tlskey", "NATS_KEY", "its private key"},
		{&l.context, "context", "NATS_CONTEXT", "a context of the nats tool, for what the other flags leave open"},
	} {
		flags.StringVar(f.into, f.name, "", f.usage+" ($"+f.variable+")")
		flags.Lookup(f.name).Annotations = map[string][]string{environmentMark: {f.variable}}
	}
}

// useContext fills in what is not given. The selected context counts only if no server is given, or its secrets would go to another.
func (l *login) useContext() error {
	home, _ := os.UserHomeDir() // Without one there are no contexts.
	dir := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "nats")
	if l.context == "" && l.URL == "" {
		selected, _ := os.ReadFile(filepath.Join(dir, "context.txt")) // Mostly there is none.
		l.context = strings.TrimSpace(string(selected))
	}
	if l.context == "" {
		return nil
	}
	var saved login
	text, err := os.ReadFile(filepath.Join(dir, "context", l.context+".json"))
	if err != nil {
		return usagef("the context %s cannot be read: %v; see: nats context ls", l.context, err)
	} else if json.Unmarshal(text, &saved) != nil { // That error could quote a secret.
		return usagef("the context %s is not the JSON that it should be; see: nats context edit", l.context)
	}
	path := func(given, saved string) string {
		if rest, found := strings.CutPrefix(saved, "~/"); found {
			saved = filepath.Join(home, rest)
		}
		return cmp.Or(given, saved)
	}
	l.URL, l.User, l.Password, l.Token = cmp.Or(l.URL, saved.URL), cmp.Or(l.User, saved.User), cmp.Or(l.Password, saved.Password), cmp.Or(l.Token, saved.Token)
	l.Creds, l.NKey, l.Inbox = path(l.Creds, saved.Creds), path(l.NKey, saved.NKey), saved.Inbox
	l.Cert, l.Key, l.CA = path(l.Cert, saved.Cert), path(l.Key, saved.Key), path(l.CA, saved.CA)
	return nil
}

func (l *login) options() (options []nats.Option, err error) {
	if err := l.useContext(); err != nil {
		return nil, err
	}
	for _, o := range []struct {
		given  string
		option nats.Option
	}{
		{l.User, nats.UserInfo(l.User, l.Password)}, {l.Token, nats.Token(l.Token)}, {l.Creds, nats.UserCredentials(l.Creds)},
		{l.CA, nats.RootCAs(l.CA)}, {l.Cert + l.Key, nats.ClientCert(l.Cert, l.Key)}, {l.Inbox, nats.CustomInboxPrefix(l.Inbox)},
	} {
		if o.given != "" {
			options = append(options, o.option)
		}
	}
	if l.NKey != "" {
		option, err := nats.NkeyOptionFromSeed(l.NKey)
		if err != nil {
			return nil, usagef("--nkey: %v; give a file with a user's seed", err)
		}
		options = append(options, option)
	}
	return options, nil
}

func (l *login) explain(err error) error {
	if l.context != "" {
		return fmt.Errorf("%w (with the NATS context %s)", err, l.context)
	}
	return err
}
