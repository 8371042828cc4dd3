package vault

import (
	"encoding/base64"
	"slices"
	"strconv"
	"strings"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/subjects"
	"github.com/detq/detq/internal/wire"
)

// hidden begins a tag or an encrypted text. No client's text does, since it is not UTF-8.
const hidden = "\xff"

// hiddenToken begins the tag of a subject's token. No client's token has a space. Unlike [hidden], it can stand in the catalog's JSON.
const hiddenToken = " "

const tagBytes = 15

// IsHidden reports whether a text is a tag or encrypted.
func IsHidden(text string) bool { return strings.HasPrefix(text, hidden) }

// KeyTag returns what brokers compare in place of a key. It outlasts rotations.
func (v *Vault) KeyTag(key string) string { return v.tag('k', key) }

// IDTag is [Vault.KeyTag] for a message's id.
func (v *Vault) IDTag(id string) string { return v.tag('i', id) }

func (v *Vault) tag(kind byte, text string) string {
	if v == nil || text == "" {
		return text
	}
	v.tagger.Reset()
	v.plain = append(append(v.plain[:0], kind), text...)
	v.tagger.Write(v.plain)
	v.plain = v.tagger.Sum(append(v.plain[:0], hidden...))
	return string(v.plain[:len(hidden)+tagBytes])
}

// SubjectTag returns what brokers compare in place of a subject, or of a pattern of subjects. Each token
// has a tag of its own, and wildcards stay, so the tag of a pattern matches the tags of the pattern's subjects.
func (v *Vault) SubjectTag(subject string) string {
	const tokenTagBytes = 9
	if v == nil || subject == "" {
		return subject
	}
	tokens := strings.Split(subject, ".")
	for i, token := range tokens {
		if !subjects.IsWildcard(token) {
			// With its place in the tag, a token cannot be recognized at another.
			tag := v.tag('s', strconv.Itoa(i)+"."+token)[len(hidden):]
			tokens[i] = hiddenToken + base64.RawURLEncoding.EncodeToString([]byte(tag[:tokenTagBytes]))
		}
	}
	return strings.Join(tokens, ".")
}

// EncryptText encrypts a text that a broker keeps and passes on, such as a nack's reason.
func (v *Vault) EncryptText(text string) string {
	if v == nil || text == "" {
		return text
	}
	return string(v.encrypt([]byte(hidden), []byte(text)))
}

// DecryptText undoes [Vault.EncryptText].
func (v *Vault) DecryptText(text string) (string, error) {
	if !IsHidden(text) {
		return text, nil
	}
	plain, err := v.decrypt([]byte(text[len(hidden):]))
	return string(plain), err
}

// Append encodes a record for brokers. Its id, key, subject, headers and body go into the body of
// another, which has only tags, times and the priority. A dead letter's headers stay outside, since brokers replace them.
func (v *Vault) Append(buf []byte, r *wire.Record) wire.RawRecord {
	if v == nil {
		return r.Append(buf)
	}
	inner := wire.Record{ID: r.ID, Key: r.Key, Headers: r.Headers, Body: r.Body}
	outer := wire.Record{ID: v.IDTag(r.ID), Key: v.KeyTag(r.Key), Delay: r.Delay, TTL: r.TTL, Only: r.Only, Encrypted: true}
	inner.Extension = wire.Extension{Subject: r.Subject, EmptyKey: r.EmptyKey, NullBody: r.NullBody}
	outer.Extension = wire.Extension{Subject: v.SubjectTag(r.Subject), At: r.At, Time: r.Time, Priority: r.Priority}
	for _, h := range r.Headers {
		if api.IsDeadLetterHeader(h.Name) {
			if h.Name != api.OriginHeader || !api.IsOrigin(h.Value) { // A redrive reads that, and it only names a place.
				h.Value = v.EncryptText(h.Value)
			}
			outer.Headers = append(outer.Headers, h)
		}
	}
	if outer.Headers != nil {
		inner.Headers = slices.DeleteFunc(slices.Clone(r.Headers), func(h wire.Header) bool { return api.IsDeadLetterHeader(h.Name) })
	}
	v.plain = inner.Append(v.plain[:0])
	v.outer = v.encrypt(v.outer[:0], v.plain)
	outer.Body = v.outer
	return outer.Append(buf)
}

// DecryptRecord undoes [Vault.Append], in a record that has been decoded. One that was stored before encryption began stays as it is.
func (v *Vault) DecryptRecord(c *wire.Codec, r *wire.Record) (err error) {
	outer := *r
	for i := 0; i < len(outer.Headers) && err == nil; i++ {
		outer.Headers[i].Value, err = v.DecryptText(outer.Headers[i].Value)
	}
	if err != nil || !outer.Encrypted {
		return err
	}
	plain, err := v.decrypt(outer.Body)
	if err != nil {
		return err
	}
	*r = wire.Record{}
	err = c.Decode(plain, r)
	r.Delay = outer.Delay
	r.TTL = outer.TTL
	r.Only = outer.Only
	r.At = outer.At
	r.Time = outer.Time
	r.Priority = outer.Priority
	r.Headers = append(r.Headers, outer.Headers...)
	return err
}
