package cluster

import (
	"slices"
	"strconv"
	"strings"

	"github.com/detq/detq/internal/api"
)

// An error's description tells a person what to do, so it must name what the request has named, and call each thing what it is.

// names are the topics and the group that a request names. The first topic is the one that has the group.
type names struct {
	topics []string
	group  string
}

func namesIn(request api.Request) names {
	switch r := request.(type) {
	case *api.Publish:
		return names{[]string{r.Topic}, ""}
	case *api.Batch:
		return names{[]string{r.Topic}, ""}
	case *api.Bundle:
		return names{[]string{r.Topic}, ""}
	case *api.Read:
		return names{[]string{r.Topic}, ""}
	case *api.Fetch:
		return names{[]string{r.Topic}, r.Group}
	case *api.Settle:
		return names{[]string{r.Topic}, r.Group}
	case *api.StartTransfer:
		return names{[]string{r.Topic, r.To}, r.Group}
	case *api.Admin:
		return names{[]string{r.Topic}, r.Group}
	case *api.Forward:
		topics := []string{r.Topic}
		for _, output := range r.Publish {
			topics = append(topics, output.Topic)
		}
		return names{topics, r.Group}
	default:
		return names{}
	}
}

// startOf returns as much of a name as a description is sure to have.
func startOf(name string) string {
	const shownBytes = 100
	return name[:min(len(name), shownBytes)]
}

// whyMisnamed returns what is wrong with the names in the error for a request, or "".
func whyMisnamed(request api.Request, err *api.Error) string {
	n := namesIn(request)
	if len(n.topics) == 0 || n.topics[0] == "" || err.Name == api.BadName { // A bad name may be any text.
		return ""
	}
	topic := n.topics[0]
	says := func(text string) bool { return strings.Contains(err.Description, text) }
	mentions := func(name string) bool { return name != "" && says(startOf(name)) }
	quotes := func(name string) bool { return says(`topic "` + startOf(name)) }
	advises := func(verb string) bool { return says("detq group " + verb + " " + n.group + " " + topic) }
	admin, _ := request.(*api.Admin)
	redrives := admin != nil && admin.Action == api.GroupRedrive // It also uses the dead-letter topic, and a group of that.
	canBeSwapped := n.group != "" && !strings.HasPrefix(n.group, topic) && !strings.HasPrefix(topic, n.group)
	switch {
	case says(`topic ""`) || says(`group ""`):
		return "has an empty name"
	case err.Name == api.TopicNotFound && !redrives && !slices.ContainsFunc(n.topics, mentions):
		return "names none of the request's topics"
	case err.Name == api.GroupNotFound && !redrives && !mentions(n.group):
		return "does not name the request's group"
	case err.Name == api.TopicFull && !slices.ContainsFunc(n.topics, quotes):
		return "does not say which topic is full"
	case canBeSwapped && says("group "+strconv.Quote(topic)) && says("topic "+strconv.Quote(n.group)),
		redrives && topic != api.RedriveGroup && says("topic "+strconv.Quote(api.RedriveGroup)):
		return "takes the topic for the group, and the group for the topic"
	case canBeSwapped && slices.ContainsFunc([]string{"create", "update", "show", "seek", "delete"}, advises):
		return "advises a command that has the group before the topic"
	default:
		return ""
	}
}

func (h *edgeHost) checkWording(s *Submission, response api.Response) {
	if err, failed := response.(*api.Error); failed {
		if why := whyMisnamed(s.Request.Request, err); why != "" {
			h.process.Host.cluster.Fail(NATSAPI, "%s has answered a %T for %v with an error that %s: %s",
				h.process.Host.Name, s.Request.Request, namesIn(s.Request.Request), why, err.Description)
		}
	}
}
