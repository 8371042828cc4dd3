//go:build unix

package server_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/detq/detq/server"
)

func TestNothingIsLostAfterTheScrubHasReplacedTheWAL(t *testing.T) {
	t.Parallel()
	r := launch(t, server.Config{ScrubRest: time.Second})
	conn := r.as("")
	contains(t, ask(t, conn, "admin.topic.create", `{"topic":"orders"}`), `"name":"orders"`)
	check(t, os.Truncate(filepath.Join(r.cfg.Data, "wal", "0.wal"), 0))
	eventually(t, "the repair", func() bool {
		_, page := r.get("", "/metrics")
		return !strings.Contains(page, "detq_files_mended_total 0")
	})
	for offset := 1; offset <= 100; offset++ {
		contains(t, ask(t, conn, "pub.orders", "m"), fmt.Sprintf(`"seq":%d`, offset))
	}
	conn.Close()
	r.stop()

	again := launch(t, server.Config{Data: r.cfg.Data})
	contains(t, ask(t, again.as(""), "pub.orders", "m"), `"seq":101`)
}
