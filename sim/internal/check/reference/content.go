package reference

import (
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/detq/detq/core/queuetest"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/vault"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
)

// A content is a hash of all that a publisher has said in a message. It is the same whether or not the message is stored encrypted.
type content uint64

// A decrypter reads stored records with the cluster's newest keyring.
type decrypter struct {
	cluster   *cluster.Cluster
	vault     *vault.Vault
	rotations int
	codec     wire.Codec
	scratch   []byte
}

func (d *decrypter) open() *vault.Vault {
	if keyring := d.cluster.Catalog.Keyring; keyring.Rotations() > d.rotations {
		d.rotations = keyring.Rotations()
		d.vault, _ = vault.Open(keyring, cluster.Keys(d.cluster.KeyRotations, 0), nil) // Without the vault, records compare as different.
	}
	return d.vault
}

func (d *decrypter) record(stored wire.RawRecord) (r wire.Record) {
	// A record that cannot be read compares as different.
	if d.codec.Decode(stored, &r) == nil {
		_ = d.open().DecryptRecord(&d.codec, &r)
	}
	return r
}

func (d *decrypter) text(stored string) string {
	text, _ := d.open().DecryptText(stored) // A text that cannot be read compares as different.
	return text
}

func (d *decrypter) contentOfStored(stored wire.RawRecord) content {
	return d.contentOf(d.record(stored))
}

// contentOfDelivered is that of a message as a client gets it, with a delay in place of the time at which it is due.
func (d *decrypter) contentOfDelivered(m *queuetest.Message) content {
	r := d.record(m.Record)
	if r.At > m.Stamp {
		r.Delay = time.Duration(r.At - m.Stamp)
	}
	r.At = 0
	return d.contentOf(r)
}

func (d *decrypter) contentOf(r wire.Record) content {
	r.Source = 0 // Only brokers know of it.
	// Encryption moves a dead letter's headers behind the others.
	if isMoved := func(h wire.Header) bool { return api.IsDeadLetterHeader(h.Name) }; slices.ContainsFunc(r.Headers, isMoved) {
		moved := slices.DeleteFunc(slices.Clone(r.Headers), func(h wire.Header) bool { return !isMoved(h) })
		r.Headers = append(slices.DeleteFunc(slices.Clone(r.Headers), isMoved), moved...)
	}
	d.scratch = r.Append(d.scratch[:0])
	return content(xxhash.Sum64(d.scratch))
}
