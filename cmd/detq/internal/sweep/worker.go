package sweep

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/detq/detq/internal/workerproc"
	"github.com/detq/detq/sim"
)

// A workerReply is a report on its way from a worker, with the fields that the report's own JSON leaves out.
type workerReply struct {
	Report     Report
	Marks      map[string]int
	TraceError string
}

// greeting is a worker's first line. If a worker dies before it has sent that, no seed is to blame.
const greeting = "detq sim worker"

// Serve is the main loop of a worker process. It runs each job that comes in, until the input ends.
func Serve(in io.Reader, out io.Writer) error {
	TuneGC()
	jobs := json.NewDecoder(in)
	replies := json.NewEncoder(out)
	if err := replies.Encode(greeting); err != nil {
		return err
	}
	for {
		var job Job
		err := jobs.Decode(&job)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		cfg, err := job.config()
		if err != nil {
			return err
		}
		report := job.report(cfg, sim.Run(cfg))
		if err := replies.Encode(workerReply{report, report.Marks, report.TraceError}); err != nil {
			return err
		}
	}
}

// TuneGC makes garbage collections rare, unless GOGC is set. A simulation allocates much and keeps little, so that is cheap in memory.
func TuneGC() {
	runtime.MemProfileRate = 0 // Nobody reads the heap's profile, and sampling for it takes 1% of the time.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(1600)
		debug.SetMemoryLimit(1 << 30)
	}
}

var unsafeInName = regexp.MustCompile(`[^\w-]+`)

// report returns the report of a run, and saves the run's trace if it has failed.
func (j Job) report(cfg sim.Config, result sim.Result) Report {
	r := Report{Result: result}
	if r.OK {
		return r
	}
	name := fmt.Sprintf("seed-%d-%.6s.trace", j.Seed, cmp.Or(r.TraceHash, "broken"))
	if j.Scenario != "" {
		name = fmt.Sprintf("%.100s-%s", unsafeInName.ReplaceAllString(filepath.Base(j.Scenario), "-"), name)
	}
	r.Trace = filepath.Join(j.TraceDir, name)
	if err := sim.Record(cfg, result).Save(r.Trace); err != nil {
		r.Trace = ""
		r.TraceError = err.Error()
	}
	return r
}

// A worker is the parent's side of one worker. It starts a process when it has a job and none is running.
type worker struct {
	pool    Pool
	process *workerproc.Process // Nil while none is running.
}

func (w *worker) start(ctx context.Context) (err error) {
	cmd := exec.CommandContext(ctx, w.pool.Command[0], w.pool.Command[1:]...)
	// A simulation runs on one thread. A second helps only the garbage collector, and only if a core is to spare.
	threads := min(max(runtime.GOMAXPROCS(0)/w.pool.Size, 1), 2)
	cmd.Env = append(os.Environ(), fmt.Sprint("GOMAXPROCS=", threads))
	w.process, err = workerproc.Start(cmd)
	if err != nil {
		return fmt.Errorf("cannot start a worker: %w; try fewer --jobs", err)
	}
	var first string
	err = w.process.Receive(&first)
	if err != nil || first != greeting {
		exit := w.stop()
		return fmt.Errorf("a worker has ended at its start (%s): %s; try fewer --jobs", exit.State, exit.Stderr)
	}
	return nil
}

// finish lets the process end by itself, if one is running. It must have no job.
func (w *worker) finish() {
	if w.process != nil {
		w.process.Finish()
		w.process = nil
	}
}

// stop kills the process, if one is running, and returns how it has ended.
func (w *worker) stop() workerproc.Exit {
	if w.process == nil {
		return workerproc.Exit{}
	}
	exit := w.process.Stop()
	w.process = nil
	return exit
}

// do runs a job. An error says nothing about the job's seed: a crash that the seed causes is a failed report.
func (w *worker) do(ctx context.Context, job Job) (Report, error) {
	if w.process == nil {
		if err := w.start(ctx); err != nil {
			return Report{}, err
		}
	}
	var reply workerReply
	began := time.Now()
	if err := w.process.Call(job, &reply); err != nil {
		return w.reportCrash(ctx, job)
	}
	report := reply.Report
	report.Marks = reply.Marks
	report.TraceError = reply.TraceError
	report.Seconds = time.Since(began).Seconds()
	if !report.OK && report.Violation.Checker == "hang" {
		w.stop() // The goroutine that hung may still be spinning.
	}
	return report, nil
}

// reportCrash blames the death of the process on its job, unless an interrupt has killed it.
func (w *worker) reportCrash(ctx context.Context, job Job) (Report, error) {
	exit := w.stop()
	cfg, err := job.config()
	err = cmp.Or(ctx.Err(), err)
	if err != nil {
		return Report{}, err
	}
	crash := &sim.Violation{
		Checker:     "panic",
		Description: fmt.Sprintf("the run has ended its process (%s):\n%s", exit.State, exit.Stderr),
	}
	return job.report(cfg, sim.Result{Seed: job.Seed, Scenario: job.Scenario, Faults: map[sim.Fault]int{}, Violation: crash}), nil
}
