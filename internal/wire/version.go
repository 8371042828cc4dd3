package wire

// A ClusterVersion names the rules by which a cluster decides, and the encodings that it
// sends and stores. The node manager logs it, and it only ever rises. Frames, data
// directories and backups use the same number for their formats.
type ClusterVersion uint8

// The versions that this release can run.
const (
	// Version1 is that of release 95f6df8. Its rules and encodings never change.
	Version1 ClusterVersion = 1
	Version2 ClusterVersion = 2

	LatestVersion = Version2
)

// Version returns the version that is being read or written. Unless it has been set, that is [Version1].
func (c *Codec) Version() ClusterVersion { return max(c.version, Version1) }

// SetVersion says which version's encoding follows.
func (c *Codec) SetVersion(v ClusterVersion) { c.version = v }

// Since reports whether the encoding has what a version has added. A Code method
// lists such fields behind it. In an earlier encoding they are dropped, and read as zero.
func (c *Codec) Since(v ClusterVersion) bool { return c.Version() >= v }

// CodeVersion codes the version of an entry or a state, and sets it for all that follows.
//
// Version 1 had no place for it. Its entries and states begin with a time that is never negative,
// so later versions begin with their number, negated. The next field must be such a time.
func CodeVersion(c *Codec, v *ClusterVersion) {
	negated := -int64(*v)
	if !c.reading {
		if *v > Version1 {
			Int(c, &negated)
		}
		c.version = *v
		return
	}
	*v = Version1
	if c.More() && c.buf[0]&1 == 1 { // The lowest bit of a zigzag varint is its sign.
		Int(c, &negated)
		switch {
		case negated < -int64(LatestVersion):
			c.failWith(newerVersion("version", uint64(-negated)))
		case negated >= -int64(Version1):
			c.Fail("version 1 is never marked")
		default:
			*v = ClusterVersion(-negated)
		}
	}
	c.version = *v
}

// VersionInfo is what a node tells its peers about the versions that it can run.
// A node of release 95f6df8 tells nothing, which reads as the zero VersionInfo.
type VersionInfo struct {
	Release string
	Latest  ClusterVersion // The highest that it can run.
	Holds   bool           // It was started with --hold-version.
	// Prepared is the format of its data directory. A release that cannot run that version
	// refuses the directory, so the node can no longer come back as such a release.
	Prepared ClusterVersion
}

// Code implements [Coder].
func (m *VersionInfo) Code(c *Codec) {
	String(c, &m.Release)
	Uint(c, &m.Latest)
	Bool(c, &m.Holds)
	Uint(c, &m.Prepared)
}

// codeBeatTrailer codes the [VersionInfo] that follows a beat.
//
// Release 95f6df8 refuses a frame with a field or a kind of message that it does not know. It
// does ignore a [Welcome] from a member, so the trailer has the encoding of one. A reader skips
// what follows the fields that it knows, so a later release can add more without a new version.
func codeBeatTrailer(c *Codec, info *VersionInfo) {
	welcome := (*Welcome)(nil).messageKind()
	var content []byte
	switch {
	case !c.reading && *info != VersionInfo{}:
		var room [64]byte
		content = Encode(room[:0], info)
		Uint(c, &welcome)
		Bytes(c, &content)
	case c.reading && c.More() && kind(c.buf[0]) == welcome:
		Uint(c, &welcome)
		Bytes(c, &content)
		inner := Codec{buf: content, reading: true}
		info.Code(&inner)
		if inner.err != nil {
			c.failWith(inner.err)
		}
	}
}
