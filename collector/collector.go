// Package collector samples a machine or a process through perf events and
// counts the samples by thread and stack.
//
// One goroutine runs the collector in rounds. In each, the live source reads
// its rings and hands the records to the resolver; the resolver's requests go
// to workers, and their answers come back in a later round. That goroutine
// never opens a file.
//
//	live.Source  ->  record  ->  resolve.Resolver  ->  sample.Batch
//	                               |          |
//	                        machine.Workers  code.Kind
package collector

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"oprof/collector/code"
	"oprof/collector/live"
	"oprof/collector/machine"
	"oprof/collector/record"
	"oprof/collector/resolve"
	"oprof/collector/warnings"
	"oprof/internal/sample"
)

const (
	defaultTableBudget = 32 << 20
	// prepareFor bounds how long sampling waits for the files of running JVMs.
	prepareFor = uint64(5 * time.Second)
)

// Config says what to sample and what to keep.
type Config struct {
	live.Config
	Cgroup    string   // keep only samples in or below this cgroup
	Images    []string // keep only samples of these programs or in these images
	Arguments bool     // record command lines

	Cache machine.ImageCache
	Log   *slog.Logger
}

// Status is what a collector chose, and what has gone wrong.
type Status struct {
	Unwinder, UnwinderReason string
	Events                   []sample.Event
	Warnings                 []string
	// These are as in [live.Chosen].
	Waiting      bool
	NoWaitingBPF error
}

// Collector is a running collection. Its methods may be called concurrently,
// but none after Stop.
type Collector struct {
	host     *machine.Host
	source   *live.Source
	resolver *resolve.Resolver
	apply    record.Handler // the resolver's
	workers  *machine.Workers
	warnings *warnings.List
	status   Status
	flushes  chan flush
}

type flush struct {
	last, withImages bool
	batch            chan *sample.Batch
}

// Start returns once sampling is on.
func Start(cfg Config) (*Collector, error) {
	if len(cfg.Events) == 0 {
		return nil, errors.New("no event to sample")
	}
	host, err := machine.OpenHost()
	if err != nil {
		return nil, err
	}
	c := &Collector{
		host:     host,
		warnings: warnings.New(cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))),
		flushes:  make(chan flush, 1),
	}
	if err := c.start(cfg); err != nil {
		c.close()
		return nil, err
	}
	go c.run()
	return c, nil
}

func (c *Collector) start(cfg Config) (err error) {
	resolving := resolve.Config{Machine: c.host, Cache: cfg.Cache, Warnings: c.warnings, Kinds: kinds}
	resolving.Arguments = cfg.Arguments
	cfg.Eager = cfg.Arguments // they can be read only while a process lives
	if machine.CleanCgroup(cfg.Cgroup) != "" {
		if resolving.Cgroup, err = c.host.FindCgroup(cfg.Cgroup); err != nil {
			return err
		}
	}
	if resolving.Images, err = c.imagePaths(cfg.Images); err != nil {
		return err
	}
	if c.source, err = live.Open(cfg.Config, c.host.Facts(), c.warnings); err != nil {
		return err
	}
	chosen := c.source.Chosen()
	c.status = Status{Unwinder: string(chosen.Unwinder), UnwinderReason: chosen.Reason, Events: chosen.Events}
	c.status.Waiting, c.status.NoWaitingBPF = chosen.Waiting, chosen.NoWaitingBPF
	if chosen.Waiting {
		c.status.Events = chosen.Events[:len(chosen.Events)-1]
	}
	resolving.Events, resolving.CgroupIDs = chosen.Events, chosen.CgroupIDs
	resolving.Unwinding = code.Unwinding{Depth: cfg.Depth, BPF: chosen.BPF}
	if chosen.Unwinder.NeedsTables() || c.status.Waiting && cfg.Depth > 0 {
		resolving.TableBudget = cmp.Or(cfg.TableBudget, defaultTableBudget)
	}
	c.resolver = resolve.New(resolving)
	c.apply = c.resolver.Apply
	c.workers = machine.NewWorkers(c.source.Wake)

	// Side-band records are flowing already, so no change falls between the
	// snapshots and the first sample.
	running, err := c.readRunning(int32(cfg.PID))
	if err != nil {
		return err
	}
	c.prepare(running, resolving.Cgroup)
	return c.source.Enable()
}

// prepare runs rounds before sampling begins, for the processes whose first stacks
// would otherwise be cut. It leaves out those that are not in or below a cgroup.
func (c *Collector) prepare(pids []int32, cgroup string) {
	if cgroup != "" {
		pids = slices.DeleteFunc(pids, func(pid int32) bool {
			groups, _ := c.host.CgroupsOf(pid) // none if it has ended
			return !slices.ContainsFunc(groups, func(group string) bool { return machine.WithinCgroup(group, cgroup) })
		})
	}
	c.round()
	for deadline := c.resolver.Now() + prepareFor; len(pids) > 0 && c.resolver.Now() < deadline; {
		pids = slices.DeleteFunc(pids, c.resolver.Prepare)
		if len(pids) > 0 {
			c.sleep(record.Activity{Holding: true})
		}
		c.round()
	}
}

// imagePaths returns every path under which the wanted images may be mapped.
func (c *Collector) imagePaths(images []string) (paths []string, err error) {
	for _, image := range images {
		if strings.HasPrefix(image, "[") && strings.HasSuffix(image, "]") { // no file, such as [vdso]
			paths = append(paths, image)
			continue
		}
		path, err := filepath.Abs(image)
		if err != nil {
			return nil, fmt.Errorf("image %s: %w", image, err)
		}
		target, err := filepath.EvalSymlinks(path)
		if err != nil {
			c.warnings.Add("image %s does not exist here; only samples from that very path will be kept", path)
		}
		paths = append(paths, path, cmp.Or(target, path))
	}
	return paths, nil
}

// readRunning learns of the processes that exist already: all, or only pid.
func (c *Collector) readRunning(pid int32) (found []int32, err error) {
	pids := []int32{pid}
	if pid == 0 {
		if pids, err = machine.PIDs(); err != nil {
			return nil, fmt.Errorf("listing processes: %w", err)
		}
	}
	for _, pid := range pids {
		if snapshot, err := c.host.Process(pid); err == nil { // else it has just ended
			c.apply(snapshot.Begun, snapshot)
			found = append(found, pid)
		}
	}
	return found, nil
}

func (c *Collector) close() {
	if c.resolver != nil {
		c.workers.Close()
		c.resolver.Close()
	}
	if c.source != nil {
		c.source.Close()
	}
	c.host.Close()
}

// Flush returns every sample taken before the call and since the last Flush.
func (c *Collector) Flush() *sample.Batch { return c.request(flush{}) }

// FlushWithImages is [Collector.Flush], but also waits until the image cache has been offered the batch's images.
func (c *Collector) FlushWithImages() *sample.Batch { return c.request(flush{withImages: true}) }

// Stop ends sampling, frees everything and returns the remaining samples.
func (c *Collector) Stop() *sample.Batch { return c.request(flush{last: true}) }

func (c *Collector) request(f flush) *sample.Batch {
	c.source.Sweep()
	f.batch = make(chan *sample.Batch, 1)
	c.flushes <- f
	c.source.Wake()
	return <-f.batch
}

// Full signals that the batch has grown large and should be flushed early.
func (c *Collector) Full() <-chan struct{} { return c.resolver.Full() }

// Status returns what the collector chose and its warnings so far.
func (c *Collector) Status() Status {
	s := c.status
	s.Warnings = c.warnings.Lines()
	return s
}

func (c *Collector) run() {
	activity := record.Activity{NewCode: machine.Now()}
	for {
		// A flush that was asked for during another has used up its wake-up.
		if len(c.flushes) == 0 {
			c.sleep(activity)
		}
		select {
		case f := <-c.flushes:
			var batch *sample.Batch
			batch, activity = c.flush(f)
			if f.last {
				c.close()
				f.batch <- batch
				return
			}
			f.batch <- batch
		default:
			activity = c.round()
		}
	}
}

// sleep starts the resolver's jobs, and waits until another round is due.
func (c *Collector) sleep(activity record.Activity) {
	// A routine check's answer waits for the next wake-up.
	c.workers.Start(c.resolver.Jobs(), activity.Holding || activity.NewCode == c.resolver.Now())
	c.source.Sleep(activity, c.workers.Urgent)
}

func (c *Collector) round() record.Activity {
	// What a job saw must not be later than the records that precede its answer.
	answered := c.workers.Finished()
	c.source.Read(c.apply)
	for _, job := range answered {
		c.apply(c.resolver.Now(), job)
	}
	return c.resolver.EndRound()
}

func (c *Collector) flush(f flush) (*sample.Batch, record.Activity) {
	if f.last {
		c.source.Disable()
	}
	c.source.RequestReadings()
	activity := c.round()
	c.resolver.FlushWaits(f.last)
	// Rounds go on while the workers answer, so that the rings do not overflow.
	await := func(done func(since uint64) bool) {
		for since := c.resolver.Now(); !done(since); {
			activity.Holding = true
			c.sleep(activity)
			activity = c.round()
		}
	}
	await(func(asked uint64) bool { return c.resolver.Flushed(asked) && (!f.last || !c.resolver.Busy()) })
	batch := c.resolver.TakeBatch()
	if f.withImages {
		await(c.resolver.Finished)
	}
	return batch, activity
}
