// Workload loads a cluster for the upgrade tests, and prints a journal of what it does and sees.
// It uses only the SDK's documented API, so that it also builds with the last release's SDK.
//
// A line on standard input ends its publishing. The end of that input ends the program, so it
// never outlives its test. A publish, fetch or ack that fails ends it with status 1.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"io"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/detq/detq/client"
	"github.com/detq/detq/internal/upgradetest/journal"
)

// A workload is one client, which publishes and consumes.
type workload struct {
	sdk     *client.Client
	name    string
	backlog atomic.Uint64 // How many messages were ready for Billing at the last look.

	printing sync.Mutex
	journal  *json.Encoder
}

func main() {
	url := flag.String("server", "", "URLs of the nodes")
	name := flag.String("name", "", "name of this producer")
	rate := flag.Int("rate", 100, "messages to publish in a second")
	flag.Parse()

	sdk, err := client.Connect(*url)
	check("connect", err)
	w := &workload{sdk: sdk, name: *name, journal: json.NewEncoder(os.Stdout)}

	publishing, stopPublishing := context.WithCancel(context.Background())
	consuming, stopConsuming := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { w.publish(publishing, *rate) })
	running.Go(func() { w.watchBacklog(publishing) })
	running.Go(func() { w.holdLease(publishing) })
	running.Go(func() { w.bill(consuming) })
	running.Go(func() { w.audit(consuming) })

	input := bufio.NewReader(os.Stdin)
	_, _ = input.ReadString('\n') // The end of the input serves as well as a line.
	stopPublishing()
	_, _ = io.Copy(io.Discard, input) // An error ends the input too.
	stopConsuming()
	running.Wait()
	check("close", sdk.Close())
}

func check(action string, err error) {
	if err != nil {
		log.Fatalf("%s: %v", action, err)
	}
}

func (w *workload) record(event journal.Event) {
	w.printing.Lock()
	defer w.printing.Unlock()
	event.At = time.Now()
	check("write the journal", w.journal.Encode(event))
}
