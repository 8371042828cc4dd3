package scenario

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/mark"
	"github.com/detq/detq/internal/wire"
)

// maxDuration bounds every time in a line, but for a clock's jump.
const maxDuration = time.Hour

// maxSkip bounds the time that one step may skip.
const maxSkip = 12 * time.Hour

// maxCopies bounds the messages that a forward step makes of one.
const maxCopies = 100

// Boot stands for a mark in a power-cut that is aimed at a node's recovery.
const Boot = "boot"

// A valueType is what a word in capitals stands for in a verb's usage.
type valueType struct {
	fits func(string) bool
	want string // Says what fits, for an error.
}

func number(least, most int, suffix string) func(string) bool {
	return func(s string) bool {
		digits, found := strings.CutSuffix(s, suffix)
		n, err := strconv.Atoi(digits)
		return found && err == nil && least <= n && n <= most
	}
}

func duration(least, most time.Duration) func(string) bool {
	return func(s string) bool {
		d, ok := ParseDuration(s)
		return ok && least <= d && d <= most
	}
}

func isName(s string) bool  { return api.CheckName("", s) == nil }
func isTopic(s string) bool { return api.CheckTopicName(s) == nil }

// SplitPartition reads TOPIC or TOPIC/P.
func SplitPartition(s string) (topic string, p wire.Partition, ok bool) {
	topic, digits, numbered := strings.Cut(s, "/")
	n, err := strconv.ParseUint(digits, 10, 10)
	return topic, wire.Partition(n), isTopic(topic) && (!numbered || err == nil)
}

func isPartition(s string) bool {
	_, _, ok := SplitPartition(s)
	return ok
}

func isNode(s string) bool {
	role, of, found := strings.Cut(s, ":")
	return isName(s) || found && (role == "leader" || role == "follower") && isPartition(of)
}

const aNode = "a node: n1, a name from cast, leader, follower, leader:TOPIC/P, follower:TOPIC/P, manager or elected"

var valueTypes = map[string]valueType{
	"N":         {number(0, 1<<31-1, ""), "a whole number"},
	"COUNT":     {number(1, maxRange, ""), "a whole number from 1 to 10000"},
	"PERCENT":   {number(1, 100, "%"), "1% to 100%"},
	"PPM":       {number(-50_000, 50_000, "ppm"), "-50000ppm to 50000ppm"},
	"DURATION":  {duration(0, maxDuration), "a duration such as 500ms, up to 1h"},
	"JUMP":      {duration(-10*api.MaxDelay, 10*api.MaxDelay), "a duration such as -2s or 365d, up to 3650d"},
	"HOURS":     {duration(0, maxSkip), "a duration such as 2h, up to 12h"},
	"NAME":      {isName, "a name of letters, digits, _ and -"},
	"NAMES":     {func(s string) bool { return isName(Expand([]string{s})[0]) }, "a name, or up to 10000 as in m1..m9"},
	"TOPIC":     {isTopic, "a topic's name"},
	"PARTITION": {isPartition, "TOPIC or TOPIC/P"},
	"TEXT":      {func(s string) bool { return len(s) <= api.MaxKeyBytes }, "at most 1024 bytes"},
	"ACTION":    {func(s string) bool { return slices.Contains(actions, api.Action(s)) }, fmt.Sprint("one of ", actions)},
	"NODE":      {func(s string) bool { return s != "all" && isNode(s) }, aNode},
	"NODES": {func(s string) bool {
		return !slices.ContainsFunc(strings.Split(s, ","), func(one string) bool { return !isNode(one) })
	}, "all, or " + aNode + "; or several, with commas and no spaces between"},
	"SIZE": {func(s string) bool {
		n, ok := parseInt(s)
		return ok && n >= 0 && n <= api.MaxBodyBytes && !strings.HasSuffix(s, "%")
	}, "a size such as 300 or 4KiB, up to 1MiB"},
	"ROLES": {func(s string) bool {
		_, err := wire.ParseRoles(strings.Split(s, ","))
		return err == nil
	}, "some of frontend,broker,manager,meta"},
	"POSITION": {func(s string) bool {
		_, err := api.ParsePosition(s)
		return err == nil
	}, "an offset, earliest, latest, or a time such as 2030-01-01T00:00:05Z"},
	"TIME": {func(s string) bool {
		_, ok := api.ParseTime(s, time.UTC)
		return ok
	}, "a time such as 2030-01-01T00:00:05Z"},
	"MARK": {func(s string) bool {
		_, found := mark.Named(s)
		return found || s == Boot
	}, "a mark, as listed by: detq sim marks"},
}

var actions = []api.Action{
	api.ClusterInit, api.ClusterStatus, api.ClusterDrain, api.ClusterResume, api.ClusterRemove, api.ClusterRebalance, api.ClusterRecover,
	api.TopicCreate, api.TopicUpdate, api.TopicShow, api.TopicPurge, api.TopicDelete, api.TopicAbandon,
	api.GroupCreate, api.GroupUpdate, api.GroupShow, api.GroupPause, api.GroupResume, api.GroupSeek, api.GroupRedrive, api.GroupDelete,
}

// typeNamed returns the type that a usage gives by its name, or as choices with bars between them.
func typeNamed(name string) valueType {
	if k, typed := valueTypes[name]; typed {
		return k
	}
	choices := strings.Split(name, "|")
	return valueType{func(s string) bool { return slices.Contains(choices, s) }, strings.Join(choices, " or ")}
}

func checkValue(value, typeName string) error {
	if k := typeNamed(typeName); !k.fits(value) {
		return fmt.Errorf("%s does not fit; give %s", api.Quote(value), k.want)
	}
	return nil
}

// Check says what is wrong with a line, taken alone.
func (l *Line) Check() error {
	u, known := verbs[l.Verb]
	if !known {
		return fmt.Errorf("there is no verb %s; the verbs are %s", api.Quote(l.Verb), strings.Join(slices.Sorted(maps.Keys(verbs)), ", "))
	}
	for _, check := range []func(usage) error{l.checkWords, l.checkOptions, l.checkAffixes} {
		if err := check(u); err != nil {
			return fmt.Errorf("%w\n  usage: %s", err, u.text)
		}
	}
	return nil
}

func (l *Line) checkWords(u usage) error {
	words := l.Words
	for _, spec := range u.words {
		if len(words) == 0 && spec[0] != '[' {
			return fmt.Errorf("%s needs another word; give %s", l.Verb, typeNamed(strings.Trim(spec, ".")).want)
		}
		count := min(1, len(words))
		if strings.Contains(spec, "...") {
			count = len(words)
		}
		for _, word := range words[:count] {
			if err := checkValue(word, strings.Trim(spec, "[].")); err != nil {
				return err
			}
		}
		words = words[count:]

	}
	if len(words) > 0 {
		return fmt.Errorf("%s is a word too many", api.Quote(words[0]))
	}
	return nil
}

func (l *Line) checkOptions(u usage) error {
	for i, o := range l.Options {
		switch typeName, named := u.typeOf(o.Name); {
		case slices.ContainsFunc(l.Options[:i], func(other Option) bool { return other.Name == o.Name }):
			return fmt.Errorf("%s is given twice", api.Quote(o.Name))
		case named:
			if err := checkValue(o.Value, typeName); err != nil {
				return fmt.Errorf("%s: %w", o.Name, err)
			}
		case !u.open || !isName(o.Name):
			return fmt.Errorf("%s has no option %s", l.Verb, api.Quote(o.Name))
		}
	}
	return nil
}

// withoutAnswer has the operations and controls that give no answer.
var withoutAnswer = []string{
	"forget", "stall", "recycle", "forward-and-delete", "admin-task", "sqs-workload", "sqs", "rotate-key", "jobs", "call",
	"inspect", "manage", "drill", "rehearse", "found", "sdk", "keys", "users", "by-hand", "shipping", "examine-disk",
	"features", "sleep", "skip", "wait", "heal", "cast", "elect", "worker",
}

// checkAffixes looks at what stands before and after the verb's own part.
func (l *Line) checkAffixes(u usage) error {
	switch repeats := l.Has("within") || l.Has("throughout"); {
	case u.class == Setting && (l.Timed || l.Background):
		return errors.New("a setting holds for the whole run; take away its @ or &")
	case l.Client != "" && (u.class != Operation || !isName(l.Client)):
		return fmt.Errorf("%s cannot stand before %s; only operations have a client, with a name of letters, digits, _ and -",
			api.Quote(l.Client), l.Verb)
	case len(l.Expected) > 0 && (u.class == Setting || u.class == Fault || slices.Contains(withoutAnswer, l.Verb)):
		return fmt.Errorf("%s has no answer; take away the ->", l.Verb)
	case repeats && len(l.Expected) == 0 || l.Has("within") && l.Has("throughout"):
		return errors.New("within or throughout, not both, go with an expected answer; add -> ANSWER")
	case l.Verb == "wait" && (l.Timed || l.Background):
		return errors.New("in the background it would wait for itself; take away its @ or &")
	case u.class == Operation && l.Has("at") && (len(l.Expected) > 0 || l.Background):
		return errors.New("an operation with at= waits for its mark, and may never come; take away its & or ->")
	case l.Verb == "forward" && (!l.Has("to") || l.Int("copies", 0) > maxCopies):
		return fmt.Errorf("a forward needs to=TOPIC, and makes up to %d copies of each message", maxCopies)
	case l.Verb == "reached" && l.Word(0) == Boot:
		return errors.New("boot is no mark; it goes only in a power-cut, as at=boot")
	case (l.Text("at") == Boot) != l.Has("after"):
		return errors.New("at=boot and after=N go together, in a power-cut: the next recovery is cut off after N changes to the disk")
	case l.Has("flap") && l.Duration("flap", 0) < 10*time.Millisecond:
		return errors.New("flap must be at least 10ms")
	}
	return nil
}
