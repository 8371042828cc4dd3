package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"strings"
	"time"
)

// A file is all that an archive says of one: owners, times and the checkout's modes would differ between builders.
type file struct {
	name    string
	mode    int64
	content []byte
}

// modified is the time of every file. Some tars warn of the time zero.
var modified = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)

// gather reads the files at and below some paths, in order of their names. It leaves out hidden ones, such as an editor's.
func gather(root fs.FS, paths ...string) (files []file, err error) {
	visit := func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.Contains(name, "/.") {
			return err
		}
		content, err := fs.ReadFile(root, name)
		files = append(files, file{name, 0o644, content})
		return err
	}
	for _, path := range paths {
		if err := fs.WalkDir(root, path, visit); err != nil {
			return nil, err
		}
	}
	return files, nil
}

// pack returns a .tar.gz that holds the files in a folder.
func pack(folder string, files []file) ([]byte, error) {
	var archive bytes.Buffer
	zipper := gzip.NewWriter(&archive)
	w := tar.NewWriter(zipper)
	for _, f := range files {
		err := w.WriteHeader(&tar.Header{Name: folder + "/" + f.name, Mode: f.mode, Size: int64(len(f.content)), ModTime: modified})
		if err == nil {
			_, err = w.Write(f.content)
		}
		if err != nil {
			return nil, err
		}
	}
	err := errors.Join(w.Close(), zipper.Close())
	return archive.Bytes(), err
}
