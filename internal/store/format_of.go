package store

import (
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

// FormatOf returns the format of a data directory, without opening it.
func FormatOf(disk machine.Disk) (wire.ClusterVersion, error) {
	id, _, err := findIdentity(disk)
	return wire.ClusterVersion(id.Format), err
}
