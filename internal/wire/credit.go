package wire

// The partitions of a topic share a group's rate and max-leased by these two ops, from [Version2] on.
// Neither gets an answer. Their senders repeat them for as long as they wait for something.

// A GrantSerial numbers the grants of credit that one partition gets for one group, from 1.
type GrantSerial uint64

// A CreditReport goes from a partition to partition 0.
type CreditReport struct {
	Group     GroupID
	Partition Partition
	Serial    GrantSerial // That of the last grant which the partition has taken.
	Holding   int         // Its leased messages and what is left of the grant. It is zero unless the group has max-leased.
	Unused    int         // How much of the grant it has given up.
	Want      int         // How much credit it could use now.
}

// Code implements [Coder].
func (m *CreditReport) Code(c *Codec) {
	Uint(c, &m.Group)
	Uint(c, &m.Partition)
	Uint(c, &m.Serial)
	Count(c, &m.Holding)
	Count(c, &m.Unused)
	Count(c, &m.Want)
}

// A CreditGrant goes from partition 0 to a partition. It has the last grant, which the partition may have taken before.
type CreditGrant struct {
	Group  GroupID
	Serial GrantSerial
	Count  int
	// Withheld says that the partition has asked for another grant, and has to wait for it.
	// Without it, a grant that is not new asks for a report.
	Withheld bool
}

// Code implements [Coder].
func (m *CreditGrant) Code(c *Codec) {
	Uint(c, &m.Group)
	Uint(c, &m.Serial)
	Count(c, &m.Count)
	Bool(c, &m.Withheld)
}
