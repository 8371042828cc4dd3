package wire

// Hello is how nodes find each other before they have a cluster.
type Hello struct {
	Name    string
	Address string // As it stands in --join.
	Folder  FolderID
	Charter []byte // The charter that the sender has durably accepted, if any, as JSON.
	Founded bool
}

// Code implements [Coder].
func (m *Hello) Code(c *Codec) {
	String(c, &m.Name)
	String(c, &m.Address)
	Fixed(c, &m.Folder)
	Bytes(c, &m.Charter)
	Bool(c, &m.Founded)
}

// Presence is what a node says of its own plans.
type Presence uint8

// A node that stops cleanly passes through all three.
const (
	Staying Presence = iota
	Leaving          // Still votes and stores, but should not be made leader.
	Gone
)

// ClaimsVersion counts the changes to a node's claims during one boot.
type ClaimsVersion uint64

// A Beat says that its sender lives, and which shards it has begun or ceased to
// lead since the last change that the receiver confirmed.
type Beat struct {
	Boot     Boot
	Serial   uint64 // Rises within a boot, so that an overtaken beat is ignored.
	Presence Presence
	Wall     Stamp
	Revision Revision // Of the catalogue that is on the sender's disk.

	Since, Until ClaimsVersion
	Claims       []Claim

	SeenBoot   Boot // How far the sender knows the receiver's claims.
	SeenClaims ClaimsVersion
}

// Code implements [Coder].
func (m *Beat) Code(c *Codec) {
	Uint(c, &m.Boot)
	Uint(c, &m.Serial)
	Uint(c, &m.Presence)
	Int(c, &m.Wall)
	Uint(c, &m.Revision)
	Uint(c, &m.Since)
	Uint(c, &m.Until)
	Structs(c, &m.Claims)
	Uint(c, &m.SeenBoot)
	Uint(c, &m.SeenClaims)
}

// A Claim says that a node leads a shard in a term, or with term 0 that it does not.
type Claim struct {
	Shard Shard
	Term  Term
}

// Code implements [Coder].
func (m *Claim) Code(c *Codec) {
	Uint(c, &m.Shard)
	Uint(c, &m.Term)
}

// Nominate is the node manager's request that a replica stand for election.
type Nominate struct{ Shard Shard }

// Code implements [Coder].
func (m *Nominate) Code(c *Codec) { Uint(c, &m.Shard) }

// MetadataPull asks for the catalogue's changes after a revision.
type MetadataPull struct{ Have Revision }

// Code implements [Coder].
func (m *MetadataPull) Code(c *Codec) { Uint(c, &m.Have) }

// MetadataPush carries a whole catalogue or some changes to it, as JSON.
type MetadataPush struct {
	Whole   []byte
	Changes [][]byte
}

// Code implements [Coder].
func (m *MetadataPush) Code(c *Codec) {
	Bytes(c, &m.Whole)
	List(c, &m.Changes, Bytes)
}
