// Detq is a replicated message queue, its client, and its simulator. Run "detq help".
package main

import (
	"os"

	"github.com/detq/detq/cmd/detq/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
