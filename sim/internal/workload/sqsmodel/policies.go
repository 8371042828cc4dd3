package sqsmodel

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/sim/internal/cluster"
	"github.com/detq/detq/sim/internal/plan"
	"github.com/detq/detq/sim/internal/workload/sqshttp"
)

// redrivePolicy returns a RedrivePolicy. The count is JSON, and is left out if it is empty.
func redrivePolicy(target, count string) string {
	if count == "" {
		return fmt.Sprintf(`{"deadLetterTargetArn": %q}`, arnOf(target))
	}
	return fmt.Sprintf(`{"deadLetterTargetArn": %q, "maxReceiveCount": %s}`, arnOf(target), count)
}

// allowPolicy returns a RedriveAllowPolicy with a number of sources, of which the last has a name.
func allowPolicy(permission string, sources int, last string) string {
	arns := slices.Repeat([]string{arnOf("other")}, sources)
	if sources > 0 {
		arns[sources-1] = arnOf(last)
	}
	return string(api.MustMarshal(map[string]any{"redrivePermission": permission, "sourceQueueArns": arns}))
}

// redrive returns the name of the queue's dead-letter queue, or "", and its maxReceiveCount.
func (q *queue) redrive() (target string, count int) {
	policy := struct {
		DeadLetterTargetArn string
		MaxReceiveCount     json.Number
	}{MaxReceiveCount: "10"}
	_ = json.Unmarshal([]byte(q.attributes["RedrivePolicy"]), &policy) // Without a policy there is no target.
	n, _ := policy.MaxReceiveCount.Int64()
	return policy.DeadLetterTargetArn[strings.LastIndex(policy.DeadLetterTargetArn, ":")+1:], int(n)
}

// changeRedrive sets the source's RedrivePolicy, perhaps after changing which sources the dead-letter queue allows.
func (u *user) changeRedrive() {
	source, dead := u.source.name, u.dead.name
	set := func(policy string) map[string]string { return map[string]string{"RedrivePolicy": policy} }
	if u.OneIn(3) {
		u.refuse(setting(u.source, set(plan.Pick(u.RNG,
			redrivePolicy(dead, "0"), redrivePolicy(dead, "1001"), redrivePolicy(dead, "1.5"), redrivePolicy(dead, "[]"),
			redrivePolicy(u.prefix+"absent", "1"), `{"maxReceiveCount": 1}`, strings.Replace(redrivePolicy(dead, "1"), ":sqs:", ":sns:", 1),
		))), sqshttp.InvalidValue)
		return
	}
	if u.OneIn(3) {
		u.tryAllowPolicy()
		return
	}
	u.setSound(u.source, set(plan.Pick(u.RNG,
		redrivePolicy(dead, "1"), redrivePolicy(dead, `"2"`), redrivePolicy(dead, "1000"), redrivePolicy(dead, ""),
		redrivePolicy(source, "3"), "", "{}",
	)))
	u.checkAttributes(u.source, []string{"RedrivePolicy"})
	u.listSources(plan.Pick(u.RNG, u.source, u.dead))
}

func (u *user) tryAllowPolicy() {
	allow := func(policy string) { u.setSound(u.dead, map[string]string{"RedriveAllowPolicy": policy}) }
	redrive := map[string]string{"RedrivePolicy": redrivePolicy(u.dead.name, "2")}
	if u.OneIn(2) {
		allow(plan.Pick(u.RNG, allowPolicy("denyAll", 0, ""), allowPolicy("byQueue", 1, "other")))
		c := setting(u.source, redrive)
		o := u.seeThrough(c)
		o.expectRefusal(sqshttp.InvalidValue)
	}
	// A try whose client has gone gets no further than its next request to the node. So none of the above can succeed now.
	allow(plan.Pick(u.RNG, "", allowPolicy("byQueue", 1, u.source.name), allowPolicy("byQueue", 10, u.source.name)))
	u.setSound(u.source, redrive)
	u.checkAttributes(u.dead, []string{"RedriveAllowPolicy"})
}

// A policy is a queue's access policy, as a JSON object.
type policy map[string]any

func (q *queue) policy() (document policy, statements []any) {
	_ = json.Unmarshal([]byte(q.attributes["Policy"]), &document) // Without a policy, the document is nil.
	switch s := document["Statement"].(type) {
	case []any:
		statements = s
	case map[string]any:
		statements = []any{s}
	}
	return document, statements
}

func (q *queue) setStatements(document policy, statements []any) {
	document["Statement"] = statements
	q.attributes["Policy"] = string(api.MustMarshal(document))
	if len(statements) == 0 {
		q.attributes["Policy"] = ""
	}
}

// iamList returns a list as IAM writes it: a single item has no brackets.
func iamList(format string, items []string) any {
	var texts []string
	for _, item := range items {
		texts = append(texts, fmt.Sprintf(format, item))
	}
	if len(texts) == 1 {
		return texts[0]
	}
	return texts
}

var sevenActions = []string{
	"SendMessage", "ReceiveMessage", "DeleteMessage", "ChangeMessageVisibility", "GetQueueAttributes", "GetQueueUrl", "PurgeQueue",
}

// changePermissions adds and removes a statement, up to three times. A label can be added only if it is absent, and removed only if it is there.
func (u *user) changePermissions() {
	q := u.source
	label := plan.Pick(u.RNG, "single", "single", padded("long_-", maxName))
	for range 1 + u.IntN(3) {
		document, statements := q.policy()
		at := slices.IndexFunc(statements, func(s any) bool { return s.(map[string]any)["Sid"] == label })
		accounts := []string{"111122223333", "444455556666"}[:1+u.IntN(2)]
		actions := sevenActions[:plan.Pick(u.RNG, 1, 2, 7)]
		add := &call{action: "AddPermission", on: q, params: params{"Label": label, "AWSAccountIds": accounts, "Actions": actions}}
		remove := &call{action: "RemovePermission", on: q, params: params{"Label": label}}
		possible, impossible := add, remove
		if at >= 0 {
			possible, impossible = remove, add
		}
		if u.OneIn(4) {
			u.seeThrough(impossible).expectRefusal(sqshttp.InvalidValue)
			continue
		}
		possible.as = u.oneOf(cluster.SQSManager)
		u.change(possible, sqshttp.InvalidValue)
		if at >= 0 {
			q.setStatements(document, slices.Delete(statements, at, at+1))
			continue
		}
		if document == nil {
			document = policy{"Version": "2008-10-17", "Id": add.arn(q.name) + "/SQSDefaultPolicy"}
		}
		q.setStatements(document, append(statements, policy{
			"Sid": label, "Effect": "Allow", "Resource": add.arn(q.name),
			"Principal": policy{"AWS": iamList("arn:aws:iam::%s:root", accounts)}, "Action": iamList("SQS:%s", actions),
		}))
	}
	u.checkAttributes(q, []string{"Policy"})
}
