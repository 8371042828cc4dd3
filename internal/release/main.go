// Release builds the archives of a release, and their SHA256SUMS, into dist/:
//
//	go run ./internal/release v1.2.3
//
// The same sources and the same version of Go give the same bytes, on any machine.
package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
)

type platform struct{ os, arch string }

var platforms = []platform{{"darwin", "amd64"}, {"darwin", "arm64"}, {"linux", "amd64"}, {"linux", "arm64"}}

var versionPattern = regexp.MustCompile(`^v\d+\.\d+\.\d+(-[0-9A-Za-z.-]{1,32})?$`)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "release: name one version, as in: go run ./internal/release v1.2.3")
		os.Exit(2)
	}
	if err := release(".", "dist", os.Args[1], platforms, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

// release packs the repository at root, and names each file that it has written.
func release(root, dist, version string, platforms []platform, written io.Writer) error {
	if !versionPattern.MatchString(version) {
		return fmt.Errorf("%q is not a version; write one such as v1.2.3 or v1.2.3-rc.1", version)
	}
	files, err := gather(os.DirFS(root), "LICENSE", "README.md", "deploy", "docs")
	if err != nil {
		return fmt.Errorf("%w; run this at the top of the repository", err)
	}
	// The sums go first and come last, so that a run which breaks off leaves none that are wrong.
	const sumsFile = "SHA256SUMS"
	if err := errors.Join(os.MkdirAll(dist, 0o755), os.RemoveAll(filepath.Join(dist, sumsFile))); err != nil {
		return err
	}
	write := func(name string, data []byte) error {
		path := filepath.Join(dist, name)
		err := os.WriteFile(path, data, 0o644)
		if err == nil {
			_, err = fmt.Fprintln(written, path)
		}
		return err
	}
	var sums []byte
	for _, p := range platforms {
		program, err := build(root, version, p)
		if err != nil {
			return err
		}
		folder := fmt.Sprintf("detq-%s-%s-%s", version, p.os, p.arch)
		archive, err := pack(folder, append([]file{{"detq", 0o755, program}}, files...))
		if err == nil {
			err = write(folder+".tar.gz", archive)
		}
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s.tar.gz\n", sha256.Sum256(archive), folder)
	}
	return write(sumsFile, sums)
}

// build returns the program. Neither paths, nor git's state, nor the builder's flags for Go have a part in it.
func build(root, version string, p platform) ([]byte, error) {
	dir, err := os.MkdirTemp("", "detq-release-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }() // At worst a temporary file stays.
	program := filepath.Join(dir, "detq")
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", program,
		"-ldflags=-s -w -X github.com/detq/detq/internal/version.stamp="+version, "./cmd/detq")
	cmd.Dir = root
	cmd.Env = append(cmd.Environ(), "GOOS="+p.os, "GOARCH="+p.arch, "CGO_ENABLED=0", "GOFLAGS=-mod=readonly", "GOWORK=off", "GOAMD64=v1", "GOARM64=v8.0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build for %s/%s: %w\n%s", p.os, p.arch, err, output)
	}
	return os.ReadFile(program)
}
