//go:build upgrade && linux

package upgradetest

import (
	"fmt"
	"strings"
)

// useOldCommandLine goes through the old release's client commands against the cluster as it is now.
func (c *cluster) useOldCommandLine() {
	c.t.Helper()
	run := func(line string, wanted ...string) {
		c.t.Helper()
		output := oldRelease.run(c.t, append(strings.Fields(line), "--server", c.urls())...)
		wantText(c.t, fmt.Sprintf("the output of the old release's %q", line), output, wanted...)
	}
	run("cluster status --json", `"name":"a"`, `"name":"b"`, `"name":"c"`)
	run("topic create jobs --group workers")
	run("topic create jobs --group workers")
	run("topic update jobs --retain 2h")
	run("group update jobs workers --max-attempts 1")
	run("topic list", "jobs", "orders")
	run("group list jobs", "workers")

	run("pub jobs first --key k --id one --header Colour=red")
	run("pub jobs first --key k --id one --json", `"duplicate":true`)
	run("pub jobs later --delay 1h")
	run("read jobs --json", `"first"`, `"red"`, `"later"`)
	run("group show jobs workers --json", `"ready":1`, `"waiting":1`)

	run("consume jobs workers --count 1 --exec false")
	c.eventually(func() error {
		got := oldRelease.try(c.t, "read", "dlq.workers.jobs", "--server", c.urls())
		if got.stdout != "first\n" {
			return fmt.Errorf("the dead letters are %+v", got)
		}
		return nil
	})
	run("redrive jobs workers")
	run("consume jobs workers --count 1", "first")

	run("group pause jobs workers")
	run("group seek jobs workers --to earliest")
	run("group resume jobs workers")
	run("consume jobs workers --count 1", "first")
	run("topic show jobs", "workers")
	run("topic purge jobs --yes")
	run("group delete jobs workers --yes")
	run("topic delete jobs --yes")
}
