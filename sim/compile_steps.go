package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/sim/internal/scenario"
)

// maxMessages bounds the messages of a schedule.
const maxMessages = 100_000

// A reading holds what the steps so far have named.
type reading struct {
	*plan
	cast     []string
	messages map[string]*step
}

func (p *plan) checkSchedule() error {
	for i := range p.schedule {
		if s := &p.schedule[i]; s.steers() {
			p.unjudged[p.topicOf(&s.Line)] = true
		}
	}
	r := reading{plan: p, messages: make(map[string]*step, len(p.schedule)/2)}
	for i := range p.schedule {
		if err := r.check(&p.schedule[i]); err != nil {
			return inLine(&p.schedule[i].Line, err)
		}
	}
	return nil
}

// steers reports whether a step does something to its topic that the history cannot tell.
func (s *step) steers() bool {
	if s.Verb != "admin" {
		return s.Verb == "worker"
	}
	action := api.Action(s.Word(0))
	return !action.OnCluster() && !action.OnlyLooks() && (action != api.TopicUpdate || len(s.Open()) != 1 || !s.Has("replicas"))
}

func (r *reading) check(s *step) error {
	for _, selector := range s.Nodes() {
		if !isRole(selector) && nodeNumber(selector) == 0 && !slices.Contains(r.cast, selector) {
			return fmt.Errorf("no node is called %s; write n1, n2 and so on, or first name some with: cast A B C", selector)
		}
	}
	switch s.Verb {
	case "cast":
		r.cast = append(r.cast, scenario.Expand(s.Words)...)
	case "publish", "send":
		return cmp.Or(r.checkTopic(s), r.checkMessages(s))
	case "read":
		return r.checkTopic(s)
	case "fetch", "consume", "worker":
		return cmp.Or(r.checkTopic(s), r.checkGroup(s))
	case "create-topic", "delete-topic", "show-topic":
		if r.topic(s.Word(0)) != nil || r.unjudged[s.Word(0)] {
			return errors.New("this verb is for topics that nothing else uses; for others, write: admin topic.delete topic=NAME")
		}
	case "jobs", "tend":
		if s.Verb == "jobs" && r.pipeline == nil || s.Verb == "tend" && r.steward == nil {
			return errors.New("jobs needs the setting pipeline, and tend the setting steward; add that line")
		}
	}
	if s.Has("phase") && !s.Timed {
		return errors.New("phase=set-up needs a time, such as @100ms, which counts from the start of the run")
	}
	return nil
}

func (r *reading) checkTopic(s *step) error {
	name := r.topicOf(&s.Line)
	switch t := r.topic(name); {
	case t == nil && !r.unjudged[name]:
		return fmt.Errorf("there is no topic %s; add the line: topic %s", name, name)
	case t != nil && s.Int("partition", 0) >= t.partitions:
		return fmt.Errorf("topic %s has partitions 0 to %d", name, t.partitions-1)
	default:
		return nil
	}
}

func (r *reading) checkGroup(s *step) error {
	topic, group := r.topicOf(&s.Line), r.groupOf(&s.Line)
	if group == "" || r.group(topic, group).name == "" && !r.unjudged[topic] {
		return fmt.Errorf("its group is missing; add the line: group %s %s", topic, cmp.Or(group, "NAME"))
	}
	return nil
}

// checkMessages lets a name come again only as a true repeat, since the checkers know a message by its content.
func (r *reading) checkMessages(s *step) error {
	for _, name := range scenario.Expand(s.Words) {
		first := r.messages[name]
		differs := func(option string) bool { return first.Text(option) != s.Text(option) }
		switch repeats := s.Has("within") || s.Has("throughout") || s.Int("tries", 1) > 1; {
		case first == nil && (!repeats || !s.Has("id")):
			r.messages[name] = s
		case first == nil || first.Has("id") || s.Has("id") || first.Verb == "send" || s.Verb == "send":
			return fmt.Errorf("%s has no id, so it can be sent only once; use another name, or publish it with its id", name)
		case r.topicOf(&first.Line) != r.topicOf(&s.Line) || slices.ContainsFunc([]string{"key", "partition", "size", "delay", "ttl", "header"}, differs):
			return fmt.Errorf("%s was published before with other options; use another name, or the same options", name)
		}
		if len(r.messages) > maxMessages {
			return fmt.Errorf("a scenario may publish up to %d messages", maxMessages)
		}
	}
	return nil
}
