package workload

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/monotonic"
	"github.com/detq/detq/internal/sdk/natsconn"
	"github.com/detq/detq/internal/sdk/session"
	"github.com/detq/detq/sim/internal/cluster"
)

// This file stands between a service's code and the simulator. It keeps out
// what the simulator cannot control: the service's own goroutines, and deadlines on the real clock.

// maxStrayCalls is how many calls of stray goroutines are refused before each further call ends its goroutine.
// A refusal lets a goroutine finish, which its starter may wait for. But one that tries again for ever would never rest.
const maxStrayCalls = 1000

// Strays hears of goroutines that use a service or its clients although the simulator does not run them.
// Such a goroutine may outlive its run, so the runs of one test share a Strays. It is safe for concurrent use.
type Strays struct {
	found chan struct{}

	mu    sync.Mutex
	calls int
	first error
}

// NewStrays returns a Strays that has heard of none.
func NewStrays() *Strays { return &Strays{found: make(chan struct{})} }

// Found returns a channel that is closed at the first call of a stray goroutine.
func (s *Strays) Found() <-chan struct{} { return s.found }

// Err describes the first call of a stray goroutine, or is nil if there has been none.
func (s *Strays) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.first
}

// note counts a call of the calling goroutine, which is a stray. It may end that goroutine.
func (s *Strays) note() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls++
	if s.calls == 1 {
		s.first = fmt.Errorf("a goroutine of the service's own has %s. The simulator does not schedule such a goroutine, "+
			"so no run could be repeated; start it with Service.Go in place of the go statement, and wait for it with Task.Wait",
			describeCall())
		close(s.found)
	}
	if s.calls > maxStrayCalls {
		runtime.Goexit()
	}
}

// goroutineID returns the number of the calling goroutine. Go tells it only in the first line of a stack trace.
func goroutineID() string {
	var buf [64]byte
	rest := bytes.TrimPrefix(buf[:runtime.Stack(buf[:], false)], []byte("goroutine "))
	id, _, _ := bytes.Cut(rest, []byte(" "))
	return string(id)
}

// describeCall says which method of the client or the Service the service's code is calling, and where.
func describeCall() string {
	const module = "github.com/detq/detq/"
	ours := []string{module + "client.", module + "internal/", module + "sim/internal/", module + "sim.(*Service)", module + "sim.(*Task)"}
	var counters [32]uintptr
	frames := runtime.CallersFrames(counters[:runtime.Callers(1, counters[:])])
	method := ""
	for {
		frame, more := frames.Next()
		switch {
		case !more || strings.HasPrefix(frame.Function, "runtime."): // The method itself was started as a goroutine.
			return "called " + method
		case !slices.ContainsFunc(ours, func(prefix string) bool { return strings.HasPrefix(frame.Function, prefix) }):
			return fmt.Sprintf("called %s at %s:%d", method, filepath.Base(frame.File), frame.Line)
		}
		_, name, _ := strings.Cut(filepath.Base(frame.Function), ".")
		method = strings.NewReplacer("(*", "", ")", "").Replace(name)
	}
}

// adopt notes that the simulator schedules the calling goroutine. The service may be nil.
func (s *Service) adopt() {
	if s != nil {
		s.scheduled.Store(goroutineID(), true)
	}
}

// admits reports whether the calling goroutine may touch the run. One that may not fails the test.
func (s *Service) admits() bool {
	if _, scheduled := s.scheduled.Load(goroutineID()); !scheduled {
		s.Strays.note()
		return false
	}
	if err := s.Strays.Err(); err != nil && s.workloads != nil {
		s.workloads.Clients.cluster.Fail(cluster.Service, "%v", err)
	}
	return true
}

// enter returns the process whose code makes a call that takes simulated time, or nil if the call must be refused.
// It does not return if the call fails the run, or the run is over.
func (s *Service) enter(ctx context.Context) *instance {
	const outside = "the service has %s while none of its processes was running; call that only from a publisher, a consumer or a handler"
	if !s.admits() {
		return nil
	}
	if s.workloads == nil {
		s.errs = append(s.errs, fmt.Errorf(outside, describeCall()))
		return nil
	}
	c := s.workloads.Clients.cluster
	if c.Over() {
		runtime.Goexit() // This is a deferred call of a proc that is being unwound.
	}
	inst := s.workloads.running()
	if inst == nil {
		c.CurrentProc().Abort(cluster.Service, outside, describeCall())
	}
	if s.timeouts.hasRealDeadline(ctx) {
		c.CurrentProc().Abort(cluster.Service, "%s has %s with a context that has a real deadline, which simulated time never reaches; "+
			"make the context with Service.WithTimeout in place of context.WithTimeout or context.WithDeadline", inst.Name, describeCall())
	}
	s.timeouts.followParents()
	return inst
}

func refusedCall() *api.Error {
	return api.Closed.Errorf("the simulator does not run this goroutine; start it with Service.Go")
}

// A guardedDriver is the driver of a service's client. It passes on only the calls that [Service.enter] lets in.
type guardedDriver struct {
	*instance
	service *Service
}

func (d guardedDriver) MayBegin(ctx context.Context) error {
	if d.service.enter(ctx) == nil {
		return refusedCall()
	}
	return d.instance.MayBegin(ctx)
}

func (d guardedDriver) Call(ctx context.Context, request api.Request, timeout time.Duration) (response api.Response, interrupted bool) {
	if d.service.enter(ctx) == nil {
		return refusedCall(), false
	}
	return d.instance.Call(ctx, request, timeout)
}

func (d guardedDriver) Publish(ctx context.Context, m *session.Outgoing, heeded bool, done func(api.Published, *api.Error)) error {
	if d.service.enter(ctx) == nil {
		return refusedCall()
	}
	return d.instance.Publish(ctx, m, heeded, done)
}

func (d guardedDriver) PublishUnlocked(ctx context.Context, m *session.Outgoing, heeded bool, done func(api.Published, *api.Error)) error {
	return d.Publish(ctx, m, heeded, done)
}

func (d guardedDriver) Await(ctx context.Context, done <-chan struct{}) {
	if d.service.enter(ctx) != nil {
		d.instance.Await(ctx, done)
	}
}

func (d guardedDriver) Flush(ctx context.Context) error {
	if d.service.enter(ctx) == nil {
		return refusedCall()
	}
	return d.instance.Flush(ctx)
}

func (d guardedDriver) Consume(ctx context.Context, cfg session.ConsumerConfig, handle natsconn.Handler, onError func(error)) error {
	if d.service.enter(ctx) == nil {
		return refusedCall()
	}
	return d.instance.Consume(ctx, cfg, handle, onError)
}

func (d guardedDriver) Now() monotonic.Instant {
	if !d.service.admits() {
		return 0
	}
	return d.instance.Now()
}

func (d guardedDriver) Sleep(ctx context.Context, duration time.Duration) {
	if d.service.enter(ctx) != nil {
		d.instance.Sleep(ctx, duration)
	}
}

func (d guardedDriver) Close() {
	if d.service.admits() {
		d.instance.Close()
	}
}
