package trace

import (
	"bufio"
	"fmt"
	"io"

	"github.com/detq/detq/linearizability"
)

type traceLine struct {
	Type string `json:"type"`
	identity
	*Trace
}

// Export writes a trace as JSON Lines: a line of type "trace", one of type "event" for
// each event, and then the history, whose calls and returns are numbers of those events.
// All of it can be given to [linearizability.ReadHistory].
func Export(w io.Writer, t *Trace) error {
	lines := bufio.NewWriter(w)
	err := newEncoder(lines).Encode(traceLine{"trace", t.identify(), t})
	if err == nil {
		err = writeEvents(lines, t.Events)
	}
	if err == nil {
		err = linearizability.WriteHistory(lines, &t.History)
	}
	if err == nil {
		err = lines.Flush()
	}
	if err != nil {
		return fmt.Errorf("export the trace: %w", err)
	}
	return nil
}
