package workload

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	detq "github.com/detq/detq/client"
	"github.com/detq/detq/internal/api"
	"github.com/detq/detq/internal/sdk/natsconn"
	"github.com/detq/detq/internal/sdk/session"
	"github.com/detq/detq/internal/wire"
	"github.com/detq/detq/sim/internal/cluster"
)

// A program is code that is written against package client: a service's publisher or consumer, or a scenario's worker.
type program struct {
	name string
	main func(context.Context, *detq.Client) error      // Set for a consumer.
	call func(context.Context, *detq.Client, int) error // Set for a publisher.
	once bool                                           // The program is not started again when it has ended.

	fetched  bool // Some instance has begun to consume.
	client   *Client
	instance *instance // The latest.
}

// An instance is one process of a program. It is a [natsconn.Driver] whose waiting is done by procs.
type instance struct {
	*SDK
	workloads *Workloads
	program   *program
	timeout   time.Duration
	ctx       context.Context
	cancel    context.CancelFunc
	api       *detq.Client
	waiters   []waiter
	tasks     int   // Those that [Service.Go] has started, and that have not returned.
	open      int   // Publishes without an outcome.
	failure   error // The first error of a publish that no flush has returned.
}

// A waiter is a proc that is suspended until a condition holds.
type waiter struct {
	proc  *cluster.Proc
	ready func() bool
}

// launch starts a program's process. If it has a main function, a supervisor starts another when that has ended.
func (w *Workloads) launch(prog *program) {
	if prog.client == nil {
		prog.client = w.Clients.New(prog.name)
	}
	inst := &instance{workloads: w, program: prog}
	inst.ctx, inst.cancel = context.WithCancel(context.Background())
	var options []detq.Option
	if w.Service != nil {
		options = w.Service.ClientOptions
	}
	inst.api, _ = detq.New(natsconn.SimulatedConn(func(cfg natsconn.Config) natsconn.Driver { // New fails only on a real connection.
		inst.SDK = NewSDK(prog.client, cfg.Timeout)
		inst.timeout = cfg.Timeout
		if w.Service != nil {
			return guardedDriver{inst, w.Service}
		}
		return inst
	}), options...)
	prog.instance = inst
	inst.flushed = inst.poll
	if prog.main == nil {
		return
	}
	end := func() {
		if !inst.dead && !prog.once {
			inst.cluster.Clock.After(inst.Between(0, time.Second), func() { w.launch(prog) })
		}
		inst.kill()
		w.Service.wake()
	}
	stop := func() { inst.With(func(*session.Session) { inst.cancel() }) }
	w.Clients.faults.SetWorker(prog.name, end, stop)
	inst.spawn(func() {
		err := prog.main(inst.ctx, inst.api)
		if err != nil && inst.ctx.Err() == nil && !detq.Retryable(err) {
			inst.cluster.Fail(cluster.Service, "%s has ended with an error that will not pass: %v", prog.name, err)
		}
		end()
	})
}

// spawn runs some of the program's code in a new proc.
func (inst *instance) spawn(body func()) {
	inst.cluster.Spawn(func(p *cluster.Proc) {
		if !inst.dead {
			inst.runIn(p, body)
		}
	})
}

// runIn runs some of the program's code in a proc, which counts as the instance's meanwhile.
func (inst *instance) runIn(p *cluster.Proc, body func()) {
	inst.workloads.Service.adopt()
	inst.workloads.instances[p] = inst
	body()
	delete(inst.workloads.instances, p)
	inst.workloads.Service.wake()
}

// running returns the instance whose code is running, or nil.
func (w *Workloads) running() *instance { return w.instances[w.Clients.cluster.CurrentProc()] }

// await suspends the running proc until a condition holds. If the process is killed meanwhile, it never returns.
func (inst *instance) await(ready func() bool) {
	if !ready() {
		p := inst.cluster.CurrentProc()
		inst.waiters = append(inst.waiters, waiter{p, ready})
		inst.workloads.Service.wake()
		p.Suspend()
	}
}

// poll resumes the waiters whose conditions hold.
func (inst *instance) poll() {
	for !inst.dead {
		if s := inst.workloads.Service; s != nil {
			s.timeouts.followParents()
		}
		i := slices.IndexFunc(inst.waiters, func(w waiter) bool { return w.ready() })
		if i < 0 {
			return
		}
		p := inst.waiters[i].proc
		inst.waiters = slices.Delete(inst.waiters, i, i+1)
		p.Resume()
	}
}

func (inst *instance) consumes(topic, group string) {
	inst.program.fetched = true
	inst.workloads.Service.consumes(topic, group)
}

func (*instance) MayBegin(ctx context.Context) error { return ctx.Err() }

func (inst *instance) Call(ctx context.Context, request api.Request, timeout time.Duration) (response api.Response, interrupted bool) {
	var call *session.Call
	if fetch, ok := request.(*api.Fetch); ok {
		inst.consumes(fetch.Topic, fetch.Group)
	}
	inst.With(func(s *session.Session) { call = s.Do(request, timeout, func(r api.Response) { response = r }) })
	inst.await(func() bool { return response != nil || ctx.Err() != nil })
	interrupted = response == nil
	if interrupted {
		inst.With(func(*session.Session) { natsconn.Interrupt(call, request) })
		inst.await(func() bool { return response != nil })
	}
	if got, ok := response.(*api.Messages); ok && len(got.Messages) > 0 {
		inst.clients.faults.WorkerBusy(inst.Name, 0, inst.RNG)
	}
	return response, interrupted
}

func (inst *instance) Publish(ctx context.Context, m *session.Outgoing, heeded bool, done func(api.Published, *api.Error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	inst.open++
	call := inst.cluster.Journal.EmitCall(inst.Name, "", m.Request())
	inst.With(func(s *session.Session) {
		s.Publish(m, func(stored api.Published, err *api.Error) {
			inst.open--
			if err == nil {
				inst.cluster.Journal.EmitReturn(call, &stored)
			} else {
				inst.cluster.Journal.EmitReturn(call, err)
				if !heeded && inst.failure == nil {
					inst.failure = err
				}
			}
			done(stored, err)
		})
	})
	return nil
}

// PublishUnlocked is Publish, since an instance has no lock.
func (inst *instance) PublishUnlocked(ctx context.Context, m *session.Outgoing, heeded bool, done func(api.Published, *api.Error)) error {
	return inst.Publish(ctx, m, heeded, done)
}

func (inst *instance) Await(ctx context.Context, done <-chan struct{}) {
	inst.await(func() bool {
		select {
		case <-done:
			return true
		default:
			return ctx.Err() != nil
		}
	})
}

func (inst *instance) Flush(ctx context.Context) (err error) {
	inst.await(func() bool { return inst.open == 0 || ctx.Err() != nil })
	if inst.open > 0 {
		return ctx.Err()
	}
	err = inst.failure
	inst.failure = nil
	return err
}

func (inst *instance) Consume(ctx context.Context, cfg session.ConsumerConfig, handle natsconn.Handler, _ func(error)) error {
	if err := natsconn.CheckConsumer(cfg); err != nil {
		return err
	}
	inst.consumes(cfg.Topic, cfg.Group)
	var consumer *session.Consumer
	var failure *api.Error
	done := false
	cfg.Name = inst.Name
	cfg.OnError = func(*api.Error) {} // The journal has every error.
	cfg.Done = func(err *api.Error) {
		done = true
		failure = err
	}
	cfg.Start = func(job *session.Job) {
		jobCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		job.Lost = cancel
		inst.spawn(func() {
			outcome := inst.handle(jobCtx, cfg.Topic, job, handle)
			cancel()
			inst.With(func(*session.Session) {
				if ctx.Err() != nil {
					consumer.Stop() // This must come before Finish, which frees a worker for the next job.
				}
				job.Finish(outcome)
			})
		})
	}
	inst.With(func(s *session.Session) { consumer = s.Consume(cfg) })
	inst.await(func() bool { return done || ctx.Err() != nil })
	inst.With(func(*session.Session) { consumer.Stop() })
	inst.await(func() bool { return done })
	if failure != nil {
		return failure
	}
	return nil
}

// handle runs a handler, with some time after it: a real one is not done at the moment of its last effect.
func (inst *instance) handle(ctx context.Context, topic string, job *session.Job, handle natsconn.Handler) session.Outcome {
	takes := inst.Between(0, 20*time.Millisecond)
	inst.clients.faults.WorkerBusy(inst.Name, takes, inst.RNG)
	for _, member := range job.Members() {
		inst.cluster.Journal.Notef(inst.Name, "handles %q, at %s/%d offset %d, attempt %d",
			cluster.MessageName(member.Body), topic, member.Partition, member.Offset, member.Attempt)
	}
	outcome := handle(ctx, job)
	for _, member := range job.Members() {
		own := cmp.Or(member.Outcome, &outcome)
		if own.Verb != 0 && own.Verb != wire.Ack {
			inst.cluster.Journal.Notef(inst.Name, "will %s offset %d: %s", own.Verb, member.Offset, own.Reason)
		}
	}
	inst.workloads.Service.checkAlways()
	inst.Sleep(context.WithoutCancel(ctx), takes)
	return outcome
}

func (inst *instance) Sleep(ctx context.Context, d time.Duration) {
	d = min(d, longestWait)
	due := inst.cluster.Now() + d
	inst.cluster.Clock.After(d, inst.poll)
	inst.await(func() bool { return inst.cluster.Now() >= due || ctx.Err() != nil })
}

// Logger is silent: the journal has what it would say, and shrinking would say it a thousand times.
func (*instance) Logger() *slog.Logger { return slog.New(slog.DiscardHandler) }

func (inst *instance) Timeout() time.Duration { return inst.timeout }

func (inst *instance) Close() {
	inst.With(func(s *session.Session) {
		s.Close()
		for _, send := range s.CloseProducers() {
			inst.Connect().Post(send.Request, func(api.Response) {})
		}
	})
}
