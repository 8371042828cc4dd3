package scenario

import "strings"

// A Class says what a verb is for.
type Class uint8

// The classes.
const (
	Setting   Class = iota + 1 // A setting holds for the whole run, wherever it stands.
	Fault                      // A fault is injected, and takes no time.
	Operation                  // An operation is done by a client, and may get an answer.
	Control                    // A control directs the scenario, or looks at the cluster.
)

// The words and options that several verbs share.
const (
	lastingOptions = " for=DURATION phase=set-up"
	markOptions    = lastingOptions + " at=MARK"
	damageOptions  = " NODE file=identity|checkpoint|wal|state|segment message=NAME pick=N down=DURATION if=safe"
	repeatOptions  = " within=DURATION throughout=DURATION"
	requestOptions = " via=NODE" + repeatOptions
	groupOptions   = " topic=TOPIC group=NAME"
	settleOptions  = " [NAMES...] skip=N count=COUNT keep=yes tries=COUNT" + requestOptions
	recordOptions  = " NAMES... topic=TOPIC key=TEXT partition=N size=SIZE delay=DURATION ttl=DURATION header=TEXT"
)

// usages gives each verb's words and options. Capitals are types, bars part choices, and "..."
// at the end takes any option. Traces are written in these, so a word
// may be renamed only with a migration in package trace, and none may be taken away.
var usages = map[Class][]string{
	Setting: {
		"cluster nodes=COUNT zones=N latency=DURATION sync=DURATION founders=N compare-every=COUNT encryption=on|late users=on version=1",
		"external-nats max-payload=SIZE",
		"node NAME roles=ROLES",
		"branch N draw=N drop-faults=PERCENT drop-operations=PERCENT",
		"limits ...",
		"topic TOPIC ...",
		"group TOPIC NAME ...",
		"pipeline partitions=1|2|3 patience=DURATION",
		"admin-workload order=key|partition|none retain=DURATION",
		"ending broken=minority unrecoverable=bit-flip|wipe",
	},
	Fault: {
		"loss [NODES] to=NODES rate=PERCENT of=beats|raft|calls|answers|metadata" + lastingOptions,
		"duplicate rate=PERCENT" + lastingOptions,
		"delay rate=PERCENT up-to=DURATION" + lastingOptions,
		"clog NODES to=NODES" + markOptions,
		"partition NODES from=NODES way=both|in|out|bridge flap=DURATION" + markOptions,
		"crash NODES keep=unsynced" + markOptions,
		"restart NODES phase=set-up",
		"power-cut NODES keep=last-sector after=N" + markOptions,
		"pause NODES" + markOptions,
		"bit-flip" + damageOptions,
		"truncate" + damageOptions + " whole=yes|directory",
		"misdirect" + damageOptions,
		"bad-sector" + damageOptions,
		"wipe NODE down=DURATION if=safe",
		"io-error" + damageOptions + " on=reads|writes rate=PERCENT count=COUNT for=DURATION",
		"os-error NODES error=descriptors|permission rate=PERCENT count=COUNT" + markOptions,
		"chance NODES slow-step|stale-order|refused-proposal|early-checkpoint|early-snapshot|short-read rate=PERCENT" + markOptions,
		"sync-error NODES count=COUNT evict=yes" + markOptions,
		"disk-stall NODES" + markOptions,
		"disk-full NODES room=SIZE" + markOptions,
		"memory-short NODES used=PERCENT" + markOptions,
		"lying-fsync NODES" + lastingOptions,
		"clock NODES jump=JUMP drift=PPM if=safe" + lastingOptions,
		"hang-up NAME",
		"kill-worker NAME when=busy",
		"stop-worker NAME when=busy",
		"join roles=ROLES",
		"upgrade NODES how=crash|power-cut",
		"downgrade NODES how=crash|power-cut at=MARK",
	},
	Operation: {
		"publish" + recordOptions + " id=no alias=NAME tries=COUNT reply=lost" + requestOptions,
		"send" + recordOptions + " via=NODE",
		"fetch" + groupOptions + " max=COUNT wait=DURATION lease=DURATION id=TEXT visibility=yes tries=COUNT" + requestOptions,
		"consume COUNT" + groupOptions + " via=NODE",
		"ack" + settleOptions,
		"nack" + settleOptions + " delay=DURATION",
		"extend" + settleOptions + " lease=DURATION",
		"release" + settleOptions,
		"reject" + settleOptions,
		"forward" + settleOptions + " to=TOPIC copies=N delay=DURATION",
		"crowd COUNT topic=TOPIC close=yes via=NODE",
		"forget",
		"stall DURATION",
		"read topic=TOPIC partition=N from=N back=N since=TIME max=COUNT" + requestOptions,
		"admin ACTION topic=TOPIC group=NAME node=NODE lost=NODES to=POSITION partition=N key=TEXT count=COUNT keep=COUNT" + requestOptions + " ...",
		"create-topic TOPIC partitions=COUNT" + requestOptions,
		"delete-topic TOPIC" + requestOptions,
		"show-topic TOPIC" + requestOptions,
		"backup slow=DURATION pause=DURATION pauses=COUNT leaps=COUNT" + requestOptions,
		"shipping forward|delete NAME count=COUNT every=DURATION",
		"features publish|consume|read variant=N count=COUNT every=DURATION",
		"examine-disk NODE pick=N",
		"rotate-key",
		"keys lock|lag for=DURATION pick=N",
		"users ask|regrant|poll|same-id|retry count=COUNT pick=N",
		"by-hand requests|messages|settings|drops count=COUNT pick=N",
		"recycle",
		"inspect",
		"manage COUNT",
		"drill figures|crash|restart|power-cut|pause|disk-stall|drain",
		"rehearse " + strings.Join(Rehearsals, "|"),
		"found " + strings.Join(Foundings, "|"),
		"admin-task publish|drain|ack-half|seek|pause|purge|expire|replace count=COUNT",
		"forward-and-delete COUNT full-for=DURATION",
		"sqs-workload COUNT rate=COUNT cancel=yes",
		"sqs configure|messages|errors|move|delete count=COUNT fifo=yes variant=N",
		"sdk open|create|update|delete|list|publish|fetch|consume|close|congest|block|mute|garble|freeze|suspend in=NAME" + groupOptions +
			" patience=DURATION payload=SIZE partitions=1|2|3 order=key|partition|none delivery=at-most-once ttl=DURATION size=SIZE" +
			" count=COUNT mix=keyed|keyless|odd workers=COUNT takes=DURATION lease=DURATION idle=DURATION grace=DURATION for=DURATION",
		"jobs COUNT",
		"call NAME N",
	},
	Control: {
		"sleep DURATION",
		"skip HOURS",
		"wait",
		"heal [NODES]",
		"cast NAMES... of=PARTITION",
		"elect NODE of=PARTITION",
		"leader of=PARTITION" + repeatOptions,
		"replica NODE of=PARTITION" + repeatOptions,
		"reached MARK on=NODES" + repeatOptions,
		"worker NAME" + groupOptions + " takes=DURATION fails=NAME",
		"handled [NAME]" + repeatOptions,
	},
}

// A usage is one entry of usages, taken apart.
type usage struct {
	class   Class
	text    string
	words   []string // The type of each word.
	options []Option // The type of each option, by its name.
	open    bool     // The verb takes any other option too.
}

var verbs = parseUsages()

func parseUsages() map[string]usage {
	byVerb := map[string]usage{}
	for class, texts := range usages {
		for _, text := range texts {
			u := usage{class: class, text: text}
			if class == Operation { // Any operation may be aimed at a mark.
				u.options = []Option{{"at", "MARK"}}
			}
			parts := strings.Fields(text)
			for _, part := range parts[1:] {
				switch name, typeName, isOption := strings.Cut(part, "="); {
				case isOption:
					u.options = append(u.options, Option{name, typeName})
				case part == "...":
					u.open = true
				default:
					u.words = append(u.words, part)
				}
			}
			byVerb[parts[0]] = u
		}
	}
	return byVerb
}

// Class returns the class of the line's verb.
func (l *Line) Class() Class { return verbs[l.Verb].class }

// Usages returns how each verb of a class is written.
func Usages(class Class) []string { return usages[class] }

// Open returns the options that the verb's usage does not name, such as a topic's settings.
func (l *Line) Open() (options []Option) {
	for _, o := range l.Options {
		if _, named := verbs[l.Verb].typeOf(o.Name); !named {
			options = append(options, o)
		}
	}
	return options
}

func (u usage) typeOf(name string) (string, bool) { return (&Line{Options: u.options}).Lookup(name) }

// Nodes returns the line's selectors of nodes, from its first word and its options.
func (l *Line) Nodes() (selectors []string) {
	u := verbs[l.Verb]
	if len(u.words) > 0 && len(l.Words) > 0 && strings.Contains(u.words[0], "NODE") {
		selectors = strings.Split(l.Words[0], ",")
	}
	for _, o := range l.Options {
		if kind, _ := u.typeOf(o.Name); strings.HasPrefix(kind, "NODE") {
			selectors = append(selectors, strings.Split(o.Value, ",")...)
		}
	}
	return selectors
}

// Partitions returns the partitions that the line names, also within its nodes.
func (l *Line) Partitions() (partitions []string) {
	if kind, _ := verbs[l.Verb].typeOf("of"); kind == "PARTITION" && l.Has("of") {
		partitions = append(partitions, l.Text("of"))
	}
	for _, selector := range l.Nodes() {
		if _, of, found := strings.Cut(selector, ":"); found {
			partitions = append(partitions, of)
		}
	}
	return partitions
}
