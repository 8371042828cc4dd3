package natsapi

import (
	"strings"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
)

// For this edge, the name of a [machine.Caller] is the reply subject, and its tag begins with a set of these flags.
const (
	// wantsPacked asks for the reply in the SDK's binary encoding.
	wantsPacked = 1 << iota
	// wantsJetStreamError asks for an error with only the fields that JetStream's have.
	wantsJetStreamError
	// noReplySubject says that there is nobody to answer. The caller's name is
	// then the subject of the request, so that a failure can be logged with it. See also [inFlow].
	noReplySubject
	// wantsExtended stands for [api.Fetch.Extended].
	wantsExtended
)

// The rest of the tag's lower half is what a publish without a reply subject takes of the window in a [Room].
const (
	windowSizeShift = 4
	maxWindowSize   = 1<<(32-windowSizeShift) - 1
)

func windowSize(caller machine.Caller) int { return int(caller.Tag >> windowSizeShift & maxWindowSize) }

func withWindowSize(caller machine.Caller, size int) machine.Caller {
	caller.Tag &^= maxWindowSize << windowSizeShift
	caller.Tag |= uint64(min(size, maxWindowSize)) << windowSizeShift
	return caller
}

// callerOf returns how a message is to be answered.
func callerOf(id machine.EdgeID, m *Message) machine.Caller {
	caller := machine.Caller{Edge: id, Name: m.Reply}
	if m.Reply == "" {
		caller.Name = m.Subject
		caller.Tag |= noReplySubject
	}
	// This header is all that tells a JetStream client's publish from a plain request.
	if _, isJetStream := m.Header[api.ExpectedStreamHeader]; isJetStream {
		caller.Tag |= wantsJetStreamError
	}
	return caller
}

// HasReplySubject reports whether [Edge.Reply] publishes anything for a caller.
func HasReplySubject(caller machine.Caller) bool { return caller.Tag&noReplySubject == 0 }

// inFlow makes a caller without a reply subject remember its flow. If that is
// not named by the message's subject, its name goes first, and then a space, which no subject has.
func inFlow(caller machine.Caller, flowName string) machine.Caller {
	if caller.Name != flowName {
		caller.Name = flowName + " " + caller.Name
	}
	return caller
}

// flowOf is the reverse of [inFlow].
func flowOf(caller machine.Caller) string {
	flowName, _, _ := strings.Cut(caller.Name, " ")
	return flowName
}

// SubjectOf returns the subject of a request that has no reply subject.
func SubjectOf(caller machine.Caller) string {
	return caller.Name[strings.IndexByte(caller.Name, ' ')+1:]
}
