package fault

import (
	"strings"

	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
)

// startTexts and endTexts tell of each fault in a run's story, by its verb.
var (
	startTexts = map[string]string{
		"loss":         "frames are lost",
		"duplicate":    "frames come twice",
		"delay":        "frames come late, and out of order",
		"clog":         "what NODES sends is held back",
		"partition":    "NODES is cut off",
		"crash":        "a crash ends NODES",
		"restart":      "NODES is restarted",
		"power-cut":    "the power fails on NODES",
		"pause":        "NODES is frozen",
		"sync-error":   "syncs fail on NODES",
		"os-error":     "the system refuses calls to the disk on NODES",
		"chance":       "WHAT becomes common on NODES",
		"disk-stall":   "the disk stalls on NODES",
		"disk-full":    "the disk fills on NODES",
		"memory-short": "memory runs short on NODES",
		"lying-fsync":  "syncs on NODES begin to succeed without writing anything",
		"clock":        "the clock goes wrong on NODES",
		"upgrade":      "NODES is restarted as the new release",
		"downgrade":    "NODES is restarted as the old release",
	}
	endTexts = map[string]string{
		"loss":         "frames are no longer lost",
		"duplicate":    "frames no longer come twice",
		"delay":        "frames come in time again",
		"clog":         "what was held back arrives",
		"partition":    "the partition heals",
		"crash":        "the process starts again",
		"power-cut":    "the power is back",
		"pause":        "the process goes on",
		"sync-error":   "syncs work again",
		"os-error":     "the system takes calls to the disk again",
		"io-error":     "reads and writes work again",
		"chance":       "what had become common is rare again",
		"disk-stall":   "the disk goes on",
		"disk-full":    "the disk has room again",
		"memory-short": "there is memory enough again",
		"lying-fsync":  "syncs are honest again",
		"clock":        "the clock is set right",
	}
)

// damageTexts are formats that take a file and a node.
var damageTexts = map[plan.Fault]string{
	plan.BitFlip:   "a bit flips in %s of %s",
	plan.Truncate:  "%s of %s is cut short",
	plan.Misdirect: "a stray sector lands in %s of %s",
	plan.Wipe:      "%s of %s is wiped",
	plan.BadSector: "a sector goes bad in %s of %s",
}

// describe tells of the start of a fault, if the run is recorded.
func (in *Injector) describe(s *plan.Step, hosts []*cluster.Host) string {
	if !in.cluster.Journal.Recording {
		return ""
	}
	text := strings.Replace(startTexts[s.Verb], "NODES", strings.Join(cluster.Names(hosts), "+"), 1)
	text = strings.Replace(text, "WHAT", s.Word(1), 1)
	var details []string
	for _, o := range s.Options {
		if o.Name != "for" && o.Name != "phase" && o.Name != "if" {
			details = append(details, o.Name+" "+o.Value)
		}
	}
	if len(details) > 0 {
		text += " (" + strings.Join(details, ", ") + ")"
	}
	return text
}
