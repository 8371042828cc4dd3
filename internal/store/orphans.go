package store

import (
	"errors"
	"io/fs"
	"strings"

	"github.com/detq/detq/internal/machine"
)

// removeOrphans removes the files that a manifest and its states do not name. An interrupted checkpoint
// leaves them: files that it had begun, whose content the WAL still has, and files that it had already replaced.
func removeOrphans(disk machine.Disk, m manifest, states []shardState) (removed int, err error) {
	wanted, dirs := namedFiles(m, states)
	for _, dir := range dirs {
		names, err := disk.List(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return removed, err
		}
		for _, name := range names {
			path := dir + "/" + name
			isForeign := dir == walDir && !isWALFile(strings.TrimSuffix(name, ".new"))
			if wanted[path] || isForeign {
				continue
			}
			if err := disk.Remove(path); err != nil {
				return removed, err
			}
			removed++
		}
	}
	return removed, nil
}

// namedFiles returns the files and directories that count, and the directories in which to look for others.
func namedFiles(m manifest, states []shardState) (wanted map[string]bool, dirs []string) {
	wanted = map[string]bool{}
	dirs = []string{walDir, stateDir, partDir}
	for _, name := range m.WALs.files() {
		wanted[name] = true
		wanted[name+".new"] = true // A repair may be writing it.
	}
	for _, f := range m.Files {
		wanted[f.name()] = true
	}
	for _, f := range m.Parts {
		wanted[partFileName(f.Serial)] = true
	}
	for _, st := range states {
		for _, seg := range st.segments {
			dir := shardDir(st.shard)
			if seg.isShared() {
				dir = sharedDir
				wanted[seg.Shared.WAL.file()] = true
			}
			wanted[seg.file(st.shard)] = true
			if !wanted[dir] {
				wanted[dir] = true
				dirs = append(dirs, dir)
			}
		}
	}
	return wanted, dirs
}
