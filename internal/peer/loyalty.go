package peer

import "github.com/detq/detq/internal/wire"

// Loyalty stays the same for as long as none of a node's replicas has left a term in which it has followed a certain other node.
// So one of them vouches for all those shards at once. The zero Loyalty is no node's.
type Loyalty struct {
	Boot       wire.Boot
	Desertions uint64
}

// Code implements [wire.Coder].
func (m *Loyalty) Code(c *wire.Codec) {
	wire.Uint(c, &m.Boot)
	wire.Uint(c, &m.Desertions)
}

// A LoyaltyQuery asks a node for its present [Loyalty] to the sender. From [wire.Version2] on.
type LoyaltyQuery struct {
	Boot   wire.Boot // The sender's.
	Serial uint64    // Rises within that boot.
}

// Code implements [wire.Coder].
func (m *LoyaltyQuery) Code(c *wire.Codec) {
	wire.Uint(c, &m.Boot)
	wire.Uint(c, &m.Serial)
}

// A LoyaltyAnswer answers a [LoyaltyQuery].
type LoyaltyAnswer struct {
	Query   LoyaltyQuery
	Loyalty Loyalty
}

// Code implements [wire.Coder].
func (m *LoyaltyAnswer) Code(c *wire.Codec) {
	m.Query.Code(c)
	m.Loyalty.Code(c)
}
