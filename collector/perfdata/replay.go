package perfdata

import (
	"cmp"
	"log/slog"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"oprof/collector/code"
	"oprof/collector/code/kernel"
	"oprof/collector/code/native"
	"oprof/collector/machine"
	"oprof/collector/perf"
	"oprof/collector/record"
	"oprof/collector/resolve"
	"oprof/collector/warnings"
	"oprof/internal/sample"
)

const (
	// roundLength is how far the resolver's clock may run ahead of the records. It is
	// well below the time for which a process outlives its PERF_RECORD_EXIT.
	roundLength = uint64(100 * time.Millisecond)
	// longestRound is the most that one round may claim as sampled.
	longestRound = uint64(time.Minute)
	// longestBatch bounds the slices in a batch.
	longestBatch = uint64(time.Hour)

	// maxDepth is what the largest stack copy can hold.
	maxDepth    = 4096
	tableBudget = 256 << 20
)

// replayer feeds a recording to the resolver. It runs the resolver's jobs at once,
// since no ring can overflow meanwhile.
type replayer struct {
	*survey
	machine  *recordedMachine
	resolver *resolve.Resolver
	decoder  decoder
	emit     func(*sample.Batch) error

	// now is the last record's time, and until the end of the round that it is in.
	now, until, batchBegun uint64
}

func replay(s *survey, m *recordedMachine, emit func(*sample.Batch) error) error {
	hasCgroups := func(e *event) bool { return e.has(unix.PERF_SAMPLE_CGROUP) }
	cfg := resolve.Config{
		Machine: m, Cache: m.cache, Events: s.described, CgroupIDs: slices.ContainsFunc(s.events, hasCgroups),
		// The symbolizer tells of missing names, when a report needs them.
		Warnings:  warnings.New(slog.New(slog.DiscardHandler)),
		Unwinding: code.Unwinding{Depth: maxDepth},
		Kinds:     []func(*code.Env) code.Kind{kernel.New, native.New, m.newJITKind},
	}
	if slices.ContainsFunc(s.events, func(e *event) bool { return e.arch != nil }) {
		cfg.TableBudget = tableBudget
	}
	r := &replayer{
		survey: s, machine: m, resolver: resolve.New(cfg), emit: emit,
		now: s.first, until: s.first, batchBegun: s.first,
	}
	defer r.resolver.Close()
	r.decoder = decoder{events: s.byID, counted: map[counter]uint64{}, apply: r.apply}
	r.begin()
	if err := s.inOrder(r.add); err != nil {
		return err
	}
	return r.finish()
}

func (r *replayer) apply(rec any) { r.resolver.Apply(r.now, rec) }

// begin tells the resolver what was there before the first record.
func (r *replayer) begin() {
	r.apply(&record.Clock{WallOffset: r.machine.wallOffset})
	for _, pid := range slices.Sorted(maps.Keys(r.running)) {
		p := r.running[pid]
		for _, m := range p.mappings {
			p.Mappings = append(p.Mappings, r.machine.files.enter(m))
		}
		p.Exe = programAmong(p.mappings)
		if pid > 0 {
			r.apply(&p.Snapshot)
		}
	}
	for _, rec := range r.others {
		r.applySideband(rec)
	}
	r.running, r.others = nil, nil
}

// programAmong returns a process's lowest mapped file that is no library, if it has one.
func programAmong(mappings []mapping) (program string) {
	for _, m := range mappings {
		if !m.isFile() {
			continue
		}
		if !strings.Contains(path.Base(m.Path), ".so") {
			return m.file().Path
		}
		program = cmp.Or(program, m.file().Path)
	}
	return program
}

func (r *replayer) add(e entry) error {
	// A record may come too late for its place, and a file may change between the passes.
	r.now = min(max(r.now, e.time), r.last)
	for r.until < r.now {
		r.nextRound()
		if err := r.takeBatchIfDue(); err != nil {
			return err
		}
	}
	switch e.Type() {
	case unix.PERF_RECORD_SAMPLE:
		r.decoder.decode(e)
		if r.runJobs() {
			r.settle()
		}
	case unix.PERF_RECORD_MMAP, unix.PERF_RECORD_MMAP2:
		if m, ok := mappingOf(e); ok && !m.kernel {
			r.apply(r.machine.files.enter(m))
		}
	case unix.PERF_RECORD_THROTTLE:
		r.apply(&record.Ledger{Event: e.event.id, Throttled: 1})
	case unix.PERF_RECORD_LOST, unix.PERF_RECORD_LOST_SAMPLES:
		lost, _ := e.sideband().(perf.Lost)
		r.lose(e.event.id, lost.Records)
	default:
		r.applySideband(e.sideband())
	}
	return r.takeBatchIfDue()
}

func (r *replayer) applySideband(rec any) {
	if symbol, ok := rec.(perf.Ksymbol); ok {
		r.machine.kernel.announce(symbol)
	}
	if rec != nil {
		r.apply(rec)
	}
}

// lose counts lost records as samples, which nearly all of them are: perf keeps
// side-band records in the same rings.
func (r *replayer) lose(event sample.EventID, records uint64) {
	ledger := &record.Ledger{Event: event, Taken: records}
	ledger.Lost[sample.LostRing] = records
	r.apply(ledger)
}

// runJobs answers the resolver's requests, and reports whether there were any.
func (r *replayer) runJobs() (ran bool) {
	for jobs := r.resolver.Jobs(); len(jobs) > 0; jobs = r.resolver.Jobs() {
		for _, job := range jobs {
			job.Run()
			r.apply(job)
		}
		ran = true
	}
	return ran
}

// settle has the held samples tried again, until they ask for nothing more.
func (r *replayer) settle() {
	for again := true; again; again = r.runJobs() {
		r.resolver.EndRound()
	}
}

// nextRound moves the resolver's clock towards the record in hand.
func (r *replayer) nextRound() {
	r.settle()
	since := r.until
	r.until = min(max(r.now, since+roundLength), since+longestRound, r.last)
	r.resolver.Apply(r.until, &record.Clock{WallOffset: r.machine.wallOffset, Since: since, Until: r.until})
}

// takeBatchIfDue hands over the batch once it is large or long.
func (r *replayer) takeBatchIfDue() error {
	if len(r.resolver.Full()) == 0 && r.until-r.batchBegun < longestBatch {
		return nil
	}
	return r.takeBatch()
}

func (r *replayer) takeBatch() error {
	r.batchBegun = r.until
	b := r.resolver.TakeBatch()
	r.machine.keyAbsentImages(b)
	return r.emit(b)
}

// finish gives up on the samples that are still held, by moving the resolver's clock
// on while the wall clock stands.
func (r *replayer) finish() error {
	r.lose(0, r.lostInAll-min(r.lostInAll, r.lost))
	r.settle()
	r.resolver.Apply(r.until+machine.Timeout, &record.Clock{WallOffset: r.machine.wallOffset - int64(machine.Timeout)})
	r.settle()
	return r.takeBatch()
}
