package bench

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"oprof/internal/sample"
)

const (
	historyCPUs   = 64
	historyHz     = 99
	historyPeriod = uint64(time.Second) / historyHz
	historyFlush  = 10 * time.Second
	historyDay    = 24 * time.Hour
	historyUptime = 7 * historyDay
	historyBirths = 10 // new compilers a second
	// Every minute a new container runs Python on one more CPU for so many seconds.
	historyJobSeconds = 20
	// A waiting thread is seen in two places a second, for so many milliseconds each.
	historyWait = 500
)

// The IDs of the events in every batch.
const (
	historyClock sample.EventID = iota
	historyWaiting
)

// historyService is a program in a container or a unit, which keeps some CPUs busy.
type historyService struct {
	name, program string
	cpus, waiters int
	container     bool // and then it is redeployed every day
}

var historyServices = []historyService{
	{"shop-0", "go", 9, 16, true},
	{"shop-1", "go", 9, 16, true},
	{"search", "java", 15, 80, true},
	{"web", "python", 12, 16, true},
	{"database", "sqlite", 12, 24, false},
	{"builder", "compiler", 6, 2, false},
}

// historyHost is a simulated machine with every CPU busy. Each thread draws its
// samples from those recorded of a real program, and changes CPU twice a second.
// The containers are redeployed every day, and the machine reboots every week.
type historyHost struct {
	*historyRecording
	rand *rand.Rand
	end  time.Time

	day       int64        // that today is of, in days since the epoch
	today     sample.Batch // the dictionaries, but for tasks
	origins   map[string]historyOrigin
	processes [][]sample.Task // by service and CPU; only their IDs are set
	lastPID   int32
	draws     map[time.Duration][][]historyCount
}

// historyOrigin says which recorded image a build was made from.
type historyOrigin struct {
	image sample.ImageID
	shift uint64
}

// historyCount is a count of a service, whose task depends on the day.
type historyCount struct {
	historySample
	service int
	samples uint64
}

func newHistoryHost(b *testing.B, recordings string, end time.Time) *historyHost {
	return &historyHost{
		historyRecording: newHistoryRecording(b, recordings),
		rand:             rand.New(rand.NewPCG(1, 1)),
		end:              end,
		origins:          map[string]historyOrigin{},
		draws:            map[time.Duration][][]historyCount{},
	}
}

func historyID(of ...any) string { return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, of...))) }

// deploy makes the host and the builds of the day in which at lies.
func (h *historyHost) deploy(at time.Time) {
	day := at.Unix() / int64(historyDay.Seconds())
	if day == h.day {
		return
	}
	h.day = day
	boot := (h.end.Unix()/int64(historyDay.Seconds()) - day) / int64(historyUptime/historyDay)
	h.today = sample.Batch{
		Host: sample.Host{Name: "simulated", Arch: h.Host.Arch, CPUs: historyCPUs, BootID: historyID("boot", boot)},
		Events: []sample.Event{
			historyClock:   {Name: "cpu-clock", Measure: sample.CPUTime, Unit: sample.Nanoseconds, Frequency: historyHz, Unwinder: "bpf"},
			historyWaiting: {Name: sample.WaitEvent, Measure: sample.WaitTime, Unit: sample.Nanoseconds, Period: sample.WaitPeriod, Unwinder: "bpf"},
		},
		Images: slices.Clone(h.Images), Stacks: slices.Clone(h.Stacks), Names: map[sample.Frame]sample.Name{},
	}
	if id, err := os.ReadFile("/proc/sys/kernel/random/boot_id"); err == nil && boot == 0 {
		h.today.Host.BootID = strings.TrimSpace(string(id)) // retention tells ages by it
	}
	shifts := make([]uint64, len(h.Images))
	for id := range h.Images {
		img := &h.today.Images[id]
		switch {
		case img.Kind == sample.Kernel:
			img.Key, shifts[id] = "kernel-"+historyID(img.Key, boot)[:16], uint64(boot)<<21
		case img.Path == h.programs["go"].exe:
			img.BuildID, shifts[id] = historyID("build", day)[:40], uint64(day%64)*32
			img.Key = img.BuildID
		case img.Kind.IsSource():
			shifts[id] = uint64((day + int64(id)) / 10) // a tenth of the files are edited
		}
		h.origins[img.Key] = historyOrigin{sample.ImageID(id), shifts[id]}
	}
	for id := 1; id < len(h.Stacks); id++ {
		f := &h.today.Stacks[id].Frame
		if f.Kind != sample.Marker {
			f.Offset += shifts[f.Image]
		}
		if f.Kind.IsSource() {
			h.today.Names[*f] = h.Names[h.Stacks[id].Frame]
		}
	}
	h.processes = nil
	for _, s := range historyServices {
		threads := slices.Repeat([]sample.Task{h.spawn(at)}, s.cpus+s.waiters)
		for i := range threads {
			threads[i].TID = h.spawn(at).TID
		}
		h.processes = append(h.processes, threads)
	}
}

func (h *historyHost) spawn(at time.Time) sample.Task {
	h.lastPID = 1 + (h.lastPID+h.rand.Int32N(3))%(1<<22)
	return sample.Task{PID: h.lastPID, TID: h.lastPID, Started: uint64(at.Unix()%1e7*1e9 + h.rand.Int64N(1e9))}
}

// name names the frames of a build as those of the recorded image that it was made from.
func (h *historyHost) name(img sample.Image, offsets []uint64, _ []sample.Name) []sample.Name {
	names, origin := make([]sample.Name, len(offsets)), h.origins[img.Key]
	for i, offset := range offsets {
		names[i] = h.Names[sample.Frame{Kind: img.Kind, Image: origin.image, Offset: offset - origin.shift}]
	}
	return names
}

// task returns a thread of a service, with the IDs given. version tells its containers apart.
func (h *historyHost) task(s *historyService, version int64, thread int, ids sample.Task) sample.Task {
	t := ids
	t.Comm, t.Wait = h.threads[thread].comm, h.threads[thread].wait
	t.Exe, t.Parent, t.User = h.programs[s.program].exe, "/usr/lib/systemd/systemd", s.program
	t.Build, t.Cgroup = historyID(s.program)[:40], "/system.slice/"+s.name+".service"
	if s.program == "go" {
		t.Build = historyID("build", h.day)[:40]
	}
	if s.container {
		t.Container, t.ContainerName = historyID(s.name, version), s.name
		t.Pod = fmt.Sprintf("prod/%s-%.10s", s.name, t.Container)
		t.Cgroup = "/kubepods.slice/cri-containerd-" + t.Container + ".scope"
	}
	return t
}

var historyJob = historyService{name: "job", program: "python", container: true}

// historyBatch is a batch being filled.
type historyBatch struct {
	*historyHost
	tasks  *sample.Builder
	taskOf map[historyTaskKey]sample.TaskID
	slices []sample.Slice
}

type historyTaskKey struct {
	service *historyService
	version int64
	thread  int
	tid     int32
}

func (h *historyHost) begin(at time.Time) *historyBatch {
	h.deploy(at)
	return &historyBatch{historyHost: h, tasks: sample.NewBuilder(sample.Host{}), taskOf: map[historyTaskKey]sample.TaskID{}}
}

// count returns a count without a CPU.
func (b *historyBatch) count(s *historyService, version int64, ids *sample.Task, of historySample, n uint64) sample.Count {
	key := historyTaskKey{s, version, of.thread, ids.TID}
	task, ok := b.taskOf[key]
	if !ok {
		task = b.tasks.Task(b.task(s, version, of.thread, *ids))
		b.taskOf[key] = task
	}
	c := sample.Count{Samples: n, Weight: n * historyPeriod, Task: task, Stack: of.stack, CPU: sample.Dropped}
	if b.threads[of.thread].wait.State != sample.Running {
		c.Event, c.Samples, c.Weight = historyWaiting, n*historyWait, n*historyWait*sample.WaitPeriod
	}
	return c
}

// draw appends some samples of one thread, drawn from those recorded.
func (b *historyBatch) draw(counts []sample.Count, s *historyService, version int64, ids *sample.Task, from []historySample, n int, cpu int32) []sample.Count {
	drawn := make([]historySample, 0, n)
	for len(drawn) < n && len(from) > 0 {
		drawn = append(drawn, from[b.rand.IntN(len(from))])
	}
	slices.SortFunc(drawn, compareHistorySamples)
	for len(drawn) > 0 {
		same := 1
		for same < len(drawn) && drawn[same] == drawn[0] {
			same++
		}
		c := b.count(s, version, ids, drawn[0], uint64(same))
		c.CPU = cpu
		counts, drawn = append(counts, c), drawn[same:]
	}
	return counts
}

func compareHistorySamples(a, b historySample) int {
	if a.thread != b.thread {
		return a.thread - b.thread
	}
	return cmp.Compare(a.stack, b.stack)
}

func (b *historyBatch) add(start time.Time, width time.Duration, counts []sample.Count) {
	ledgers := []sample.Ledger{{Event: historyClock, Sampled: width}, {Event: historyWaiting, Sampled: width}}
	enabled := uint64(width)*historyCPUs + b.rand.Uint64N(1e6)
	ledgers[0].Value, ledgers[0].Enabled, ledgers[0].Running = enabled, enabled, enabled
	for i := range counts {
		ledgers[counts[i].Event].Taken += counts[i].Samples
	}
	b.slices = append(b.slices, sample.Slice{Start: start.Unix(), Width: int64(width.Seconds()), Counts: counts, Ledgers: ledgers})
}

func (b *historyBatch) finish() *sample.Batch {
	batch := b.today
	batch.Tasks, batch.Slices = b.tasks.Tasks, b.slices
	return &batch
}

// flush returns what a collector would hand over for some time.
func (h *historyHost) flush(start, end time.Time) *sample.Batch {
	b := h.begin(start)
	for at := start; at.Before(end); at = at.Add(time.Second) {
		builder := len(historyServices) - 1
		for range historyBirths {
			h.processes[builder][h.rand.IntN(historyServices[builder].cpus)] = h.spawn(at)
		}
		counts := make([]sample.Count, 0, historyCPUs*historyHz)
		for _, ticks := range []int{historyHz / 2, historyHz - historyHz/2} {
			cpus := h.rand.Perm(historyCPUs)
			for i := range historyServices {
				s := &historyServices[i]
				for j := range s.cpus {
					counts = b.draw(counts, s, h.day, &h.processes[i][j], h.programs[s.program].running, ticks, int32(cpus[0]))
					cpus = cpus[1:]
				}
			}
			if minute := at.Unix() / 60; at.Second() < historyJobSeconds {
				pid := int32(1<<22 + minute%1e6)
				ids := sample.Task{PID: pid, TID: pid, Started: uint64(minute)}
				counts = b.draw(counts, &historyJob, minute, &ids, h.programs[historyJob.program].running, ticks, int32(cpus[0]))
			}
		}
		for i := range historyServices {
			s := &historyServices[i]
			for j := range s.waiters {
				counts = b.draw(counts, s, h.day, &h.processes[i][s.cpus+j], h.programs[s.program].waiting, 2, sample.Dropped)
			}
		}
		b.add(at, time.Second, counts)
	}
	return b.finish()
}

// rolledUp returns slices of one width, as rolling up would leave them.
func (h *historyHost) rolledUp(from, until time.Time, width time.Duration) *sample.Batch {
	b, ids := h.begin(from), sample.Task{}.WithoutIDs()
	// A few sets of counts are used over and over. The store cannot gain from that,
	// as it compresses no two slices of this size together.
	const sets = 24
	for len(h.draws[width]) < sets {
		h.draws[width] = append(h.draws[width], h.drawServices(width))
	}
	today := make([][]sample.Count, sets)
	for at := from; at.Before(until); at = at.Add(width) {
		set := h.rand.IntN(sets)
		if today[set] == nil {
			for _, c := range h.draws[width][set] {
				today[set] = append(today[set], b.count(&historyServices[c.service], h.day, &ids, c.historySample, c.samples))
			}
		}
		counts := slices.Clip(today[set])
		for minute := at.Unix() / 60; minute < at.Add(width).Unix()/60; minute++ {
			counts = b.draw(counts, &historyJob, minute, &ids, h.programs[historyJob.program].running, historyJobSeconds*historyHz, sample.Dropped)
		}
		b.add(at, width, counts)
	}
	return b.finish()
}

// drawServices draws each stack's count from the Poisson distribution that its recorded frequency gives.
func (h *historyHost) drawServices(width time.Duration) (counts []historyCount) {
	for i, s := range historyServices {
		add := func(recorded []historySample, perSecond int) {
			frequency := map[historySample]float64{}
			for _, taken := range recorded {
				frequency[taken]++
			}
			for _, taken := range slices.SortedFunc(maps.Keys(frequency), compareHistorySamples) {
				if n := h.poisson(frequency[taken] / float64(len(recorded)) * float64(perSecond) * width.Seconds()); n > 0 {
					counts = append(counts, historyCount{taken, i, n})
				}
			}
		}
		add(h.programs[s.program].running, s.cpus*historyHz)
		add(h.programs[s.program].waiting, s.waiters*1000/historyWait)
	}
	return counts
}

func (h *historyHost) poisson(mean float64) (n uint64) {
	if mean > 50 {
		return uint64(max(mean+math.Sqrt(mean)*h.rand.NormFloat64()+0.5, 0))
	}
	for t := h.rand.ExpFloat64(); t < mean; t += h.rand.ExpFloat64() {
		n++
	}
	return n
}
