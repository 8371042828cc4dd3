package nats

import (
	"github.com/nats-io/nats.go"

	"github.com/detq/detq/internal/textfile"
)

// credentialsFrom is [nats.UserCredentials] for a file in any encoding that [textfile] reads.
// Like that, it reads the file at each connect, so that renewed credentials need no restart.
func credentialsFrom(path string) nats.Option {
	read := func() (nats.Options, error) {
		var parsed nats.Options
		text, err := textfile.ReadFile(path)
		if err == nil {
			err = nats.UserCredentialBytes(text)(&parsed)
		}
		return parsed, err
	}
	jwt := func() (string, error) {
		parsed, err := read()
		if err != nil {
			return "", err
		}
		return parsed.UserJWT()
	}
	sign := func(nonce []byte) ([]byte, error) {
		parsed, err := read()
		if err != nil {
			return nil, err
		}
		return parsed.SignatureCB(nonce)
	}
	return nats.UserJWT(jwt, sign)
}
