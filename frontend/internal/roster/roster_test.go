package roster

import (
	"fmt"
	"testing"
	"time"

	"github.com/detq/detq/frontend/internal/admission"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/wire"
)

func TestAFloodOfNamesStaysWithinTheRostersMemory(t *testing.T) {
	const room, nameBytes = 150, 4
	env := &machine.Env{}
	ro := New(env, machine.Limits{PendingBytes: share * room * (entryBytes + nameBytes)})
	answered := 0
	fetch := func(name string) admission.Request {
		env.Now = env.Now.Add(time.Millisecond)
		return ro.Track(admission.Internal(0, func(api.Response) { answered++ }), 1, name)
	}
	slow := fetch("slow")
	for n := range 1000 {
		fetch(fmt.Sprintf("c%03d", n)).Finish(nil)
	}
	env.Now = env.Now.Add(time.Millisecond)
	slow.Finish(nil) // Its entry has long been dropped.

	list := ro.List(1)
	if len(list.Seen) != wire.MaxConsumersListed || list.More != room-wire.MaxConsumersListed || ro.Memory() != ro.capacity {
		t.Fatalf("%d are listed and %d more known, in %d of %d bytes", len(list.Seen), list.More, ro.Memory(), ro.capacity)
	}
	if list.Seen[0] != (wire.SeenConsumer{Name: "slow"}) || list.Seen[1].Name != "c999" || answered != 1001 {
		t.Errorf("the list begins with %+v, and %d fetches are answered", list.Seen[:2], answered)
	}

	env.Now = env.Now.Add(rememberFor)
	ro.Tick()
	if ro.Memory() != 0 || len(ro.groups) != 0 {
		t.Errorf("after %s, %d groups still take %d bytes", rememberFor, len(ro.groups), ro.Memory())
	}
}
