package server_test

import (
	"os"
	"os/exec"
	"regexp"
	"testing"
)

func TestTheProductionGuidesCertificatesPassStrictChecks(t *testing.T) {
	if _, err := exec.LookPath("openssl"); err != nil {
		t.Skip("the guide needs openssl")
	}
	page, err := os.ReadFile("../docs/production.md")
	check(t, err)
	script := regexp.MustCompile(`(?s)for name in .*?clientAuth\n`).FindString(string(page)) + `done
		for purpose in sslserver sslclient; do
			openssl verify -x509_strict -purpose $purpose -verify_ip 10.0.0.1 -CAfile ca.pem n1/node.pem
		done
		openssl x509 -in n1/node.pem -noout -ext subjectAltName`
	shell := exec.CommandContext(t.Context(), "sh", "-ec", script)
	shell.Dir = t.TempDir()
	out, err := shell.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	contains(t, string(out), "DNS:n1.example.com")
}
