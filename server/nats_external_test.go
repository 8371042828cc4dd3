package server_test

import (
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/detq/detq/internal/testutil/slow"
	"github.com/detq/detq/server"
)

func startNATS(t *testing.T, opts *natsserver.Options) *natsserver.Server {
	t.Helper()
	opts.Host = "127.0.0.1"
	opts.NoSigs = true
	if opts.Port == 0 {
		opts.Port = natsserver.RANDOM_PORT
	}
	external, err := natsserver.NewServer(opts)
	check(t, err)
	external.Start()
	t.Cleanup(external.Shutdown)
	if !external.ReadyForConnections(testTimeout) {
		t.Fatal("NATS did not start")
	}
	return external
}

// guardedNATS has the user client, who may do anything; the user detq, with the permissions that
// cluster.md lists; and users with one of those taken away. It returns a user's URL.
func guardedNATS(t *testing.T) func(user string) string {
	t.Helper()
	page, err := os.ReadFile("../docs/cluster.md")
	check(t, err)
	listed := regexp.MustCompile(`(?s)permissions \{.*?\n\}`).FindString(string(page))
	users := "{user: client, password: p}\n"
	for user, lacking := range map[string]string{"detq": "", "mute": `"detq.admin.cluster.status", `, "deaf": `, "_INBOX.>"]  # Requests`,
		"idle": `"detq.>", `} {
		if !strings.Contains(listed, lacking) {
			t.Fatalf("%s is not in: %s", lacking, listed)
		}
		rest := ""
		if user == "deaf" {
			rest = "] #"
		}
		users += "{user: " + user + ", password: p, " + strings.Replace(listed, lacking, rest, 1) + "}\n"
	}
	opts := &natsserver.Options{}
	check(t, opts.ProcessConfigString("authorization { users: [\n"+users+"] }"))
	address := startNATS(t, opts).Addr().String()
	return func(user string) string { return "nats://" + user + ":p@" + address }
}

func dial(t *testing.T, url string) *nats.Conn {
	t.Helper()
	conn, err := nats.Connect(url)
	check(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func refusal(t *testing.T, cfg server.Config) string {
	t.Helper()
	cfg.Data = t.TempDir()
	s, err := server.Start(cfg)
	if err == nil {
		check(t, s.Stop(t.Context()))
		t.Fatal("the node has started")
	}
	return err.Error()
}

// answers reports whether a request gets a reply that holds a text.
func answers(conn *nats.Conn, subject, body, want string) bool {
	reply, err := conn.Request(subject, []byte(body), testTimeout/10)
	return err == nil && strings.Contains(string(reply.Data), want)
}

func TestTheListedPermissionsRunAClusterAndKeepOutASecond(t *testing.T) {
	slow.Test(t)
	as := guardedNATS(t)
	join := []string{"a", "b", "c"}
	var nodes []*rig
	for _, name := range join {
		nodes = append(nodes, launch(t, server.Config{Node: name, Join: join, NATS: as("detq")}))
	}
	conn := dial(t, as("client"))
	eventually(t, "a cluster", func() bool { return answers(conn, "detq.admin.cluster.init", "", "manager_voters") })
	eventually(t, "a topic", func() bool { return answers(conn, "detq.admin.topic.create", `{"topic":"orders"}`, `"leader"`) })
	eventually(t, "a publish", func() bool { return answers(conn, "detq.pub.orders", "m", `"seq"`) })
	nodes[0].stop()
	again := launch(t, nodes[0].cfg)
	again.awaitReady()
	lacks(t, "the log", again.logged()+nodes[1].logged(), "Permissions Violation")

	contains(t, refusal(t, server.Config{NATS: as("detq")}), "another cluster already serves")
	for _, user := range []string{"mute", "deaf"} {
		contains(t, refusal(t, server.Config{NATS: as(user)}), "cannot tell whether",
			"publish to detq.admin.cluster.status and subscribe to _INBOX.>")
	}
}

func TestOnlyNoRespondersMeansThatAPrefixIsFree(t *testing.T) {
	as := guardedNATS(t)
	contains(t, refusal(t, server.Config{NATS: as("idle")}), "subscribe to detq.>")

	conn := dial(t, as("client"))
	busy, err := conn.Subscribe("detq.admin.cluster.status", func(m *nats.Msg) { _ = m.Respond([]byte(`{"error":{"code":503}}`)) })
	check(t, err)
	check(t, conn.Flush())
	contains(t, refusal(t, server.Config{NATS: as("detq")}), "cannot tell whether")
	launch(t, server.Config{Node: "a", Join: []string{"a"}, NATS: as("detq")})
	expect(t, conn, "admin.cluster.init", "", "cannot tell whether")

	check(t, busy.Unsubscribe())
	expect(t, conn, "admin.cluster.init", "", "manager_voters")
}

func TestANodeThatIsNoFrontEndTakesOnlyRequestsAboutTheCluster(t *testing.T) {
	as := guardedNATS(t)
	join := []string{"front", "back"}
	front := launch(t, server.Config{Node: "front", Join: join, NATS: as("detq")})
	back := launch(t, server.Config{Node: "back", Join: join, NATS: as("detq"), Roles: []string{"broker", "manager", "meta"}})
	conn := dial(t, as("client"))
	eventually(t, "a cluster", func() bool { return answers(conn, "detq.admin.cluster.init", "", "manager_voters") })
	back.awaitReady()
	front.stop()

	eventually(t, "the status", func() bool { return answers(conn, "detq.admin.cluster.status", "", `"back"`) })
	if _, err := conn.Request("detq.admin.topic.list", nil, testTimeout); !errors.Is(err, nats.ErrNoResponders) {
		t.Errorf("a request that needs a front end ends with %v, want no responders", err)
	}
}
