package cli

import (
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/spf13/pflag"
)

// A login is where a client command connects, and as whom. The JSON names are those of the nats tool's contexts.
type login struct {
	URL      string `json:"url"`
	User     string `json:"user"`
	Password string `json:"password"`
	Token    string `json:"token"`
	JWT      string `json:"user_jwt"`
	Seed     string `json:"user_seed"`
	Creds    string `json:"creds"`
	NKey     string `json:"nkey"`
	Cert     string `json:"cert"`
	Key      string `json:"key"`
	CA       string `json:"ca"`
	TLSFirst bool   `json:"tls_first"`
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
	flags.BoolVar(&l.TLSFirst, "tlsfirst", false, "begin with TLS, for an external NATS that does not greet before it")
}

func (l *login) options() (options []nats.Option, err error) {
	if err := l.useContext(); err != nil {
		return nil, err
	}
	for _, o := range []struct {
		given  bool
		option nats.Option
	}{
		{l.User != "", nats.UserInfo(l.User, l.Password)},
		{l.Token != "", nats.Token(l.Token)},
		{l.JWT != "", jwtOption(l.JWT, l.Seed)},
		{l.Creds != "", credsOption(l.Creds)},
		{l.CA+l.Cert+l.Key != "", tlsOption(l.CA, l.Cert, l.Key)},
		{l.TLSFirst, nats.TLSHandshakeFirst()},
		{l.Inbox != "", nats.CustomInboxPrefix(l.Inbox)},
	} {
		if o.given {
			options = append(options, o.option)
		}
	}
	if l.NKey != "" {
		option, err := nkeyOption(l.NKey)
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
