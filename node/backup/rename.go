package backup

import (
	"bytes"
	"slices"

	"github.com/detq/detq/internal/catalog"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/store"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/node/internal/bootstrap"
)

// Name renames the node of a restored data directory that has never served. No peer and no client can know the name
// that the restore chose, so the node's own settings may decide it. Any other data directory keeps its name.
func Name(disk machine.Disk, limits machine.Limits, name string) error {
	if current := store.NodeOf(disk); current == "" || current == name {
		return nil
	}
	s, err := store.Open(new(machine.Env), disk, limits, name)
	if err != nil {
		return nil //nolint:nilerr // The node meets the same error, and knows what to do about it.
	}
	cat := unusedCatalog(s)
	if cat == nil {
		return nil
	}
	dir, err := store.ReopenRestoreAs(s, disk, name)
	if err != nil {
		return err
	}
	cat.Members[0].Name = name
	putCatalog(dir, cat)
	return dir.Finish()
}

// unusedCatalog returns the catalog of a restored data directory whose node manager has never voted, and otherwise nil.
func unusedCatalog(s *store.Store) *catalog.Catalog {
	record := s.Peek(wire.BootstrapShard)
	manager := s.Peek(wire.ManagerShard)
	stored := s.Peek(wire.CatalogShard)
	if record == nil || manager == nil || stored == nil {
		return nil
	}
	if manager.Last() != 1 || manager.Hard.Vote != 0 {
		return nil
	}
	cat, err := catalog.Restore(stored.Base.Whole(), stored.Data())
	if err != nil || len(cat.Members) != 1 {
		return nil
	}
	restored := bytes.Equal(slices.Concat(record.Base.State...), bootstrap.RestoredBase(cat).State[0])
	if !restored {
		return nil
	}
	return cat
}
