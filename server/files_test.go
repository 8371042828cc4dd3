package server_test

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/detq/detq/internal/testutil/testport"
	"github.com/detq/detq/server"
)

// asPowerShellSaves writes a text as UTF-16, with a byte-order mark and Windows line ends.
func asPowerShellSaves(t *testing.T, text string) (path string) {
	t.Helper()
	encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
	check(t, err)
	return fileWith(t, encoded)
}

func TestFilesMayBeUTF16(t *testing.T) {
	const key = "0123456789abcdef0123456789abcdef\n"
	join := []string{testport.Reserve(t), testport.Reserve(t)}
	cfg := withTLS(t, server.Config{Cluster: join[0], Join: join, ClusterKeyFile: fileWith(t, key), EncryptionKeyFile: fileWith(t, key)})
	conn := launch(t, cfg, root).as("root")

	cfg.Cluster = join[1]
	for _, path := range []*string{&cfg.ClusterKeyFile, &cfg.EncryptionKeyFile, &cfg.TLSCA, &cfg.TLSCert, &cfg.TLSKey} {
		text, err := os.ReadFile(*path)
		check(t, err)
		*path = asPowerShellSaves(t, string(text))
	}
	cfg.Data = t.TempDir()
	cfg.Users = func() ([]server.User, error) {
		return []server.User{{Name: "root", SecretFile: asPowerShellSaves(t, "s3cret\n")}}, nil
	}
	other, err := server.Start(cfg)
	check(t, err)
	defer func() { check(t, other.Stop(t.Context())) }()

	// The nodes meet only if their cluster keys agree, and encrypt only if their other keys do.
	eventually(t, "a cluster", func() bool { return strings.Contains(ask(t, conn, "admin.cluster.init", ""), "manager_voters") })
	eventually(t, "encryption", func() bool {
		return strings.Count(ask(t, conn, "admin.cluster.status", ""), `"encryption_key"`) == 3 // The cluster's, and each node's.
	})
}

func TestABinaryKeyMayBeginLikeAByteOrderMark(t *testing.T) {
	check(t, server.Config{Data: "unused", EncryptionKeyFile: fileWith(t, "\xff\xfe"+strings.Repeat("\x80", 30))}.Check())
}
