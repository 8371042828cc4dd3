// Package testcert makes certificates for tests and benchmarks on loopback.
package testcert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Files are the paths of an authority's certificate, and of a certificate and key that it has signed.
type Files struct{ CA, Cert, Key string }

// Write makes a new authority in a folder. Its certificate is good for 127.0.0.1, as a server and as a client.
func Write(dir string) (Files, error) {
	f := Files{filepath.Join(dir, "ca.pem"), filepath.Join(dir, "node.pem"), filepath.Join(dir, "node.key")}
	caKey, errCA := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(errCA, err); err != nil {
		return f, err
	}
	from, until := time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	node := &x509.Certificate{
		Subject: pkix.Name{CommonName: "node"}, NotBefore: from, NotAfter: until, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	save := func(path, kind string) func([]byte, error) error {
		return func(der []byte, err error) error {
			return errors.Join(err, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		}
	}
	return f, errors.Join(
		save(f.CA, "CERTIFICATE")(x509.CreateCertificate(rand.Reader, ca, ca, caKey.Public(), caKey)),
		save(f.Cert, "CERTIFICATE")(x509.CreateCertificate(rand.Reader, node, ca, key.Public(), caKey)),
		save(f.Key, "PRIVATE KEY")(x509.MarshalPKCS8PrivateKey(key)))
}
