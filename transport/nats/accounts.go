package nats

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// The node's own two accounts, and the user that all clients are if the node has no users.
const (
	dataAccount      = "data"
	heartbeatAccount = "beats"
	anyoneUser       = "anyone"
)

// Access says who may connect to an [EmbeddedServer].
type Access struct {
	// Each user has an account of its own, with no imports or exports. So nothing that its clients
	// publish, or have a reply sent to, can reach a peer or another user. Without users, anyone may connect.
	Users []User
	// TLS, unless nil, covers clients and peers. Peers must present a certificate that its RootCAs have signed.
	TLS *tls.Config
}

// A User is a client's name, which has no dots, and password.
type User struct{ Name, Secret string }

func accountOf(user string) string { return "user-" + user }

// ownUser names the node's own login to an account. No client's name has a dot.
func ownUser(account string) string { return "node." + account }

// anyonesPermissions keeps the ballast of a [Brake] from a client that subscribes to everything.
func anyonesPermissions() *server.Permissions {
	return &server.Permissions{Subscribe: &server.SubjectPermission{Deny: []string{ballastSubject}}}
}

// addAccounts gives the options the node's accounts and one for each user. It writes them in
// the server's configuration language, since only that can limit an account's connections.
func (s *EmbeddedServer) addAccounts(opts *server.Options, access Access) error {
	users := access.Users
	text := []string{dataAccount + " {}", heartbeatAccount + " {}"}
	if len(users) == 0 {
		users = []User{{Secret: s.anyonePassword}}
		opts.NoAuthUser = anyoneUser
	}
	for _, u := range users {
		connections := s.cfg.MaxConnections + 1 // One more for the edge that serves the user.
		text = append(text, fmt.Sprintf("%q { limits { max_connections: %d } }", accountOf(u.Name), connections))
	}
	var parsed server.Options
	if err := parsed.ProcessConfigString("accounts {\n" + strings.Join(text, "\n") + "\n}"); err != nil {
		return fmt.Errorf("set up the accounts: %w", err)
	}
	byName := map[string]*server.Account{}
	for _, account := range parsed.Accounts {
		byName[account.Name] = account
		opts.Accounts = append(opts.Accounts, account)
		opts.Users = append(opts.Users, &server.User{
			Username: ownUser(account.Name), Password: s.ownPassword, Account: account,
			AllowedConnectionTypes: map[string]struct{}{"IN_PROCESS": {}},
		})
	}
	for _, u := range users {
		user := &server.User{Username: anyoneUser, Password: u.Secret, Account: byName[accountOf(u.Name)], Permissions: anyonesPermissions()}
		if u.Name != "" { // Clients that share a user cannot overhear each other's requests, or put anything on a route.
			user.Username = u.Name
			user.Permissions = &server.Permissions{
				Publish:   &server.SubjectPermission{Deny: []string{subjectRoot + ">"}},
				Subscribe: &server.SubjectPermission{Deny: []string{subjectRoot + ">", s.cfg.Prefix + ".>"}},
			}
		}
		opts.Users = append(opts.Users, user)
	}
	return nil
}

// SetAccess replaces the users and the certificates. Clients whose user or password has gone are
// disconnected. It cannot add the first user or TLS, or take either away.
func (s *EmbeddedServer) SetAccess(access Access) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if (len(access.Users) == 0) != (len(s.access.Users) == 0) || (access.TLS == nil) != (s.access.TLS == nil) {
		return errors.New("users and TLS can be turned on or off only by a restart")
	}
	return s.reload(s.routes, access)
}

// reload gives the running server new routes and users. The caller holds mu.
func (s *EmbeddedServer) reload(routes []string, access Access) error {
	if !s.server.Running() || s.spares != nil { // A server in lame duck mode is about to stop.
		return nil
	}
	// The options are built afresh, because the server keeps and alters what it is given.
	opts, err := s.options(routes, access)
	if err == nil {
		err = s.server.ReloadOptions(opts)
	}
	if err == nil {
		s.routes = routes
		s.access = access
	}
	return err
}

// Listens reports whether a client of a user, which is "" if there are none, subscribes to a subject.
func (s *EmbeddedServer) Listens(user, subject string) bool {
	account, err := s.server.LookupAccount(accountOf(user))
	return err == nil && account.SubscriptionInterest(subject)
}

// ConnectAsFrontend returns a connection among a user's clients, for the edge that serves them.
func (s *EmbeddedServer) ConnectAsFrontend(user string, more ...nats.Option) (*nats.Conn, error) {
	return s.connect(accountOf(user), more...)
}
