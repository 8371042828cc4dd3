//go:build unix

package chaos_test

import (
	"os"
	"testing"

	"github.com/detq/detq/cmd/detq/internal/cli"
)

// TestMain lets the test binary stand in for the nodes.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "serve" {
		os.Exit(cli.Main(os.Args[1:]))
	}
	os.Exit(m.Run())
}
