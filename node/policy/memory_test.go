package policy

import "testing"

func TestTheDefaultBudgetFitsTheContainerAndTheMachine(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct {
		container, total uint64
		want             int64
	}{
		{0, 8192, 4096}, {1024, 8192, 768}, {16384, 8192, 4096}, {0, 0, 2048}, {1024, 0, 768}, {128, 8192, 256},
	} {
		if got := DefaultMemory(c.container*mib, c.total*mib); got != c.want*mib {
			t.Errorf("a container of %d MiB on a machine with %d gets %d, not %d", c.container, c.total, got/mib, c.want)
		}
	}
}

func TestTablesLeaveLittleRoomForGarbage(t *testing.T) {
	for _, c := range []struct {
		live, tables int64
		want         int
	}{{0, 0, 100}, {1000, 0, 100}, {1000, 500, 55}, {1000, 1000, 10}, {1000, 2000, 10}} {
		if got := GCPercent(c.live, c.tables); got != c.want {
			t.Errorf("with %d of %d bytes in tables, the heap may grow by %d%%, not %d%%", c.tables, c.live, got, c.want)
		}
	}
}
