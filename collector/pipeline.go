package collector

import (
	"fmt"
	"path/filepath"
	"time"

	"oprof/collector/internal/process"
	"oprof/collector/perf"
	"oprof/internal/sample"
)

const (
	// recheckEvery is how long a conclusion about a file, a cgroup or a
	// stack is used before it is checked again.
	recheckEvery = uint64(2 * time.Second)
	// youngFor is how long after a mapping its first samples are expected.
	youngFor   = 500 * time.Millisecond
	sweepEvery = uint64(30 * time.Second)
)

// pipeline turns records into counts. It has no descriptors of its own, so it
// can be driven by replay.
type pipeline struct {
	depth    int
	only     map[string]bool // --image; nil for all
	cache    ImageCache
	warnings *warnings
	workers  workers

	// now is the time up to which records have been, or are being, read.
	now                  uint64
	refreshed, nextSweep uint64
	doubted              uint64 // the end of the last loss of side-band records
	// mapping holds the programs that have lately mapped a file, and when.
	mapping                     map[*process.Program]uint64
	flushing, newCode, watchful bool

	processes *process.Table
	// nobody runs the samples that come without a PID.
	idle, nobody, exiting *process.Thread
	namespaced            bool

	tally     *tally
	tasks     map[taskKey]task
	stacks    stackCache
	files     files
	tables    tables
	kernel    kernelCode
	jits      jits
	cgroups   cgroups
	held      []*observation
	heldBytes int

	// Space that is used anew for each record.
	sideband, samples              perf.Merge
	scratch                        perf.Scratch
	current                        observation
	decoded                        perf.Sample
	chain, kernelChain, frameChain []uint64
	frames                         []sample.Frame
}

// notes is what the pipeline keeps about one program.
type notes struct {
	snapshot  inquiry
	placement placement
	jit       *jitSource
}

func notesOf(p *process.Program) *notes {
	n, ok := p.Notes.(*notes)
	if !ok {
		n = &notes{}
		p.Notes = n
	}
	return n
}

func newPipeline(cfg Config, events []sample.Event, w *warnings, wake func()) (*pipeline, error) {
	special := func(pid int32, comm string) *process.Thread {
		return &process.Thread{Program: &process.Program{PID: pid, Space: &process.Space{}}, TID: pid, Comm: comm}
	}
	p := &pipeline{
		depth: cfg.Depth, cache: cfg.Cache, warnings: w, workers: workers{wake: wake},
		processes: process.NewTable(), namespaced: inPIDNamespace(),
		idle: special(0, "swapper"), nobody: special(0, sample.OutsiderComm), exiting: special(sample.Dropped, "[exiting]"),
		tally: newTally(describeHost(), events), tasks: map[taskKey]task{}, mapping: map[*process.Program]uint64{},
		files: newFiles(), tables: newTables(cfg.TableBudget), jits: jits{following: map[*jitSource]bool{}},
	}
	p.kernel = newKernelCode(p.tally.host.BootID)
	p.stacks.forget()
	p.processes.OnGone = func(program *process.Program) {
		if n, ok := program.Notes.(*notes); ok {
			p.withdraw(program)
			p.jits.finish(p, n.jit)
		}
	}
	for _, image := range cfg.Images {
		path, err := filepath.Abs(image)
		if err != nil {
			return nil, fmt.Errorf("image %s: %w", image, err)
		}
		if p.only == nil {
			p.only = map[string]bool{}
		}
		p.only[path], p.only[image] = true, true
		if real, err := filepath.EvalSymlinks(path); err == nil {
			p.only[real] = true
		} else if image != sample.KernelPath {
			w.add("image %s does not exist here; only samples from that very path will be kept", path)
		}
	}
	return p, p.cgroups.init(cfg.Cgroup)
}

// readRunning learns of the processes that exist already: all, or only pid.
func (p *pipeline) readRunning(pid int) (err error) {
	pids := []int32{int32(pid)}
	if pid == 0 {
		if pids, err = process.List(); err != nil {
			return fmt.Errorf("listing processes: %w", err)
		}
	}
	for _, pid := range pids {
		if s, err := process.Read(pid); err == nil { // else it has just ended
			p.processes.Restore(s)
		}
	}
	return nil
}

// takeActivity reports whether there has just been new code, and whether some
// may be sampled with no further mapping: a JIT's, or a young process's.
func (p *pipeline) takeActivity() (newCode, watchful bool) {
	newCode, watchful = p.newCode, p.watchful
	p.newCode, p.watchful = false, false
	for program, at := range p.mapping {
		switch age := time.Duration(p.now - at); {
		case program.Exited() || age > youngFor:
			delete(p.mapping, program)
		case age < pauseBusy:
			newCode = true
		default:
			watchful = true
		}
	}
	return newCode, watchful
}

// forgetConclusions makes the next samples take the slow path, on which files
// and cgroups are looked at again.
func (p *pipeline) forgetConclusions() {
	p.stacks.forget()
	clear(p.tasks)
	p.refreshed = p.now
}

// tidy does the work that is due by time alone.
func (p *pipeline) tidy() {
	p.processes.Retire(p.now)
	// On arm64 signal handlers return through the vDSO, and a copy taken for
	// want of its table could not follow them off their own stacks.
	if vdso := p.files.vdso; p.tables.kernel != nil && vdso.check.answered == 0 {
		p.readVDSO(vdso)
	}
	if p.now-p.refreshed >= recheckEvery {
		p.forgetConclusions()
	}
	if p.now >= p.nextSweep {
		if p.nextSweep != 0 {
			p.processes.Sweep(p.now, process.Exists)
			p.forgetUnusedFiles(p.now - min(p.now, unusedFileLife))
		}
		p.nextSweep = p.now + sweepEvery
	}
}

// doubt declares that news of processes may be missing up to the given time.
func (p *pipeline) doubt(until uint64) {
	p.doubted = until
	p.processes.Doubt(until)
	p.withdrawAll()
	p.nextSweep = min(p.nextSweep, until+uint64(time.Second))
}

// cut returns the batch so far and begins the next.
func (p *pipeline) cut() *sample.Batch {
	p.forgetConclusions()
	p.files.batch++
	return p.tally.cut(p.held)
}

func (p *pipeline) close() {
	p.workers.close()
	p.jits.close()
}
