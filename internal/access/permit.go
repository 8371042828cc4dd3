package access

import (
	"cmp"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/subjects"
)

// Each check returns nil, or the error for the client. All but [Grants.CheckUser] need grants that are not nil.

// CheckUser returns an error for the nil grants of a user who does not exist.
func (g *Grants) CheckUser() *api.Error {
	if g == nil {
		return api.Forbidden.Errorf("this node no longer has your user; ask its operator")
	}
	return nil
}

// PermitPublish checks that the user may publish to a topic.
func (g *Grants) PermitPublish(topic string) *api.Error { return g.needPublish(topic, "") }

// PermitConsume checks that the user may fetch, settle and read the messages of a topic.
func (g *Grants) PermitConsume(topic string) *api.Error { return g.needConsume(topic, "") }

// PermitForward checks that the user may consume from a forward's topic, and publish to the topic of each of its messages.
func (g *Grants) PermitForward(forward *api.Forward) *api.Error {
	if err := g.PermitConsume(forward.Topic); err != nil {
		return err
	}
	for i := range forward.Publish {
		if err := g.needPublish(forward.Publish[i].Topic, ", as this forward would"); err != nil {
			return err
		}
	}
	return nil
}

// PermitRedrive checks that the user may send messages from a dead-letter topic back to a topic.
func (g *Grants) PermitRedrive(dlq, topic string) *api.Error {
	return cmp.Or(g.needConsume(dlq, asRedrive), g.PermitRedriveTo(topic))
}

// PermitRedriveTo is the part of [Grants.PermitRedrive] that can be checked before the dead-letter topic's name is known.
func (g *Grants) PermitRedriveTo(topic string) *api.Error { return g.needPublish(topic, asRedrive) }

const asRedrive = ", as a redrive would"

// PermitLook checks that the user [Grants.Sees] a topic.
func (g *Grants) PermitLook(topic string) *api.Error {
	return g.need(g.Sees(topic), "look at", "consume", topic, "")
}

// PermitManage checks that the user may change a topic, or a group of it, with some settings. A dead-letter topic
// of the user's own choice gets copies of the topic's messages, so that setting needs the grants to make such copies.
func (g *Grants) PermitManage(topic, group string, settings api.Settings) *api.Error {
	err := g.need(g.manages(topic), "manage", "admin", topic, "")
	if dlq := string(settings["dlq"]); dlq != "" && dlq != api.DefaultDLQ(topic, group) {
		const why = ", as the setting dlq would"
		err = cmp.Or(err, g.needConsume(topic, why), g.needPublish(dlq, why))
	}
	return cmp.Or(err, g.permitSubjects(topic, settings))
}

// permitSubjects checks that the user may have a topic capture the subjects that some settings give it. All users
// share the subjects, so whoever could choose any would draw into their own topic what others publish for something else.
func (g *Grants) permitSubjects(topic string, settings api.Settings) *api.Error {
	if g.Admin {
		return nil
	}
	wanted, _ := settings.Subjects()
	for _, pattern := range wanted.Patterns() {
		if !subjects.IsUnder(pattern, topic) {
			return api.Forbidden.Errorf("user %s may not have topic %s capture %s; choose subjects that begin with the topic's name, "+
				"such as %s, or ask a user with admin = true", g.User, api.Quote(topic), api.Quote(pattern), api.Quote(topic+".>"))
		}
	}
	return nil
}

// PermitClusterChange checks that the user may change the cluster's members and topology.
func (g *Grants) PermitClusterChange() *api.Error {
	if !g.Admin {
		return api.Forbidden.Errorf("user %s may not change the cluster; that needs admin = true", g.User)
	}
	return nil
}

// PermitBackup checks that the user may take a backup.
func (g *Grants) PermitBackup() *api.Error {
	if !g.Admin || !slices.Contains(g.Consume, ">") {
		return api.Forbidden.Errorf(`user %s may not take a backup, which reads every message; that needs admin = true and consume = [">"]`,
			g.User)
	}
	return nil
}

func (g *Grants) needPublish(topic, why string) *api.Error {
	return g.need(g.Publish.Match(topic), "publish to", "publish", topic, why)
}

func (g *Grants) needConsume(topic, why string) *api.Error {
	return g.need(g.Consume.Match(topic), "consume from", "consume", topic, why)
}

// need returns nil if a verb is granted, and otherwise its refusal. That names
// the grant that the user lacks, and why the request needs it if that is not plain.
func (g *Grants) need(granted bool, verb, grant, topic, why string) *api.Error {
	if granted {
		return nil
	}
	return api.Forbidden.Errorf("user %s may not %s topic %s%s; add it to that user's %s grants, and send the nodes SIGHUP",
		g.User, verb, api.Quote(topic), why, grant)
}
