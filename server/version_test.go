package server_test

import (
	"strings"
	"testing"

	"github.com/detq/detq/internal/version"
	"github.com/detq/detq/server"
)

func TestHoldVersionKeepsTheVersionUntilItIsLeftOut(t *testing.T) {
	cfg := server.Config{Data: t.TempDir(), HoldVersion: true}
	r := launch(t, cfg)
	r.awaitReady()
	status := ask(t, r.as(""), "admin.cluster.status", "")
	contains(t, status, `"cluster_version":1`, "--hold-version", `"release":"`+version.Release()+`"`)
	r.stop()

	cfg.HoldVersion = false
	conn := launch(t, cfg).as("")
	eventually(t, "version 2", func() bool {
		return strings.Contains(ask(t, conn, "admin.cluster.status", ""), `"cluster_version":2`)
	})
}
