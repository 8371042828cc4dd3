//go:build linux || darwin || freebsd

package osdisk

import "golang.org/x/sys/unix"

func free(path string) (int64, error) {
	var fs unix.Statfs_t
	err := unix.Statfs(path, &fs)
	return int64(fs.Bavail) * int64(fs.Bsize), err //nolint:unconvert // The types differ between systems.
}
