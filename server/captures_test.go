package server_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/testutil/slow"
	"github.com/detq/detq/internal/testutil/testport"
	"github.com/detq/detq/server"
)

// launchReady starts a lone node, and waits until its cluster has risen to the version that has subjects.
func launchReady(t *testing.T, users ...server.User) *rig {
	t.Helper()
	r := launch(t, server.Config{}, users...)
	r.awaitReady()
	return r
}

func withSubjects(topic, subjects string) string {
	return fmt.Sprintf(`{"topic":%q,"settings":{"subjects":%q}}`, topic, subjects)
}

// mustCapture creates or updates a topic, and requires that to succeed at the first try.
func mustCapture(t *testing.T, conn *nats.Conn, verb, topic, subjects string) {
	t.Helper()
	expect(t, conn, "admin.topic."+verb, withSubjects(topic, subjects), `"leader"`)
}

// request publishes on a subject as it stands. It returns the reply, or "no responders".
func request(t *testing.T, conn *nats.Conn, subject string) string {
	t.Helper()
	reply, err := conn.Request(subject, []byte("m"), testTimeout)
	if errors.Is(err, nats.ErrNoResponders) {
		return "no responders"
	}
	check(t, err)
	return string(reply.Data)
}

// storedIn waits until a topic has a number of messages. It returns all that it has, each as its subject and its body.
func storedIn(t *testing.T, conn *nats.Conn, topic string, count int) (stored []string) {
	t.Helper()
	eventually(t, fmt.Sprint(count, " messages in ", topic), func() bool {
		var page struct {
			Messages []struct{ Subject, Body string }
		}
		reply := ask(t, conn, "read."+topic, fmt.Sprintf(`{"from":%d,"max":10000}`, len(stored)+1))
		check(t, json.Unmarshal([]byte(reply), &page))
		for _, m := range page.Messages {
			stored = append(stored, m.Subject+" "+m.Body)
		}
		return len(stored) >= count && len(page.Messages) == 0
	})
	return stored
}

func TestCapturedMessagesAreStoredOnceInOrderAndStillReachOthers(t *testing.T) {
	const count = 6000
	r := launchReady(t)
	conn := r.as("")
	other, err := conn.QueueSubscribeSync("shop.eu.new", "detq")
	check(t, err)
	mustCapture(t, conn, "create", "orders", "shop.*.new, shop.eu.>, till")
	var want []string
	for i := range count {
		subject := []string{"shop.eu.new", "till", "shop.us.new", "detq.pub.orders"}[i%4]
		check(t, conn.Publish(subject, []byte(strconv.Itoa(i))))
		want = append(want, fmt.Sprint(strings.TrimPrefix(subject, "detq.pub.orders"), " ", i))
	}
	if got := storedIn(t, conn, "orders", count); !slices.Equal(got, want) {
		t.Errorf("the topic has %d messages, which begin with %q", len(got), got[:20])
	}
	if heard, _, _ := other.Pending(); heard != count/4 {
		t.Errorf("another subscriber has got %d of %d messages", heard, count/4)
	}
	contains(t, request(t, conn, "shop.us.old"), "no responders")
}

func TestAJetStreamClientPublishesOnACapturedSubject(t *testing.T) {
	conn := launchReady(t).as("")
	mustCapture(t, conn, "create", "orders", "shop.>")
	js, err := jetstream.New(conn)
	check(t, err)
	for _, isRepeat := range []bool{false, true} {
		ack, err := js.Publish(t.Context(), "shop.eu", nil, jetstream.WithMsgID("1"), jetstream.WithExpectStream("orders"))
		if err != nil || ack.Stream != "orders" || ack.Sequence != 1 || ack.Duplicate != isRepeat {
			t.Errorf("got %+v, %v", ack, err)
		}
	}
}

func TestSubjectsFollowChangesDeletionsAndRestarts(t *testing.T) {
	r := launchReady(t)
	conn := r.as("")
	mustCapture(t, conn, "create", "old", "shop.*")
	expect(t, conn, "admin.topic.create", withSubjects("new", "shop.eu"), `which topic \"old\" stores`)
	mustCapture(t, conn, "update", "old", "none")
	contains(t, request(t, conn, "shop.eu"), "no responders")
	mustCapture(t, conn, "create", "new", "shop.eu")
	contains(t, request(t, conn, "shop.eu"), `"stream":"new","seq":1`)
	expect(t, conn, "admin.topic.update", `{"topic":"new","settings":{"retain":"2h"}}`, `"subjects":"shop.eu"`)

	r.stop()
	conn = launch(t, r.cfg).as("")
	contains(t, request(t, conn, "shop.eu"), `"stream":"new","seq":2`)
	expect(t, conn, "admin.topic.delete", `{"topic":"new"}`, `"new"`)
	contains(t, request(t, conn, "shop.eu"), "no responders")
	mustCapture(t, conn, "update", "old", "shop.>")
	contains(t, request(t, conn, "shop.eu"), `"stream":"old","seq":1`)
}

func TestAStopStoresWhatHasBeenCaptured(t *testing.T) {
	const count = 2000
	r := launchReady(t)
	conn := r.as("")
	mustCapture(t, conn, "create", "orders", "shop")
	for range count {
		check(t, conn.Publish("shop", nil))
	}
	check(t, conn.Flush())
	r.stop()
	contains(t, request(t, launch(t, r.cfg).as(""), "shop"), fmt.Sprintf(`"seq":%d,`, count+1))
}

func TestSubjectsThatWouldSwallowOtherTrafficAreRefused(t *testing.T) {
	conn := launchReady(t).as("")
	mustCapture(t, conn, "create", "orders", "shop")
	for subjects, says := range map[string]string{
		">": "takes its requests", "*.>": "takes its requests", "*.new": "takes its requests", "a,detq.pub.x": "takes its requests",
		"*": "no wildcard", "_INBOX.>": "carry replies", "_DETQ.>": "carry replies", "a,$SYS.x": "carry replies",
	} {
		contains(t, ask(t, conn, "admin.topic.create", withSubjects("other", subjects)), "bad_request", says)
		contains(t, ask(t, conn, "admin.topic.update", withSubjects("orders", subjects)), "bad_request", says)
	}
}

func TestAClusterCapturesOnlySoManySubjects(t *testing.T) {
	slow.Test(t)
	const perTopic = 32
	conn := launchReady(t).as("")
	var subjects []string
	for i := range api.MaxCapturedPatterns {
		subjects = append(subjects, fmt.Sprint("s.", i))
		if len(subjects) == perTopic {
			mustCapture(t, conn, "create", fmt.Sprint("t", i/perTopic), strings.Join(subjects, ","))
			subjects = nil
		}
	}
	contains(t, request(t, conn, "s.4095"), `"stream":"t127"`)
	contains(t, ask(t, conn, "admin.topic.create", withSubjects("more", "more")), "limit_reached", "with a wildcard")
	mustCapture(t, conn, "update", "t0", "more")
}

func TestANewPrefixWinsOverATopicsSubject(t *testing.T) {
	r := launchReady(t)
	mustCapture(t, r.as(""), "create", "orders", "shop.>,till")
	r.stop()
	r.cfg.Prefix = "shop"
	r = launch(t, r.cfg)
	conn := r.as("")
	contains(t, request(t, conn, "shop.pub.orders"), `"seq":1`)
	contains(t, request(t, conn, "till"), `"seq":2`)
	eventually(t, "a warning", func() bool {
		return strings.Contains(r.logged(), "event=subject_not_captured topic=orders subject=shop.>")
	})
}

func TestACapturedPublishNeedsItsTopicsGrant(t *testing.T) {
	r := launchReady(t, root,
		server.User{Name: "seller", Publish: []string{"orders"}},
		server.User{Name: "stranger", Publish: []string{"shop.>"}, AdminTopics: []string{"own"}})
	admin, seller, stranger := r.as("root"), r.as("seller"), r.as("stranger")
	mustCapture(t, admin, "create", "orders", "shop.>")
	overheard, err := stranger.SubscribeSync("shop.>")
	check(t, errors.Join(err, stranger.Flush()))
	contains(t, request(t, seller, "shop.eu"), `"seq":1`)
	check(t, stranger.Flush())
	if count, _, _ := overheard.Pending(); count > 0 {
		t.Error("a user has heard another's message")
	}
	contains(t, request(t, stranger, "shop.eu"), `may not publish to topic \"orders\"`)

	for _, subjects := range []string{"till", "owner.>", "own.>,till"} {
		expect(t, stranger, "admin.topic.create", withSubjects("own", subjects), "or ask a user with admin = true")
	}
	mustCapture(t, stranger, "create", "own", "own,own.>")
	mustCapture(t, stranger, "update", "own", "none")

	r.users = []server.User{root, {Name: "seller"}, {Name: "new", Publish: []string{"orders"}}}
	check(t, r.Reload())
	contains(t, request(t, r.as("new"), "shop.eu"), `"seq":2`)
	contains(t, request(t, seller, "shop.eu"), "forbidden")
}

// publishEverywhereAtOnce gives a topic one new subject after another. Each time it at once publishes on that, through
// every connection and without a reply subject. The first connection makes the changes. All must be stored, once.
func publishEverywhereAtOnce(t *testing.T, conns ...*nats.Conn) {
	t.Helper()
	var want []string
	for round := range 20 {
		subject := fmt.Sprint("shop.", round, ".new")
		mustCapture(t, conns[0], "update", "orders", fmt.Sprintf("%s,shop.%d.*", subject, round))
		for i, conn := range conns {
			check(t, conn.Publish(subject, []byte(strconv.Itoa(i))))
			want = append(want, fmt.Sprint(subject, " ", i))
		}
		got := storedIn(t, conns[0], "orders", len(want))
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Fatalf("the topic has %q", got)
		}
	}
}

func TestNewSubjectsAreInForceOnEveryNode(t *testing.T) {
	slow.Test(t)
	nodes := launchThree(t)
	conns := []*nats.Conn{nodes[0].as(""), nodes[1].as(""), nodes[2].as("")}
	publishEverywhereAtOnce(t, conns...)

	conns[2].Close()
	nodes[2].stop()
	mustCapture(t, conns[0], "update", "orders", "till") // A node that is down holds nothing up.
	again := launch(t, nodes[2].cfg)
	again.awaitReady()
	conns[2] = again.as("")
	eventually(t, "the restarted node to capture", func() bool { return answers(conns[2], "till", "m", `"seq"`) })
	for _, conn := range conns {
		conn.Close()
	}
}

func TestNodesOnAnExternalNATSStoreACapturedMessageOnce(t *testing.T) {
	slow.Test(t)
	url := startNATS(t, &natsserver.Options{}).ClientURL()
	join := []string{"a", "b", "c"}
	var nodes []*rig
	for _, name := range join {
		nodes = append(nodes, launch(t, server.Config{Node: name, Join: join, NATS: url}))
	}
	conn := dial(t, url)
	eventually(t, "a cluster", func() bool { return answers(conn, "detq.admin.cluster.init", "", "manager_voters") })
	for _, r := range nodes {
		r.awaitReady()
	}
	eventually(t, "a topic", func() bool { return answers(conn, "detq.admin.topic.create", `{"topic":"orders"}`, `"leader"`) })
	publishEverywhereAtOnce(t, conn, dial(t, url), dial(t, url))

	mustCapture(t, conn, "update", "orders", "till")
	nodes[0].stop()
	for i := range 20 { // The node that has stopped takes no share.
		contains(t, request(t, conn, "till"), fmt.Sprintf(`"seq":%d,`, 61+i))
	}
}

func TestTwoClustersOnOneNATSEachStoreAllAndNeverEachOthersReplies(t *testing.T) {
	const count = 20
	url := startNATS(t, &natsserver.Options{}).ClientURL()
	first := launch(t, server.Config{NATS: url})
	launch(t, server.Config{NATS: url, Prefix: "second"}).awaitReady()
	first.awaitReady()
	conn := dial(t, url)
	mustCapture(t, conn, "create", "orders", "shop,till")
	eventually(t, "a topic", func() bool {
		return answers(conn, "second.admin.topic.create", withSubjects("orders", "shop"), `"leader"`)
	})
	for range count {
		check(t, conn.Publish("shop", nil))
	}
	check(t, conn.PublishRequest("second.pub.orders", "till", nil))
	eventually(t, "the reply's refusal", func() bool { return strings.Contains(first.logged(), "subject=till name=bad_request") })
	contains(t, request(t, conn, "detq.pub.orders"), fmt.Sprintf(`"seq":%d,`, count+1))
	contains(t, request(t, conn, "second.pub.orders"), fmt.Sprintf(`"seq":%d,`, count+2))
}

func TestASubjectThatNATSDeniesIsReportedAndCapturedOnceItIsAllowed(t *testing.T) {
	slow.Test(t)
	denying := func(subject string) *natsserver.Options {
		permissions := &natsserver.Permissions{Subscribe: &natsserver.SubjectPermission{Deny: []string{subject}}}
		return &natsserver.Options{
			Host: "127.0.0.1", Port: natsserver.RANDOM_PORT, NoSigs: true,
			Users: []*natsserver.User{{Username: "u", Password: "p", Permissions: permissions}},
		}
	}
	external := startNATS(t, denying("shop.>"))
	url := "nats://u:p@" + external.Addr().String()
	r := launch(t, server.Config{NATS: url})
	r.awaitReady()
	conn := dial(t, url)
	contains(t, ask(t, conn, "admin.topic.create", withSubjects("orders", "shop.>,till")), "outcome_unknown", `subscribe to \"shop.`)
	contains(t, request(t, conn, "till"), `"seq":1`)
	mustCapture(t, conn, "create", "bills", "bills")
	eventually(t, "a warning", func() bool { return strings.Contains(r.logged(), "event=subject_not_captured subject=shop.>") })

	check(t, external.ReloadOptions(denying("other")))
	eventually(t, "the subject to be captured", func() bool { return answers(conn, "shop.eu", "m", `"seq":2`) })
	eventually(t, "the command to pass", func() bool {
		return answers(conn, "detq.admin.topic.create", withSubjects("orders", "shop.>,till"), `"leader"`)
	})
}

func TestSubjectsAreCapturedAgainAfterNATSRestarts(t *testing.T) {
	slow.Test(t)
	address := testport.Reserve(t)
	port, err := strconv.Atoi(address[strings.LastIndex(address, ":")+1:])
	check(t, err)
	external := startNATS(t, &natsserver.Options{Port: port})
	launch(t, server.Config{NATS: external.ClientURL()}).awaitReady()
	mustCapture(t, dial(t, external.ClientURL()), "create", "orders", "shop")
	external.Shutdown()
	external.WaitForShutdown()
	conn := dial(t, startNATS(t, &natsserver.Options{Port: port}).ClientURL())
	eventually(t, "the subject to be captured", func() bool { return answers(conn, "shop", "m", `"seq":1`) })
}
