package server_test

import (
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/detq/detq/client"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/testutil/slow"
	"github.com/detq/detq/internal/testutil/testport"
	"github.com/detq/detq/server"
)

var oldKey, newKey = strings.Repeat("0a", 32) + "\n", strings.Repeat("1b", 32) + "\n"

func contentOf(t *testing.T, dir string) string {
	t.Helper()
	var all strings.Builder
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || entry.Name() == "reserve" {
			return err
		}
		data, err := os.ReadFile(path)
		all.Write(data)
		return err
	}))
	return all.String()
}

// useEveryPath has texts that begin with "private" go through each way into the log, and come back.
func useEveryPath(t *testing.T, r *rig) {
	t.Helper()
	const group = `{"topic":"orders","group":"billing"`
	conn := r.as("")
	expect(t, conn, "admin.topic.create", group+"}", `"leader"`)
	headers := []string{"Detq-Key", "private-key", "Nats-Msg-Id", "private-id", "Private-Name", "private-value", "Detq-Reason",
		"private-copy"}
	contains(t, ask(t, conn, "pub.orders", "private-body", headers...), `"duplicate":false`)
	contains(t, ask(t, conn, "pub.orders", "private-body", headers...), `"duplicate":true`)
	whole := []string{`"key":"private-key"`, `"id":"private-id"`, `"Private-Name":["private-value"]`, `"body":"private-body"`}
	got := ask(t, conn, "fetch.billing.orders", "")
	contains(t, got, append(whole, "private-copy")...)
	receipts := `{"receipts":["` + receiptIn(t, got) + `"]`
	expect(t, conn, "nack.billing.orders", receipts+`,"delay":"1h","reason":"private-nack"}`, `"ok"`)
	contains(t, ask(t, conn, "admin.group.show", group+"}"), `"key":"private-key"`, `"reason":"private-nack"`)
	expect(t, conn, "reject.billing.orders", receipts+`,"reason":"private-reject"}`, `"ok"`)
	eventually(t, "the dead letter", func() bool {
		got = ask(t, conn, "read.dlq.billing.orders", "")
		return strings.Contains(got, "offset")
	})
	contains(t, got, append(whole, `"Detq-Reason":["private-reject"]`)...)
	expect(t, conn, "admin.group.redrive", group+`,"key":"private-other"}`, `"redriven":0`)
	expect(t, conn, "admin.group.redrive", group+`,"key":"private-key"}`, `"redriven":1`)
	got = ask(t, conn, "fetch.billing.orders", `{"wait":"1m"}`)
	contains(t, got, whole...)
	expect(t, conn, "forward.billing.orders", `{"receipt":"`+receiptIn(t,
		got)+`","publish":[{"topic":"orders","body":"private-forward"}]}`, `"ok"`)
	expect(t, conn, "fetch.billing.orders", `{"wait":"1m"}`, "private-forward")
	sdk, err := client.New(conn)
	check(t, err)
	_, err = sdk.Publish(t.Context(), client.Message{Topic: "orders", Key: "private-sdk-key", Body: []byte("private-sdk")})
	check(t, errors.Join(err, sdk.Close()))
	expect(t, conn, "fetch.billing.orders", "", `"body":"private-sdk"`)
}

func TestNothingIsOnDiskInTheClear(t *testing.T) {
	slow.Test(t)
	for keyFile, want := range map[string]bool{"": true, fileWith(t, oldKey): false} {
		r := launch(t, server.Config{EncryptionKeyFile: keyFile})
		useEveryPath(t, r)
		r.stop()
		if got := strings.Contains(strings.ToLower(contentOf(t, r.cfg.Data)), "private-"); got != want {
			t.Errorf("with the key file %q, texts are on disk: %t", keyFile, got)
		}
		lacks(t, "the log and the disk", r.logged()+contentOf(t, r.cfg.Data), oldKey[:32])
	}
}

func TestAMissingOrWrongKeyIsNoDamage(t *testing.T) {
	r := launch(t, server.Config{EncryptionKeyFile: fileWith(t, oldKey)})
	useEveryPath(t, r)
	r.stop()
	for file, want := range map[string]string{"": "start it with --encryption-key-file", fileWith(t, newKey): "add that key to the file"} {
		if _, err := server.Start(server.Config{Data: r.cfg.Data, EncryptionKeyFile: file}); err == nil ||
			errors.Is(err, store.ErrDamaged) || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want %q", err, want)
		}
	}
	expect(t, launch(t, r.cfg).as(""), "read.orders", "", "private-body")
}

func TestRotationKeepsMessagesAndDedup(t *testing.T) {
	slow.Test(t)
	plain := launch(t, server.Config{})
	expect(t, plain.as(""), "admin.topic.create", `{"topic":"orders"}`, `"leader"`)
	expect(t, plain.as(""), "pub.orders", "before encryption", `"seq":1`)
	plain.stop()

	r := launch(t, server.Config{Data: plain.cfg.Data, EncryptionKeyFile: fileWith(t, oldKey)})
	conn := r.as("")
	contains(t, ask(t, conn, "pub.orders", "under the old key", "Nats-Msg-Id", "one"), `"seq":2`)
	check(t, os.WriteFile(r.cfg.EncryptionKeyFile, []byte(newKey), 0o600))
	if err := r.Reload(); err == nil {
		t.Fatal("a reload has given up the key that is in use")
	}
	check(t, os.WriteFile(r.cfg.EncryptionKeyFile, []byte("\ufeff# new\r\n"+newKey+oldKey), 0o600))
	check(t, r.Reload())
	eventually(t, "the rotation", func() bool {
		check(t, os.WriteFile(r.cfg.EncryptionKeyFile, []byte(newKey), 0o600))
		return r.Reload() == nil
	})
	contains(t, ask(t, conn, "pub.orders", "again", "Nats-Msg-Id", "one"), `"duplicate":true`)
	expect(t, conn, "pub.orders", "under the new key", `"seq":3`)
	r.stop()
	lacks(t, "the disk", contentOf(t, r.cfg.Data), "under the")
	contains(t, ask(t, launch(t, r.cfg).as(""), "read.orders", ""), "before encryption", "under the old key", "under the new key")
}

func TestAMemberWithAWrongKeyServesNoMessages(t *testing.T) {
	slow.Test(t)
	first := testport.Reserve(t)
	conn := launch(t, server.Config{Cluster: first, Join: []string{first}, EncryptionKeyFile: fileWith(t, oldKey)}).as("")
	expect(t, conn, "admin.cluster.init", "", "manager_voters")
	expect(t, conn, "admin.topic.create", `{"topic":"orders"}`, `"leader"`)
	expect(t, conn, "pub.orders", "m", `"seq":1`)
	b := launch(t, server.Config{Cluster: testport.Reserve(t), Join: []string{first}, EncryptionKeyFile: fileWith(t, newKey)})
	other := b.as("")
	eventually(t, "the refusal", func() bool { return strings.Contains(ask(t, other, "pub.orders", "m"), `"name":"no_key"`) })
	if status, why := b.get("", "/readyz"); status != http.StatusServiceUnavailable || !strings.Contains(why, "add that key") {
		t.Errorf("readyz: %d %s", status, why)
	}
	check(t, os.WriteFile(b.cfg.EncryptionKeyFile, []byte(oldKey), 0o600))
	check(t, b.Reload())
	expect(t, other, "read.orders", "", `"body":"m"`)
}
