package shellcmd

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/detq/detq/internal/api"
)

// A FailureFile is the path of a file in which a batch's command names the messages that have failed.
// Each line has the number of a line of the command's input, from 1, and may go on with a reason.
type FailureFile string

// NewFailureFile creates an empty file that only this user can open.
func NewFailureFile() (FailureFile, error) {
	file, err := os.CreateTemp("", "detq-failures-")
	if err != nil {
		return "", fmt.Errorf("cannot create the file for $DETQ_FAILURES (%w); set TMPDIR to a directory that can be written", err)
	}
	_ = file.Close() // Nothing has been written that could be lost.
	return FailureFile(file.Name()), nil
}

// Remove deletes the file.
func (f FailureFile) Remove() {
	_ = os.Remove(string(f)) // The command may have removed it.
}

// Read returns the reason of each failed message, by its index in a batch of some size. The first reason for a message counts.
// A line that names no message is an error, since ignoring it would ack a message that has failed.
func (f FailureFile) Read(size int) (map[int]string, error) {
	content, err := os.ReadFile(string(f))
	if err != nil {
		return nil, fmt.Errorf("cannot read $DETQ_FAILURES (%w), which the command must leave in place", err)
	}
	reasons := map[int]string{}
	for line := range strings.Lines(string(content)) {
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		number, err := strconv.Atoi(words[0])
		if err != nil || number < 1 || number > size {
			return nil, fmt.Errorf("$DETQ_FAILURES has the line %s, which must begin with the number of a line of input, from 1 to %d",
				api.Quote(strings.TrimSpace(line)), size)
		}
		reason := api.CleanReason(strings.Join(words[1:], " "))
		reasons[number-1] = cmp.Or(reasons[number-1], reason, "the command has named it in DETQ_FAILURES")
	}
	return reasons, nil
}
