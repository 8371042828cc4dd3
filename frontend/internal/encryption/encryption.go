// Package encryption keeps a front end's keys in step with the keyring in the catalog, and decides when to change that keyring.
//
// Front ends encrypt and decrypt messages, so brokers never see them in the clear. A front end whose master keys
// cannot open the keyring is locked, and refuses every request that touches messages. The rules for a change are:
//
//   - A key is rotated only when every front end wants the same one. Any sooner would lock some of them.
//   - The start of encryption waits only for the front ends that run, since messages are stored in the clear
//     meanwhile. In a cluster that has never had a topic it waits for none. A front end that was down is locked until it gets the key.
//
// Start at [Keys.Tick]. The cryptography itself is in package vault.
package encryption

import (
	"log/slog"
	"slices"
	"time"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/frontend/internal/router"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/heartbeat"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/vault"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/metasvc"
)

const (
	// warnInterval is how often it is logged that the front ends' keys differ.
	warnInterval = time.Minute
	// absentAfter is how long a front end must be silent before encryption begins without it.
	absentAfter = 2 * time.Second
)

// Keys are the encryption keys of one front end.
type Keys struct {
	env        *machine.Env
	heartbeats *heartbeat.Monitor
	catalogs   *metasvc.Service
	router     *router.Router

	masters vault.Masters
	keyring *vault.Keyring // The one in the catalog. Nil until encryption begins.
	vault   *vault.Vault   // Nil without a keyring, and while locked.
	locked  *api.Error

	proposing bool // A new keyring is on its way to the node manager, or from there to this node's catalog.
	warnAt    monotonic.Instant
}

// New returns Keys that have no master key yet.
func New(env *machine.Env, heartbeats *heartbeat.Monitor, catalogs *metasvc.Service, rt *router.Router) *Keys {
	return &Keys{env: env, heartbeats: heartbeats, catalogs: catalogs, router: rt}
}

// SetMasters replaces the master keys, and opens the keyring anew with them.
func (k *Keys) SetMasters(masters vault.Masters) {
	k.masters = masters
	k.keyring = nil
	k.warnAt = k.env.Now.Add(warnInterval / 4)
	k.CatalogChanged()
}

// CatalogChanged opens the catalog's keyring, if that is new.
func (k *Keys) CatalogChanged() {
	latest := k.catalogs.Catalog().Keyring
	if latest.Rotations() == k.keyring.Rotations() {
		return
	}
	k.keyring = latest
	var err error
	k.vault, err = vault.Open(k.keyring, k.masters, k.env.Rand)
	if err == nil {
		k.locked = nil
		k.env.Logf(slog.LevelInfo, "encrypting", "messages are encrypted under key %s", k.keyring.Master)
		return
	}
	k.locked = api.NoKey.Errorf("%v", err)
	if k.servesClients() {
		k.env.Logf(slog.LevelError, "key_missing", "%v", err)
	}
}

// Vault returns what encrypts and decrypts. A nil Vault passes messages on in the clear, and
// a locked front end has a nil one too. So check [Keys.Locked] before anything that was encrypted with it is sent.
func (k *Keys) Vault() *vault.Vault { return k.vault }

// Locked returns why this node cannot read or write messages, or nil if it can.
func (k *Keys) Locked() *api.Error { return k.locked }

// Encrypted reports whether all that is published from now on is stored encrypted.
func (k *Keys) Encrypted() bool { return k.keyring != nil || k.AboutToEncrypt() }

// AboutToEncrypt reports whether encryption has yet to begin, though this node has a key and no good reason to store
// messages in the clear. Requests that touch messages wait meanwhile. The only good reason is a running front end that lacks the key,
// and a catalog that may be behind is no evidence of one: it may lack the keyring, and the keys that the others have been given.
func (k *Keys) AboutToEncrypt() bool {
	if k.keyring != nil || len(k.masters) == 0 {
		return false
	}
	if k.neverHadTopic() || k.catalogMayBeBehind() {
		return true
	}
	running := func(m catalog.Member) bool { return k.heartbeats.Alive(m.ID) }
	return !slices.ContainsFunc(k.withOtherKey(), running)
}

// catalogMayBeBehind reports whether a newer catalog is known of, or cannot be ruled out.
// Without the node manager's leader, all the nodes that this one hears may have missed the same changes, or lost them in a crash.
func (k *Keys) catalogMayBeBehind() bool {
	leader, _ := k.catalogs.Leader(wire.ManagerShard)
	return leader == 0 || k.catalogs.Behind()
}

// Tick proposes a keyring under the master key that this node wants, as soon as the rules allow.
func (k *Keys) Tick() {
	if !k.servesClients() || len(k.masters) == 0 || k.locked != nil || k.proposing {
		return
	}
	if k.keyring != nil && k.keyring.Master == k.masters.Wanted() {
		return
	}
	switch {
	case k.nobodyToWaitFor() && k.keyring.Rotations() < vault.MaxRotations:
		k.proposeKeyring()
	case k.env.Now >= k.warnAt:
		k.warnAt = k.env.Now.Add(warnInterval)
		k.warnKeyNotInUse()
	}
}

func (k *Keys) servesClients() bool {
	return k.catalogs.Catalog().Member(k.env.Self).Roles.Has(wire.FrontendRole)
}

func (k *Keys) neverHadTopic() bool { return k.catalogs.Catalog().LastTopic == 0 }

// withOtherKey returns the other front ends that do not want the master key which this node wants.
func (k *Keys) withOtherKey() (members []catalog.Member) {
	for _, m := range k.catalogs.Catalog().Members {
		otherFrontend := m.Present() && m.ID != k.env.Self && m.Roles.Has(wire.FrontendRole)
		if otherFrontend && m.Key != k.masters.Wanted() {
			members = append(members, m)
		}
	}
	return members
}

// nobodyToWaitFor applies the rules in the package comment.
func (k *Keys) nobodyToWaitFor() bool {
	others := k.withOtherKey()
	switch {
	case len(others) == 0:
		return true
	case k.keyring != nil:
		return false
	case k.neverHadTopic():
		return true
	}
	heardLately := func(m catalog.Member) bool { return k.heartbeats.Silence(m.ID) < absentAfter }
	return k.wellConnected() && !slices.ContainsFunc(others, heardLately)
}

// wellConnected reports whether this node has heard most of the node manager's voters for absentAfter, and has their
// catalog. Only then is a peer's silence evidence that the peer is down, and not that this node was cut off.
func (k *Keys) wellConnected() bool {
	voters := k.catalogs.Catalog().Managers.Replicas
	heard := 0
	for _, voter := range voters {
		if k.heartbeats.StableFor(voter.Node()) >= absentAfter {
			heard++
		}
	}
	return heard >= catalog.Majority(len(voters)) && !k.catalogs.Behind()
}

func (k *Keys) proposeKeyring() {
	next, _ := k.masters.Rotate(k.keyring, k.env.Rand) // This node is not locked, so its keys open the keyring.
	proposal := router.Proposal{ID: k.router.NewRequestID(), Command: catalog.Command{Action: catalog.Rekey, Keyring: next}}
	k.proposing = true
	k.env.Reach(mark.KeyringProposed)
	// Whatever comes of it, the next tick decides anew.
	r := admission.Internal(k.env.Now.Add(k.router.Timeout()), func(api.Response) { k.proposing = false })
	k.router.Propose(r, proposal, func(answer *wire.AdminDone) {
		k.router.AwaitRevision(answer.Revision, k.env.Now.Add(k.router.Timeout()), func(bool) { r.Finish(nil) })
	})
}

func (k *Keys) warnKeyNotInUse() {
	var names []string
	for _, m := range k.withOtherKey() {
		names = append(names, m.Name)
	}
	k.env.Logf(slog.LevelWarn, "key_not_in_use", "the encryption key %s is not in use yet; make it the first in the key files "+
		"of the nodes %q, or remove them. A cluster can have %d keys in its life", k.masters.Wanted(), names, vault.MaxRotations)
}
