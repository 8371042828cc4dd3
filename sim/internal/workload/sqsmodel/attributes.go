package sqsmodel

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload/sqshttp"
)

const (
	managedEncryption = "SqsManagedSseEnabled"
	kmsKey            = "KmsMasterKeyId"
	kmsReusePeriod    = "KmsDataKeyReusePeriodSeconds"
)

// An attributeCase is a value for an attribute of a queue, and the error that it gets.
type attributeCase struct {
	name, value string
	want        code
}

// ranges has the least and the greatest value of each attribute that is a number.
var ranges = map[string][2]int{
	"DelaySeconds":                  {0, 900},
	"MaximumMessageSize":            {1024, 1 << 20},
	"MessageRetentionPeriod":        {60, 1_209_600},
	"ReceiveMessageWaitTimeSeconds": {0, 20},
	"VisibilityTimeout":             {0, 43_200},
	kmsReusePeriod:                  {60, 86_400},
}

// choices has the values of each attribute that has only a few. Their case does not matter, and they read back as they are here.
var choices = map[string][]string{
	"ContentBasedDeduplication": {"true", "false"},
	"DeduplicationScope":        {"queue", "messageGroup"},
	"FifoThroughputLimit":       {"perQueue", "perMessageGroupId"},
	"FifoQueue":                 {"true"},
	managedEncryption:           {"true", "false"},
}

var otherAttributeCases = []attributeCase{
	{kmsKey, "alias/aws/sqs", sqshttp.OK},
	{kmsKey, "alias/aws/sqs", sqshttp.OK},
	{kmsKey, "", sqshttp.OK},
	{kmsKey, "bell\x07", sqshttp.InvalidAttributeValue},
	{kmsReusePeriod, "300", sqshttp.OK},
	{"Policy", "", sqshttp.OK},
	{"Policy", `{"Version": "2012-10-17", "Statement": [{"Sid": "Deny", "Effect": "Allow"}, {"Effect": "Allow"}]}`, sqshttp.OK},
	{"Policy", `{"Statement": {"Sid": "single", "Effect": "Allow"}}`, sqshttp.OK},
	{"Policy", `{"Id": "no statement"}`, sqshttp.OK},
	{"Policy", `{"Statement": [{"Effect": "Allow"}, {"Effect": "Deny"}]}`, sqshttp.InvalidAttributeValue},
	{"Policy", `{"Statement": {"Limit": 1e999, "effect": " deny ", "effect": "Allow"}}`, sqshttp.InvalidAttributeValue},
	{"Policy", `["no object"]`, sqshttp.InvalidAttributeValue},
	{"Policy", `{"cut": `, sqshttp.InvalidAttributeValue},
	{"RedrivePolicy", `no JSON`, sqshttp.InvalidAttributeValue},
	{"RedriveAllowPolicy", `{"redrivePermission": "allowAll"}`, sqshttp.OK},
	{"RedriveAllowPolicy", `{"redrivePermission": "some"}`, sqshttp.InvalidAttributeValue},
	{"RedriveAllowPolicy", `{"redrivePermission": 1}`, sqshttp.InvalidAttributeValue},
	{"RedriveAllowPolicy", allowPolicy("denyAll", 1, "other"), sqshttp.InvalidAttributeValue},
	{"RedriveAllowPolicy", allowPolicy("byQueue", 0, "other"), sqshttp.InvalidAttributeValue},
	{"RedriveAllowPolicy", allowPolicy("byQueue", 11, "other"), sqshttp.InvalidAttributeValue},
	{"QueueArn", "arn", sqshttp.InvalidAttributeName},
	{"delaySeconds", "1", sqshttp.InvalidAttributeName},
}

func isAboutEncryption(name string) bool {
	return name == managedEncryption || strings.HasPrefix(name, "Kms")
}

func (u *user) pickAttributeCase(q *queue) attributeCase {
	switch u.IntN(3) {
	case 0:
		name := plan.Pick(u.RNG, sortedKeys(ranges)...)
		least, most := ranges[name][0], ranges[name][1]
		if u.OneIn(3) {
			value := plan.Pick(u.RNG, strconv.Itoa(least-1), strconv.Itoa(most+1), plan.Pick(u.RNG, "", "1.5", "ten"))
			return attributeCase{name, value, sqshttp.InvalidAttributeValue}
		}
		return attributeCase{name, plan.Pick(u.RNG, strconv.Itoa(least), strconv.Itoa(most), "0"+strconv.Itoa(least+1)), sqshttp.OK}
	case 1:
		name := plan.Pick(u.RNG, append(sortedKeys(choices), managedEncryption)...)
		value := plan.Pick(u.RNG, choices[name]...)
		switch {
		case !q.fifo && name != managedEncryption:
			return attributeCase{name, plan.Pick(u.RNG, value, "false"), sqshttp.InvalidAttributeName}
		case name == "FifoQueue" && u.OneIn(2):
			return attributeCase{name, "false", sqshttp.InvalidAttributeValue}
		case u.OneIn(5):
			return attributeCase{name, "maybe", sqshttp.InvalidAttributeValue}
		default:
			return attributeCase{name, plan.Pick(u.RNG, value, strings.ToUpper(value)), sqshttp.OK}
		}
	default:
		return plan.Pick(u.RNG, otherAttributeCases...)
	}
}

// normal returns a sound value as it reads back.
func normal(name, value string) string {
	if _, isNumber := ranges[name]; isNumber {
		n, _ := strconv.Atoi(value)
		return strconv.Itoa(n)
	}
	for _, choice := range choices[name] {
		if strings.EqualFold(choice, value) {
			return choice
		}
	}
	return value
}

// set applies sound attributes. Each type of encryption turns the other off.
func (q *queue) set(attributes map[string]string) {
	for _, name := range sortedKeys(attributes) {
		value := normal(name, attributes[name])
		q.attributes[name] = value
		switch {
		case name == kmsKey && value != "":
			q.attributes[managedEncryption] = "false"
		case name == managedEncryption && value == "true":
			q.attributes[kmsKey] = ""
		case name == "RedrivePolicy" && value == "{}":
			q.attributes[name] = ""
		}
	}
}

// shown returns the attributes as they read back. An empty one is absent.
func (q *queue) shown(encrypted bool) map[string]string {
	all := maps.Clone(q.attributes)
	all[managedEncryption] = strconv.FormatBool(encrypted && all[managedEncryption] != "false" && all[kmsKey] == "")
	if all[kmsReusePeriod] == "300" {
		all[kmsReusePeriod] = ""
	}
	if !encrypted && all[kmsKey] != "" {
		all[kmsKey] = ""
		all[kmsReusePeriod] = ""
	}
	return all
}

func setting(q *queue, attributes map[string]string) *call {
	return &call{action: "SetQueueAttributes", on: q, params: params{"Attributes": attributes}}
}

// setSound sets attributes that must be taken.
func (u *user) setSound(q *queue, attributes map[string]string) {
	u.change(setting(q, attributes), sqshttp.OK)
	q.set(attributes)
}

// setAttributes sets a few attributes at once. If one of them is refused, none may change.
func (u *user) setAttributes() {
	q := u.source
	attributes := map[string]string{}
	want := sqshttp.OK
	for n := 1 + u.IntN(3); n > 0 && want == sqshttp.OK; n-- {
		c := u.pickAttributeCase(q)
		attributes[c.name] = c.value
		want = c.want
	}
	c := setting(q, attributes)
	c.as = u.oneOf(cluster.SQSManager)
	managed, keyed := strings.EqualFold(attributes[managedEncryption], "true"), attributes[kmsKey] != ""
	switch {
	case want != sqshttp.OK && (managed || keyed):
		return // It has two reasons to be refused, and either may be given.
	case want != sqshttp.OK:
		u.refuse(c, want)
	case managed && keyed:
		u.refuse(c, sqshttp.InvalidAttributeName)
	case managed || keyed:
		u.setEncryption(c, attributes)
	default:
		u.change(c, sqshttp.OK)
		q.set(attributes)
	}
	if want == sqshttp.OK {
		u.checkAttributes(q, slices.Concat(sortedKeys(attributes), []string{managedEncryption, kmsKey, kmsReusePeriod}))
	}
}

// setEncryption asks for encryption at rest, which only a cluster that encrypts may promise.
func (u *user) setEncryption(c *call, attributes map[string]string) {
	if !u.proc.Plan.Encrypted {
		u.refuse(c, sqshttp.InvalidAttributeValue)
		return
	}
	for { // A cluster takes a while to begin encrypting.
		o := u.seeThrough(c)
		if o.reply.Code == sqshttp.OK {
			o.expect(nil)
			break
		}
		o.expectRefusal(sqshttp.InvalidAttributeValue)
		for _, lookup := range asked[*api.Lookup](o) {
			if answer[*api.Definitions](o, lookup.response).Encrypted {
				o.failf("it is refused, though the cluster encrypts")
			}
		}
		if !o.retried { // Otherwise an earlier try may yet take effect.
			return
		}
		u.rest()
	}
	u.noteChange()
	c.on.set(attributes)
}

// switchEncryption goes from one type of encryption to the other and back. Each must turn the other off.
func (u *user) switchEncryption() {
	for _, attributes := range []map[string]string{{kmsKey: "alias/own"}, {managedEncryption: "true"}, {kmsKey: "alias/own"}} {
		u.setEncryption(setting(u.source, attributes), attributes)
		u.checkAttributes(u.source, []string{managedEncryption, kmsKey})
	}
	u.setSound(u.source, map[string]string{kmsKey: ""})
	u.checkAttributes(u.source, []string{managedEncryption, kmsKey})
}

// createAgain creates a queue that exists. That succeeds if the attributes that are given are the queue's, and changes nothing.
func (u *user) createAgain() {
	q := u.source
	attributes := map[string]string{}
	for _, name := range sortedKeys(q.attributes) {
		if u.OneIn(2) && !isAboutEncryption(name) {
			attributes[name] = q.attributes[name]
		}
	}
	if policy := attributes["Policy"]; policy != "" {
		attributes["Policy"] = " " + policy
	}
	target, count := q.redrive()
	if target != "" && u.OneIn(2) {
		attributes["RedrivePolicy"] = redrivePolicy(target, strconv.Quote(strconv.Itoa(count)))
	}
	if period := q.attributes[kmsReusePeriod]; q.attributes[kmsKey] == "" && u.OneIn(2) {
		attributes[kmsReusePeriod] = period
		if period == "" {
			attributes[kmsReusePeriod] = "300"
		}
	}
	conflicts := []attributeCase{
		{name: "VisibilityTimeout", value: "77"}, {name: "DelaySeconds", value: "77"}, {name: kmsReusePeriod, value: "77"},
		{name: "Policy", value: `{"Id": "other"}`},
		{name: "RedrivePolicy", value: redrivePolicy(u.dead.name, "77")},
		{name: "RedrivePolicy", value: redrivePolicy("other", strconv.Itoa(max(count, 1)))},
	}
	conflicting := u.OneIn(2)
	if conflicting {
		conflict := plan.Pick(u.RNG, conflicts...)
		attributes[conflict.name] = conflict.value
	}
	c := creation(q, attributes, map[string]string{"ignored": "yes"})
	c.as = u.anyone()
	if conflicting {
		u.refuse(c, sqshttp.QueueExists)
	} else if o := u.last(c, fewTries); o.definite() {
		o.expect(fields{"QueueUrl": o.url(q.name)})
		o.expectNoChange()
	}
}
