package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// This file has the loads that give a node a large file to start with.

func checkUsers(ctx context.Context, r *rig, count int) (string, error) {
	var config strings.Builder
	for i := range count {
		fmt.Fprintf(&config, "[[users]]\nname = \"u%d\"\nsecret = \"%032d\"\n", i, i)
	}
	path := filepath.Join(r.dir, "users.toml")
	if err := os.WriteFile(path, []byte(config.String()), 0o600); err != nil {
		return "", err
	}
	return r.checkSettings(ctx, "--config", path)
}

func checkCertificate(ctx context.Context, r *rig, mebibytes int) (string, error) {
	path := filepath.Join(r.dir, "large.pem")
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, int64(mebibytes)<<20)); err != nil {
		return "", err
	}
	return r.checkSettings(ctx, "--tlscert", path, "--tlskey", path)
}

// checkSettings has a process of its own read some settings as a node does at its start. It returns how that refuses them.
func (r *rig) checkSettings(ctx context.Context, flags ...string) (string, error) {
	if err := r.begin(ctx); err != nil {
		return "", err
	}
	check := exec.CommandContext(ctx, r.detq, append([]string{"serve", "--check"}, flags...)...)
	check.Dir = r.dir
	output, err := check.CombinedOutput()
	if check.ProcessState == nil || !check.ProcessState.Exited() {
		return "", fmt.Errorf("serve --check: %w", err)
	}
	took := time.Since(r.began).Round(time.Millisecond)
	if err == nil {
		return "", fmt.Errorf("serve --check accepts them: %s", output)
	}
	return fmt.Sprintf("After %s they are refused: %q", took, strings.TrimSpace(string(output))), nil
}
