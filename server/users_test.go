package server_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/testutil/testport"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/server"
)

const forbidden = `"name":"forbidden"`

var (
	shop   = server.User{Name: "shop", Publish: []string{"orders", "orders.>"}}
	biller = server.User{Name: "biller", Consume: []string{"orders"}, Publish: []string{"invoices"}}
)

func withTopics(t *testing.T, cfg server.Config, users ...server.User) (*rig, *nats.Conn) {
	t.Helper()
	r := launch(t, cfg, append([]server.User{root}, users...)...)
	conn := r.as("root")
	for _, topic := range []string{"orders", "invoices", "payroll"} {
		expect(t, conn, "admin.topic.create", `{"topic":"`+topic+`","group":"billing"}`, `"name":"`+topic+`"`)
	}
	return r, conn
}

func TestOnlyUsersGetIn(t *testing.T) {
	r, _ := withTopics(t, server.Config{Pprof: true}, shop)
	for _, login := range [][2]string{{"", ""}, {"shop", ""}, {"shop", "wrong"}, {"shop", secretOf("root")}, {"anyone", ""},
		{"node.data", ""}} {
		if conn, err := nats.Connect(r.URL(), nats.UserInfo(login[0], login[1])); !errors.Is(err, nats.ErrAuthorization) {
			conn.Close()
			t.Errorf("%q: got %v", login, err)
		}
	}
	for _, route := range []string{"/metrics", "/ui", "/ui/state", "/debug/pprof/heap"} {
		for user, want := range map[string]int{"": 401, "root:wrong": 401, "nobody:": 401, ".:": 401, "root": 200} {
			if status, _ := r.get(user, route); status != want {
				t.Errorf("%s as %q: got %d, want %d", route, user, status, want)
			}
		}
	}
	if status, _ := r.get("shop", "/debug/pprof/heap"); status != http.StatusForbidden {
		t.Errorf("a profile for one who is no admin: %d", status)
	}
	if status, _ := r.get("", "/healthz"); status != http.StatusOK {
		t.Errorf("a health check needs no user, and got %d", status)
	}
	lacks(t, "the log", r.logged(), "s3cret", "wrong")
}

func TestGrantsCoverRequests(t *testing.T) {
	owner := server.User{Name: "owner", AdminTopics: []string{"orders", "team.*"}}
	r, conn := withTopics(t, server.Config{}, shop, biller, owner, server.User{Name: "eye", Monitor: true},
		server.User{Name: "boss", Admin: true})
	batch := string(wire.Encode(nil, &api.Batch{}))
	backup := string(wire.Encode(nil, &api.BackupRequest{BackupOp: wire.BackupOp{Step: wire.CopyCatalog}}))
	for _, c := range []struct{ subject, body, allowed string }{
		{"pub.orders", "m", "shop"},
		{"pub.orders.eu.west", "m", "shop"},
		{"pub.ordersx", "m", ""},
		{"batch.orders", batch, "shop"},
		{"pub.payroll", "m", ""},
		{"fetch.billing.orders", "", "biller"},
		{"read.orders", "", "biller"},
		{"read.invoices", "", ""},
		{"ack.billing.orders", `{"receipts":["x"]}`, "biller"},
		{"admin.topic.show", `{"topic":"orders"}`, "shop biller owner eye boss"},
		{"admin.topic.show", `{"topic":"payroll"}`, "eye boss"},
		{"admin.topic.show", `{"topic":"nowhere"}`, "eye boss"},
		{"admin.topic.create", `{"topic":"team.a"}`, "owner boss"},
		{"admin.topic.create", `{"topic":"team.a.b"}`, "boss"},
		{"admin.topic.purge", `{"topic":"payroll"}`, "boss"},
		{"admin.group.seek", `{"topic":"orders","group":"billing","to":"earliest"}`, "owner boss"},
		{"admin.cluster.status", "", "shop biller owner eye boss"},
		{"admin.cluster.rebalance", "", "boss"},
		{"admin.cluster.init", "", "boss"},
		{"backup", backup, ""},
	} {
		for _, user := range []string{"shop", "biller", "owner", "eye", "boss"} {
			// The header is one that a server adds to say who asks, and a client can forge.
			reply := ask(t, r.as(user), c.subject, c.body, "Nats-Request-Info", `{"acc":"user-root","user":"root"}`)
			if strings.Contains(reply, forbidden) == strings.Contains(c.allowed, user) {
				t.Errorf("%s %s as %s: %s", c.subject, c.body, user, reply)
			}
		}
		lacks(t, "root's reply", ask(t, conn, c.subject, c.body), forbidden)
	}
	_, state := r.get("shop", "/ui/state")
	_, metrics := r.get("shop", "/metrics")
	for _, seen := range []string{ask(t, r.as("shop"), "admin.topic.list", ""), state, metrics} {
		contains(t, seen, "orders")
		lacks(t, "what shop sees", seen, "payroll")
	}
}

func TestGrantsCoverWhatARequestCauses(t *testing.T) {
	owner := server.User{Name: "owner", AdminTopics: []string{"orders"}, Consume: []string{"orders"}, Publish: []string{"invoices"}}
	blind := server.User{Name: "blind", Admin: true, Publish: []string{">"}}
	r, conn := withTopics(t, server.Config{}, biller, owner, blind)
	ask(t, conn, "pub.orders", "m", "Detq-Key", "alice")
	worker := r.as("biller")
	receipt := receiptIn(t, ask(t, worker, "fetch.billing.orders", ""))
	expect(t, worker, "forward.billing.orders", `{"receipt":"`+receipt+`","publish":[{"topic":"invoices"},{"topic":"payroll"}]}`, forbidden)
	// So the forward did nothing.
	expect(t, worker, "nack.billing.orders", `{"receipts":["`+receipt+`"],"delay":"1h","reason":"bad card"}`, `["ok"]`)
	expect(t, conn, "read.invoices", "", `"messages":[]`)

	const group = `{"topic":"orders","group":"billing"`
	contains(t, ask(t, worker, "admin.group.show", group+"}"), "alice", "bad card")
	lacks(t, "what one sees who may not consume", ask(t, r.as("blind"), "admin.group.show", group+"}"), "alice", "bad card")

	for _, action := range []string{"admin.group.update", "admin.group.create"} {
		expect(t, r.as("owner"), action, group+`,"settings":{"dlq":"payroll"}}`, `may not publish to topic \"payroll\"`)
		expect(t, r.as("blind"), action, group+`,"settings":{"dlq":"payroll"}}`, `may not consume from topic \"orders\"`)
	}
	expect(t, r.as("owner"), "admin.group.update", group+`,"settings":{"dlq":"invoices"}}`, `"dlq":"invoices"`)

	expect(t, r.as("blind"), "admin.group.redrive", group+"}", `may not consume from topic \"invoices\"`)
	r.users[2].Consume = []string{">"}
	check(t, r.Reload())
	expect(t, r.as("owner"), "admin.group.redrive", group+"}", `may not publish to topic \"orders\"`)
	expect(t, conn, "admin.group.redrive", group+"}", `"redriven":0`)
}

func TestReloadChangesUsers(t *testing.T) {
	r, conn := withTopics(t, server.Config{}, shop, biller)
	seller := r.as("shop")
	worker := r.as("biller")
	waiting, err := worker.SubscribeSync(nats.NewInbox())
	check(t, err)
	check(t, worker.PublishRequest("detq.fetch.billing.orders", waiting.Subject, []byte(`{"wait":"1m"}`)))
	expect(t, worker, "fetch.billing.orders", "", `{"messages":[]}`) // Requests keep their order, so the first fetch is waiting by now.

	for _, bad := range [][]server.User{nil, {root, root}, {root, {Name: "a", Publish: []string{"a.>.b"}}}, {{Name: "a.b"}},
		{{Name: "a", Secret: "two\nlines"}}} {
		r.users = bad
		if r.Reload() == nil {
			t.Errorf("the reload took %v", bad)
		}
	}
	_, metrics := r.get("root", "/metrics")
	contains(t, metrics, "detq_reload_failed 1")
	expect(t, seller, "pub.invoices", "m", forbidden)

	r.users = []server.User{root, {Name: "biller"}, {Name: "new", Publish: []string{"orders"}}}
	check(t, r.Reload())
	eventually(t, "the removed user's connection to end", seller.IsClosed)
	ended, err := waiting.NextMsg(testTimeout)
	check(t, err)
	contains(t, string(ended.Data), forbidden)
	expect(t, r.as("new"), "pub.orders", "m", `"seq":1`)
	expect(t, conn, "fetch.billing.orders", "", `"attempt":1`)

	r.users[1].Secret = "another"
	check(t, r.Reload())
	eventually(t, "the connection with the old secret to end", worker.IsClosed)
}

// overheard returns the subjects that a subscription has had. A connection's own message ends the list.
func overheard(t *testing.T, conn *nats.Conn, sub *nats.Subscription) (subjects []string) {
	t.Helper()
	check(t, conn.Publish("end", nil))
	for {
		m, err := sub.NextMsg(testTimeout)
		check(t, err)
		if m.Subject == "end" {
			return subjects
		}
		subjects = append(subjects, m.Subject)
	}
}

func TestClientsHearNeitherPeersNorEachOther(t *testing.T) {
	join := []string{testport.Reserve(t), testport.Reserve(t)}
	key := fileWith(t, "a key of the cluster")
	a := launch(t, server.Config{Cluster: join[0], Join: join, ClusterKeyFile: key}, root, shop)
	b := launch(t, server.Config{Cluster: join[1], Join: join, ClusterKeyFile: key}, root, shop)
	spy := a.as("shop")
	conn := a.as("root")
	all, err := spy.SubscribeSync(">")
	check(t, errors.Join(err, spy.Flush()))
	eventually(t, "a cluster", func() bool { return strings.Contains(ask(t, conn, "admin.cluster.init", ""), "manager_voters") })
	eventually(t, "a topic", func() bool {
		return strings.Contains(ask(t, conn, "admin.topic.create", `{"topic":"orders"}`), `"leader"`)
	})
	check(t, a.as("shop").Publish("detq.pub.orders", []byte("from another client of the same user")))
	eventually(t, "its message", func() bool { return strings.Contains(ask(t, conn, "read.orders", ""), "another client") })
	if got := overheard(t, spy, all); len(got) > 0 {
		t.Errorf("a client has heard %q", got)
	}

	for _, r := range []*rig{a, b} {
		check(t, spy.Publish(fmt.Sprintf("_DETQ.to.%s.whole.%s", r.Name(), a.Name()), []byte("no frame")))
	}
	check(t, spy.Flush())
	if err := spy.LastError(); !errors.Is(err, nats.ErrPermissionViolation) {
		t.Errorf("publishing to a peer: got %v", err)
	}
	expect(t, conn, "pub.orders", "m", `"seq":2`)
	for _, r := range []*rig{a, b} {
		_, metrics := r.get("root", "/metrics")
		contains(t, metrics, "detq_frames_rejected_total 0\n")
	}
}

func TestAReplyCannotBeAimedAtAnotherUser(t *testing.T) {
	r, conn := withTopics(t, server.Config{}, shop)
	all, err := conn.SubscribeSync(">")
	check(t, errors.Join(err, conn.Flush()))
	seller := r.as("shop")
	for _, reply := range []string{"_INBOX.of-root", "detq.pub.payroll"} {
		check(t, seller.PublishRequest("detq.pub.orders", reply, []byte("m")))
	}
	expect(t, seller, "pub.orders", "m", `"seq":`)
	if got := overheard(t, conn, all); len(got) > 0 {
		t.Errorf("root has heard %q", got)
	}
	expect(t, conn, "read.payroll", "", `"messages":[]`)
}

// On an external server, the node's own NATS user may publish what the client's may not.
func TestAReplyCannotBeAimedAtReservedSubjectsOnAnExternalNATS(t *testing.T) {
	external := startNATS(t, &natsserver.Options{})
	r := launch(t, server.Config{NATS: external.ClientURL()})
	conn := r.as("", nats.NoEcho())
	expect(t, conn, "admin.topic.create", `{"topic":"orders"}`, `"leader"`)
	for _, reply := range []string{"detq.pub.payroll", "_DETQ.detq.data.node1.whole.x", "$JS.API.STREAM.DELETE.x"} {
		target, err := conn.SubscribeSync(reply)
		check(t, errors.Join(err, conn.PublishRequest("detq.pub.orders", reply, []byte("m"))))
		expect(t, conn, "pub.orders", "m", `"seq":`)
		if n, _, _ := target.Pending(); n > 0 {
			t.Errorf("the node has published to %s", reply)
		}
	}
}

func TestListeningBeyondLoopbackIsRefused(t *testing.T) {
	users := func() ([]server.User, error) { return []server.User{{Name: "a", Secret: "b"}}, nil }
	const open = "0.0.0.0:4222" // Check binds nothing.
	peers := []string{"127.0.0.1:6222"}
	key := fileWith(t, "a key of the cluster")
	for _, c := range []struct {
		cfg  server.Config
		want string
	}{
		{server.Config{Listen: open}, "add [[users]]"},
		{server.Config{HTTP: open}, "add [[users]]"},
		{server.Config{Listen: open, Users: users, Cluster: peers[0], Join: peers}, "--cluster-key-file"},
		{server.Config{Listen: open, Users: users}, "--no-tls"},
		{server.Config{HTTP: open, Users: users, NATS: "127.0.0.1:1"}, "--no-tls"},
		{server.Config{Cluster: open, Advertise: peers[0], Join: peers, Users: users, ClusterKeyFile: key}, "--no-tls"},
		{server.Config{Listen: open, NoTLS: true}, "add [[users]]"},
		{server.Config{Listen: open, Users: users, Cluster: peers[0], Join: peers, NoTLS: true}, "--cluster-key-file"},
		{withTLS(t, server.Config{NoTLS: true}), "contradict"},
		{withTLS(t, server.Config{Listen: open, Users: users}), ""},
		{server.Config{Listen: open, Users: users, NoTLS: true}, ""},
		{server.Config{Listen: open, Users: users, Insecure: true}, ""},
		{server.Config{Listen: open, Insecure: true}, ""},
		{server.Config{Listen: open, Users: users, Cluster: peers[0], Join: peers, ClusterKeyFile: key, NoTLS: true}, ""},
	} {
		c.cfg.Data = t.TempDir()
		if err := c.cfg.Check(); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v, want %q", c.cfg, err, c.want)
		}
	}
}
