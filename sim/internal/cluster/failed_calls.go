package cluster

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/detq/detq/internal/machine"
)

// A watchedDisk notes the first call of a job that fails, for the recording. The job may hide that, by a retry or by a bug.
type watchedDisk struct {
	machine.Disk
	failure string // What has failed, or "".
	source  string // The place in the product that has made the call.
}

func (d *watchedDisk) note(call, name string, err error) error {
	if err != nil && d.failure == "" && !errors.Is(err, fs.ErrNotExist) {
		d.failure = fmt.Sprintf("a %s %s fails", call, name)
		d.source = productCaller()
	}
	return err
}

func (d *watchedDisk) ReadAt(name string, at int64, size int) ([]byte, error) {
	data, err := d.Disk.ReadAt(name, at, size)
	return data, d.note("read of", name, err)
}

func (d *watchedDisk) WriteAt(name string, at int64, data []byte) error {
	return d.note("write to", name, d.Disk.WriteAt(name, at, data))
}

func (d *watchedDisk) Sync(name string) error { return d.note("sync of", name, d.Disk.Sync(name)) }

func (d *watchedDisk) SyncDir(name string) error {
	return d.note("sync of", name, d.Disk.SyncDir(name))
}
