package nats

import (
	"crypto/subtle"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
)

// openLogin logs clients in to an embedded server without users. It lets each one in, as a NATS server without
// users does, whatever name, password or token it gives. Only the node's own logins are checked.
type openLogin struct{ embedded *EmbeddedServer }

// Check implements [server.Authentication].
func (l openLogin) Check(client server.ClientAuthentication) bool {
	given := client.GetOpts()
	user := anyoneUser
	accountName := accountOf("")
	permissions := anyonesPermissions()
	// The name alone does not make it the node's own login: a client may well be called node.js.
	if own, found := strings.CutPrefix(given.Username, ownUser("")); found &&
		subtle.ConstantTimeCompare([]byte(given.Password), []byte(l.embedded.ownPassword)) == 1 {
		user = given.Username
		accountName = own
		permissions = nil
	}
	account, err := l.embedded.server.LookupAccount(accountName)
	if err != nil {
		return false
	}
	client.RegisterUser(&server.User{Username: user, Account: account, Permissions: permissions})
	return true
}
