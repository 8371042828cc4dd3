// Package testport gives tests addresses that they must know before they listen on them.
package testport

import (
	"testing"

	"github.com/detq/detq/internal/localcluster"
)

// Reserve returns a free address on loopback, which no other test gets until this one has ended.
// A port that the system has chosen would not do: once it is closed, any outgoing connection may take it.
func Reserve(t *testing.T) string {
	t.Helper()
	address, lock, err := localcluster.ReserveAddress()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = lock.Close() }) // Nothing was written through it.
	return address
}
