// Package slow keeps the tests that take seconds out of a plain "go test ./...", which is to stay quick.
//
// They run with the build tag slow, as .ci/run and .ci/full give it. A file whose imports take long to compile has that tag itself.
package slow

import "testing"

// Test skips the calling test unless the build tag slow is given.
func Test(t *testing.T) {
	t.Helper()
	if !enabled {
		t.Skip("this test takes seconds; run it with -tags slow")
	}
}
