package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/detq/detq/client"
	"github.com/detq/detq/internal/testutil/slow"
)

// Under heavy load, a full WAL file is kept as the only copy of its messages on that node.
func TestKeptWALFilesSurviveAKillAndGoWithTheirMessages(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	const wantedFiles, mostRounds = 5, 40
	c := newCluster(t)
	n := c.add("a")[0]
	c.start(n)
	c.bootstrap()
	sdk, err := client.Connect(n.URL())
	must(t, err)
	confirmed := 0
	for round := 0; len(walFilesOf(t, n)) < wantedFiles; round++ {
		if round == mostRounds {
			t.Fatalf("after %d large messages, the WAL's files are %v", confirmed, walFilesOf(t, n))
		}
		confirmed = publishLarge(t, sdk, confirmed)
	}
	must(t, sdk.Close())
	c.eventually(func() error {
		if open := openWALFilesOf(t, n); len(open) > 2 {
			return fmt.Errorf("more than the two WAL files in use are open: %v", open)
		}
		return nil
	})

	_ = c.signal(syscall.SIGKILL, n)
	must(t, verifyData(n))
	c.start(n)
	c.awaitReady()
	expectLarge(t, n, confirmed)

	c.run("topic", "delete", "orders", "--yes")
	c.eventually(func() error {
		if files := walFilesOf(t, n); len(files) > 2 {
			return fmt.Errorf("the topic is gone, and the WAL's files are %v", files)
		}
		return nil
	})
}

func largeBody(number int) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%015d ", number), 4<<10)
}

// publishLarge publishes 16 MiB to orders, numbered from first, and returns the next number once all is confirmed.
func publishLarge(t *testing.T, sdk *client.Client, first int) (next int) {
	t.Helper()
	next = first + 256
	for number := first; number < next; number++ {
		_, err := sdk.PublishAsync(t.Context(), client.Message{Topic: "orders", Body: largeBody(number)})
		must(t, err)
	}
	must(t, sdk.Flush(t.Context()))
	return next
}

// expectLarge checks that orders begins with so many messages of [publishLarge].
func expectLarge(t *testing.T, n *node, count int) {
	t.Helper()
	sdk, err := client.Connect(n.URL())
	must(t, err)
	for number := 0; number < count; {
		messages, err := sdk.Read(t.Context(), "orders", 0, client.AtOffset(client.Offset(number+1)), count-number)
		if err != nil || len(messages) == 0 {
			t.Fatalf("message %d of %d is missing: %v", number, count, err)
		}
		for _, message := range messages {
			if !bytes.Equal(message.Body, largeBody(number)) {
				t.Fatalf("message %d has changed, and begins %.16q", number, message.Body)
			}
			number++
		}
	}
	must(t, sdk.Close())
}

func walFilesOf(t *testing.T, n *node) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(n.Data, "wal", "*.wal"))
	must(t, err)
	return files
}

func openWALFilesOf(t *testing.T, n *node) (files []string) {
	t.Helper()
	descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", n.Process.Pid()))
	must(t, err)
	for _, descriptor := range descriptors {
		file, _ := os.Readlink(descriptor) // It may have been closed meanwhile.
		if strings.Contains(file, ".wal") {
			files = append(files, file)
		}
	}
	return files
}
