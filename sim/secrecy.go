package sim

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/vault"
)

const (
	maxRotations = 15 // A key file has room for no more. Further ones do nothing.
	maxSecrets   = 48
)

// secrecy is the "sealed" checker: with encryption, nothing that clients have sent is on a disk or in a backup as they sent it.
type secrecy struct {
	rotations int
	secrets   []string // A sample.
}

// masters returns every key so far, the newest first.
func (w *world) masters() vault.Masters {
	if !w.plan.encrypted {
		return nil
	}
	var file []byte
	for n := w.rotations; n >= 0; n-- {
		file = fmt.Appendf(file, "%032d\n", n)
	}
	keys, _ := vault.ParseMasters(file) // They are sound.
	return keys
}

// rotateKey puts a new key first in every node's file, and has those that run reload it.
func (w *world) rotateKey() {
	w.rotations = min(w.rotations+1, maxRotations)
	for _, h := range w.hosts {
		if h.process != nil {
			h.process.give(machine.Reload{Keys: w.masters()})
		}
	}
}

func (w *world) noteSecrets(request api.Request) {
	var texts []string
	switch r := request.(type) {
	case *api.Publish:
		texts = []string{nameOf(r.Body), r.Key, r.ID}
		for _, h := range r.Headers {
			texts = append(texts, h.Value)
		}
	case *api.Bundle:
		texts = []string{nameOf(r.Records[0].Body)}
	case *api.Settle:
		texts = []string{r.Reason}
	}
	for _, text := range texts {
		const distinctive = 6 // A shorter run of bytes would turn up by chance.
		if len(text) < distinctive {
			text = string(rune(len(text))) + text // As it would be encoded.
		}
		alike := func(known string) bool { return known[:distinctive] == text[:distinctive] }
		if len(text) >= distinctive && len(w.secrets) < maxSecrets && !slices.ContainsFunc(w.secrets, alike) {
			w.secrets = append(w.secrets, text)
		}
	}
}

func (w *world) checkSecrecy() {
	names := string(w.newest.Encode())
	search := func(data []byte, where string) {
		for _, secret := range w.secrets {
			if bytes.Contains(data, []byte(secret)) && !strings.Contains(names, secret) {
				w.fail("sealed", "%q is in the clear in %s", secret, where)
			}
		}
	}
	for _, h := range w.hosts {
		for _, name := range h.disk.Files() {
			size, _ := h.disk.Size(name) // It has just been listed.
			data, _ := h.disk.ReadAt(name, 0, int(size))
			search(data, h.name+"'s "+name)
		}
	}
	for _, b := range w.backups {
		search(b.file, "a backup")
	}
}
