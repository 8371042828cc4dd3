package cli

import (
	"bufio"
	"context"
	crand "crypto/rand"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/backup"
	"github.com/detq/detq/internal/link"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/osdisk"
	"github.com/detq/detq/internal/wire"
)

func backupCommand() *cobra.Command {
	return clientCommand(&cobra.Command{
		Use: "backup FILE", Short: "Save a running cluster to a file",
		Long: `Save the topics, settings, messages and groups of a running cluster to a file.

It has every message that was confirmed before it began. Publishing and consuming go on;
forwards and dead letters wait for its first moments. An earlier backup under that name
is replaced only when the new one is whole. Encrypted messages stay encrypted.`,
	}, func(cmd *cobra.Command, l *link.Link, args []string) error {
		var summary backup.Summary
		take := func(file io.Writer) (err error) {
			var bar *progress
			defer func() { bar.close() }()
			summary, err = backup.Take(linked{l, cmd.Context()}, wire.BackupID(rand.Uint64()), file, func(done, total uint64) {
				if bar == nil {
					bar = newProgress(true, int64(total))
				}
				bar.set(int64(done), int(done))
			})
			return err
		}
		err := writeBackup(args[0], take)
		if errors.Is(err, backup.ErrVersionRose) {
			err = writeBackup(args[0], take)
		}
		if err != nil {
			return fmt.Errorf("no backup was written: %w", err)
		}
		return show(cmd, summary, func(t *table) { describeBackup(t, "Saved", summary) })
	})
}

// linked is a [backup.Cluster]. Once ctx has ended, it only lets go.
type linked struct {
	*link.Link
	ctx context.Context
}

func (c linked) Do(requests []*api.Save) []api.Response {
	responses := make([]api.Response, len(requests))
	var asking sync.WaitGroup
	for i, request := range requests {
		ctx, patience := c.ctx, patience
		if request.Step == wire.Unpin {
			ctx, patience = context.WithoutCancel(ctx), time.Second
		}
		if responses[i] = api.Closed.Errorf("interrupted"); ctx.Err() == nil {
			asking.Go(func() { responses[i], _ = c.Call(ctx, request, patience) })
		}
	}
	asking.Wait()
	return responses
}

// writeBackup gives the file its name only when it is whole and synced.
func writeBackup(path string, write func(io.Writer) error) (err error) {
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > 0 && !isBackup(path)) || path == "-" {
		return usagef("%s is not a backup, so it is left alone; give the name of a new file", path)
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return fmt.Errorf("%w; give a file in a folder that you can write to", err)
	}
	defer func() {
		if err != nil {
			_ = os.Remove(file.Name()) // The first error is the one to act on.
		}
	}()
	buffered := bufio.NewWriter(file)
	if err = write(buffered); err == nil {
		err = errors.Join(buffered.Flush(), file.Sync())
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return err
	}
	return osdisk.SyncDir(filepath.Dir(path))
}

func isBackup(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }() // Nothing was written.
	start, _ := io.ReadAll(io.LimitReader(file, int64(len(backup.Magic))))
	return string(start) == backup.Magic
}

func describeBackup(t *table, verb string, s backup.Summary) {
	t.linef("%s %s, %s and %s, in %d bytes.", verb, plural(s.Topics, "topic"), plural(s.Groups, "group"), plural(s.Messages, "message"), s.Bytes)
	if s.EncryptionKey != "" {
		t.linef("The messages are encrypted. To read them, a node needs the key %s in its --encryption-key-file.", s.EncryptionKey)
	}
}

func restoreCommand() *cobra.Command {
	var data, node string
	var check bool
	cmd := &cobra.Command{
		Use: "restore FILE", Short: "Make a data folder from a backup", Args: operands,
		Long: `Make the data folder of a lone node from a backup. It reads the whole file first,
and writes nothing if that is cut off or damaged.

The node is a new cluster. For more nodes, start it with --cluster and --join, and add empty ones.`,
		Example: `  detq restore monday.detq --data restored --node n1
  detq restore monday.detq --check`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if refusal := api.CheckName("node", node); refusal != nil {
				return refusal
			}
			var checked backup.Summary
			err := readBackup(cmd.Context(), args[0], "checking", func(file io.Reader, progress func(int64)) (err error) {
				checked, err = backup.Check(file, machine.DefaultLimits(), progress)
				return err
			})
			if err != nil {
				return fmt.Errorf("%s: %w. Nothing was written", args[0], err)
			} else if check {
				return show(cmd, checked, func(t *table) { describeBackup(t, "It is whole, with", checked) })
			}
			if err := restore(cmd.Context(), args[0], data, node); err != nil {
				return fmt.Errorf("data folder %s: %w", data, err)
			}
			return show(cmd, checked, func(t *table) {
				describeBackup(t, "Restored", checked)
				t.linef("Start it with: detq serve --data %s", data)
			})
		},
	}
	cmd.Flags().StringVar(&data, "data", "detq-data", "data folder, which must be new or empty")
	cmd.Flags().StringVar(&node, "node", "node1", "name of its node")
	cmd.Flags().BoolVar(&check, "check", false, "only check the file")
	fromEnvironment(cmd.Flags(), "data", "node")
	return cmd
}

func restore(ctx context.Context, path, data, node string) error {
	disk, err := osdisk.Open(data)
	if err != nil {
		return err
	}
	var seed [32]byte
	_, _ = crand.Read(seed[:]) // It never fails.
	target := backup.Target{Disk: disk, Node: node, Limits: machine.DefaultLimits(), Rand: rand.New(rand.NewChaCha8(seed))}
	err = readBackup(ctx, path, "restoring", func(file io.Reader, progress func(int64)) error {
		_, err := backup.Restore(file, target, progress)
		return err
	})
	return errors.Join(err, disk.Close())
}

func readBackup(ctx context.Context, path, doing string, read func(io.Reader, func(int64)) error) error {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return errors.New("there is no such file; give one that detq backup has written, and not a pipe, since it is read twice")
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // Nothing was written.
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	bar := newProgress(true, info.Size())
	defer bar.close()
	if err = read(bufio.NewReader(file), func(done int64) { bar.show(done, doing) }); err != nil && ctx.Err() != nil {
		return errors.New("interrupted; run it again")
	}
	return err
}
