package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/detq/detq/cmd/detq/internal/term"
	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/disk/osdisk"
	"github.com/detq/detq/internal/store"
)

// A verifyReport is what "detq verify" prints.
type verifyReport struct {
	OK         bool     `json:"ok"`
	Node       string   `json:"node"`
	Segments   int      `json:"segments"`
	Messages   uint64   `json:"messages"` // In the segments.
	Bytes      int64    `json:"bytes"`
	CanRun     bool     `json:"can_run"` // The durable Raft state is intact.
	Problems   []string `json:"problems"`
	Kept       []string `json:"kept,omitempty"` // The quarantined directories, with files that were damaged earlier.
	Salvaged   bool     `json:"salvaged,omitempty"`
	FramesLost uint64   `json:"frames_lost,omitempty"`
}

func verifyCommand() *cobra.Command {
	var data string
	var salvage bool
	cmd := &cobra.Command{
		Use: "verify", Short: "Check every file in a stopped node's data directory", Args: operands,
		Long: `Check every file in a stopped node's data directory. It exits with 1 if any is damaged.

A node with peers is repaired when it is started. A lone node has none: for it, --salvage cuts
a damaged WAL off before the damage. That loses all that was confirmed after it, at most
since the last checkpoint, and those offsets are used again. Copy the directory first.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			v, err := verify(data, salvage)
			if err != nil {
				return fmt.Errorf("data directory %s: %w", data, err)
			}
			if err := show(cmd, v, func(t *term.Table) { describeVerifyReport(t, v) }); err != nil || v.OK {
				return err
			}
			return fmt.Errorf("data directory %s is damaged", data)
		},
	}
	cmd.Flags().StringVar(&data, "data", "detq-data", "data directory")
	cmd.Flags().BoolVar(&salvage, "salvage", false, "make a lone node's damaged WAL usable, and lose what follows the damage")
	fromEnvironment(cmd.Flags(), "data")
	return cmd
}

// verify checks a data directory, and with salvage cuts off a damaged WAL and checks it again.
func verify(data string, salvage bool) (v verifyReport, err error) {
	// Opening the disk would create a missing directory, or leave a lock file in one that is not a node's.
	entries, err := os.ReadDir(data)
	if err == nil && !slices.ContainsFunc(entries, func(e os.DirEntry) bool { return store.Owns(e.Name()) }) {
		err = store.ErrEmpty
	}
	if err != nil {
		return v, fmt.Errorf("%w; give --data the directory that the node was started with", err)
	}
	disk, err := osdisk.Open(data)
	if err != nil {
		return v, err
	}
	defer func() { err = errors.Join(err, disk.Close()) }()
	report, err := verifyDisk(disk)
	if err == nil && salvage && report.RaftStateLost != nil {
		v.FramesLost, err = store.Salvage(disk, checkLoneNode)
		if err != nil {
			if errors.Is(err, store.ErrDamaged) {
				err = fmt.Errorf("%w; only a WAL can be cut short, so put the files back from a copy", err)
			}
			return v, fmt.Errorf("it cannot be salvaged: %w", err)
		}
		v.Salvaged = true
		report, err = verifyDisk(disk)
	}
	v.Node = report.Node
	v.Segments = report.Segments
	v.Messages = report.Messages
	v.Bytes = report.Bytes
	v.CanRun = report.RaftStateLost == nil
	v.Problems = []string{}
	for _, problem := range append([]error{report.RaftStateLost}, report.Damaged...) {
		if problem != nil {
			v.Problems = append(v.Problems, strings.TrimPrefix(problem.Error(), store.ErrDamaged.Error()+": "))
		}
	}
	v.Kept = store.Quarantined(disk)
	v.OK = len(v.Problems) == 0
	return v, err
}

func verifyDisk(disk *osdisk.Disk) (store.Report, error) {
	var bar *term.Progress
	defer func() { bar.Close() }()
	return store.Verify(disk, func(done, total int64) {
		if bar == nil {
			bar = term.NewProgress(true, total)
		}
		bar.Show(done, "reading")
	})
}

// checkLoneNode allows a salvage only if the catalog that would remain has no other member.
// In a cluster, a node that forgot what it had acknowledged could make Raft lose committed entries.
func checkLoneNode(image *store.Image) error {
	if image == nil {
		return errors.New("nothing is intact from before the damage; put the files back from a copy, or empty the data directory to begin again")
	}
	cat, err := catalog.Restore(image.Base.Whole(), image.Data())
	if err == nil && len(cat.Members) > 1 {
		return errors.New("the node has acknowledged votes and entries to its peers, which it would then lack; " +
			"start it as before, and it is repaired from them")
	}
	return err
}

func describeVerifyReport(t *term.Table, v verifyReport) {
	if v.Salvaged && v.FramesLost > 0 {
		t.Linef("Salvaged: the WAL now ends before the damage. Lost: at least %s.", term.Plural(v.FramesLost, "synced frame"))
	} else if v.Salvaged {
		t.Linef("Salvaged: the WAL now ends before the damage. How much was lost is not known.")
	}
	if v.Node != "" {
		t.Linef("Node %s: read the checkpoint, the WAL with the newest messages, and %s with %s in %d bytes.",
			v.Node, term.Plural(v.Segments, "segment"), term.Plural(v.Messages, "message"), v.Bytes)
	}
	if len(v.Kept) > 0 {
		t.Linef("It also keeps files that were damaged before, which were not read: %s.", term.List(v.Kept))
	}
	for _, problem := range v.Problems {
		t.Linef("  %s", problem)
	}
	switch {
	case v.OK:
		t.Linef("No damage.")
	case v.CanRun:
		t.Linef("The node can run, and repairs these. A segment needs another replica; without one, its messages cannot be read.")
	default:
		t.Linef("The node can no longer prove which votes and entries it acknowledged.\n" +
			"With peers, start it as before: it quarantines these files and rejoins.\n" +
			"For a lone node, put the files back from a copy, or see: detq verify --help")
	}
}
