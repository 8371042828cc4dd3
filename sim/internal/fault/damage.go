package fault

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// anywhere, as a position in a file, leaves the choice to the RNG.
const anywhere = -1

// injectDamage destroys data on a disk. With if=safe it waits until a majority could repair that, or the schedule ends.
func (in *Injector) injectDamage(s *plan.Step) {
	c := in.cluster
	hosts := c.Select(s.Word(0))
	if in.quiet || len(hosts) == 0 {
		return
	}
	h := hosts[0]
	if s.Has("if") && !in.couldRepair(h) {
		if s.Timed {
			c.Clock.After(500*time.Millisecond, func() { in.injectDamage(s) })
		} else {
			c.FailStep(s, "no majority could repair that now; take away if=safe, or give the step a time, so that it may wait")
		}
		return
	}

	kind := plan.Fault(s.Verb)
	rng := c.Streams.RNG("harm %d", s.Int("pick", 0))
	file, at := findFile(h, s, rng)
	if file == "" && s.Has("message") {
		c.SkipStep(s, "no such file of %s has the message %s now; publish it first, choose another file with file=, "+
			"or bring on checkpoints, which write segments, with a smaller wal-bytes", h.Name, s.Text("message"))
		return
	}
	if file == "" && s.Text("on") == "writes" { // The writes that fail may be those that make the first such file.
		file = filePrefix(s)
	}
	if file == "" && kind != plan.Wipe {
		c.SkipStep(s, "%s has no such file now; choose another with file=, "+
			"or bring on checkpoints, which write segments, with a smaller wal-bytes", h.Name)
		return
	}
	if s.Text("whole") == "directory" && (strings.HasPrefix(file, "part/") || strings.HasPrefix(file, "state/")) {
		file = path.Dir(file) + "/"
	}
	if !s.Has("if") {
		in.noteUnsafeDamage(s, h, file)
	}
	if kind == plan.IOError {
		in.startIOError(s, h, file)
		return
	}
	in.announce(s, plan.FaultOf(s.Verb), hosts, "", fmt.Sprintf(damageTexts[kind], cmp.Or(file, "the disk"), h.Name))
	if kind == plan.Wipe || s.Has("down") {
		in.endAfter(s.Duration("down", 0), h.Crash())
	}
	switch {
	case kind == plan.Wipe:
		in.Wipe(h)
	case s.Has("whole"):
		in.DeleteFile(h, strings.TrimSuffix(file, "/"))
	default:
		in.NoteDamage(h, holdsRaftState(h, file))
		in.corrupt(h, kind, file, at, rng)
	}
	// The WAL's files are the only ones that a node keeps open.
	if kind == plan.Truncate && h.Process != nil && strings.HasSuffix(file, ".wal") && !isKeptWAL(h, file) {
		h.Disk.Interfere(file)
		in.damage.unseen = true
	}
}

// filePrefix returns how the names of the kind of file that a step names begin.
func filePrefix(s *plan.Step) string {
	if kind := cmp.Or(s.Text("file"), "segment"); kind != "segment" {
		return kind
	}
	return "part/"
}

// findFile returns the file that a step names, or "", and the position of the step's message in that.
func findFile(h *cluster.Host, s *plan.Step, rng plan.RNG) (file string, at int) {
	files := h.Files(filePrefix(s))
	if s.Verb == string(plan.Wipe) || len(files) == 0 {
		return "", anywhere
	}
	if !s.Has("message") {
		return plan.Pick(rng, files...), anywhere
	}
	for _, name := range files {
		if at := bytes.Index(h.ReadFile(name), []byte(s.Text("message"))); at >= 0 {
			return name, at
		}
	}
	return "", anywhere
}

// pickFile returns any file of a host, with each kind of file about as likely as another.
func pickFile(h *cluster.Host, rng plan.RNG) string {
	for {
		prefix := plan.Pick(rng, "identity", "checkpoint", "wal/", "wal/", "state/", "part/", "part/", "part/")
		if files := h.Files(prefix); len(files) > 0 {
			return plan.Pick(rng, files...)
		}
	}
}

// holdsRaftState reports whether a node that loses a file can no longer prove which votes and entries it has acknowledged.
func holdsRaftState(h *cluster.Host, file string) bool {
	return !strings.HasPrefix(file, "part/") && file != "identity" && !isKeptWAL(h, file)
}

// isKeptWAL reports whether a file is a WAL file that is no longer in use, whether or not the power fails.
func isKeptWAL(h *cluster.Host, file string) bool {
	for _, view := range []machine.Disk{h.Disk, h.Disk.Durable()} {
		inUse, err := store.WALFiles(view)
		if err != nil || slices.Contains(inUse, file) {
			return false
		}
	}
	return strings.HasSuffix(file, ".wal")
}

// Wipe gives a host an empty disk. The host must be down.
func (in *Injector) Wipe(h *cluster.Host) {
	in.NoteDamage(h, true)
	h.ReplaceDisk()
}

// DeleteFile takes a file off a host's disk.
func (in *Injector) DeleteFile(h *cluster.Host, file string) {
	in.NoteDamage(h, holdsRaftState(h, file))
	h.Disk.LoseFile(file)
}

// Damage damages a file at a random position. A truncation may delete the file.
func (in *Injector) Damage(h *cluster.Host, kind plan.Fault, file string, rng plan.RNG) {
	if kind == plan.Truncate && rng.OneIn(3) {
		in.DeleteFile(h, file)
		return
	}
	in.NoteDamage(h, holdsRaftState(h, file))
	in.corrupt(h, kind, file, anywhere, rng)
}

func (in *Injector) corrupt(h *cluster.Host, kind plan.Fault, file string, at int, rng plan.RNG) {
	size, _ := h.Disk.Size(file)
	if size == 0 { // The last job of a process that has just been killed has removed or emptied the file.
		return
	}
	if kind == plan.BadSector {
		if at == anywhere {
			at = rng.IntN(int(size))
		}
		h.Disk.BreakSector(file, int64(at))
		return
	}
	sector := in.cluster.Plan.Limits.SectorBytes
	h.Disk.Corrupt(file, func(content []byte) []byte {
		if at == anywhere {
			at = rng.IntN(len(content))
		}
		switch kind {
		case plan.BitFlip:
			content[at] ^= 1 << rng.IntN(8)
		case plan.Truncate:
			content = content[:at]
		default: // A sector that was meant for another place lands here.
			source := pickFile(h, rng)
			sourceSize, _ := h.Disk.Size(source)
			from := plan.Pick(rng, at, rng.IntN(int(sourceSize)))
			stray, _ := h.Disk.ReadAt(source, int64(from/sector*sector), sector)
			copy(content[at/sector*sector:], stray)
		}
		return content
	})
}
