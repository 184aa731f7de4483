package main

import (
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"oprof/internal/jitmap"
	"oprof/internal/sample"
	"oprof/store"
)

// The fixture is an invented web shop, written through the real store and sealed
// with the names below. None of its images exists.

var fixtureStart = time.Date(2026, 3, 1, 3, 12, 0, 0, time.UTC)

var (
	shopImage    = sample.Image{Key: "5a0b5a0b5a0b5a0b", BuildID: "5a0b5a0b5a0b5a0b", Path: "/srv/shop/shop"}
	oldShopImage = sample.Image{Key: "01d501d501d501d5", BuildID: "01d501d501d501d5", Path: "/srv/shop/shop-1.0"}
	libcImage    = sample.Image{Key: "11bc11bc11bc11bc", BuildID: "11bc11bc11bc11bc", Path: "/srv/shop/lib/libc.so.6"}
	packImage    = sample.Image{Key: "9ac49ac49ac49ac4", BuildID: "9ac49ac49ac49ac4", Path: "/srv/tools/pack"}
	oddImage     = sample.Image{Key: "0dd00dd00dd00dd0", Path: "/srv/a b\n\x1b[31m<script>\xff"}
	kernelImage  = sample.Image{Kind: sample.Kernel, Key: "kernel-1", Path: sample.KernelPath}
	hiddenImage  = sample.Image{Kind: sample.Kernel, Path: sample.KernelPath}
	jitImage     = sample.Image{Kind: sample.JIT, Key: "jit-1", Path: sample.JITPath}
	goneImage    = sample.Image{Path: "/srv/tools/gone"}
)

func in(function string, start, line int32) sample.Line {
	return sample.Line{Function: function, File: "/srv/shop/shop.c", StartLine: start, Line: line}
}

// places are the frames of the fixture's stacks, by the words that stand for them.
var places = map[string]struct {
	image         sample.Image
	offset, entry uint64
	lines         []sample.Line
}{
	"main":   {shopImage, 0x1210, 0x1200, []sample.Line{in("main", 14, 15)}},
	"serve":  {shopImage, 0x11a0, 0x1180, []sample.Line{in("serve", 8, 10)}},
	"serve2": {shopImage, 0x11b4, 0x1180, []sample.Line{in("serve", 8, 11)}},
	"price":  {shopImage, 0x1144, 0x1130, []sample.Line{in("price", 2, 5)}},
	"tax":    {shopImage, 0x1150, 0x1130, []sample.Line{{Function: "tax", File: "/srv/shop/tax.h", StartLine: 1, Line: 2}, in("price", 2, 5)}},
	"cart":   {shopImage, 0x1310, 0x1300, []sample.Line{{Function: "Cart::total(int) const", SystemName: "_ZNK4Cart5totalEi"}}},
	"memcpy": {libcImage, 0x9a020, 0x9a000, []sample.Line{{Function: "memcpy"}}},
	"fault":  {kernelImage, 0xffffffff81000040, 0xffffffff81000000, []sample.Line{{Function: "handle_fault"}}},
	"halt":   {kernelImage, 0xffffffff81000140, 0xffffffff81000100, []sample.Line{{Function: "halt"}}},
	"pack":   {packImage, 0x2010, 0x2000, []sample.Line{{Function: "pack_tree"}}},
	"crc":    {packImage, 0x2110, 0x2100, []sample.Line{{Function: "crc32"}}},

	"old.main":  {oldShopImage, 0x2210, 0x2200, []sample.Line{in("main", 12, 13)}},
	"old.serve": {oldShopImage, 0x21a0, 0x2180, []sample.Line{in("serve", 7, 9)}},
	"old.price": {oldShopImage, 0x2144, 0x2130, []sample.Line{in("price", 1, 4)}},
	"old.log":   {oldShopImage, 0x2444, 0x2430, []sample.Line{in("log_all", 20, 21)}},

	"odd":     {oddImage, 0x10, 0x10, []sample.Line{{Function: "a;b\n\x1b]0;x\x07<b>", File: "/srv/\x1b[2J.c", Line: 1, StartLine: 1}}},
	"hidden":  {image: hiddenImage},
	"hidden2": {image: hiddenImage, offset: 8},
	"jit":     {image: jitImage, offset: jitmap.Offset(0x7f0000001000, 2)},
	"gone":    {image: goneImage, offset: 0x1234},
}

func fixtureNames(img sample.Image, offsets []uint64, _ []sample.Name) []sample.Name {
	names := make([]sample.Name, len(offsets))
	for _, place := range places {
		if at := slices.Index(offsets, place.offset); at >= 0 && place.image == img && place.lines != nil {
			names[at] = sample.Name{Address: place.offset, Entry: place.entry, Lines: place.lines}
		}
	}
	return names
}

var (
	shopTask   = sample.Task{PID: 100, TID: 100, Started: 1, Comm: "shop", Exe: shopImage.Path, Cgroup: "/system.slice/shop.service"}
	workerTask = sample.Task{PID: 100, TID: 101, Started: 1, Comm: "worker", Exe: shopImage.Path, Cgroup: "/system.slice/shop.service"}
	packTask   = sample.Task{PID: 200, TID: 200, Started: 2, Comm: "pack", Exe: packImage.Path, Cgroup: "/docker/3f2a9c", Container: "3f2a9c"}
	idleTask   = sample.Task{Comm: "swapper", Idle: true}

	clock = sample.Event{Name: "cpu-clock", Description: "CPU time", Measure: sample.CPUTime, Unit: sample.Nanoseconds, Frequency: 100, Unwinder: "bpf"}
)

// recording builds one batch, a second at a time.
type recording struct {
	*sample.Builder
	event  sample.EventID
	period uint64
}

func (r *recording) use(e sample.Event, period uint64) { r.event, r.period = r.Event(e), period }

// at begins the slice of a second, and returns the ledger of the event in use.
func (r *recording) at(second int64) *sample.Ledger {
	r.Slices = append(r.Slices, sample.Slice{Start: fixtureStart.Unix() + second, Width: 1})
	return r.ledger()
}

func (r *recording) ledger() *sample.Ledger { return r.Slices[len(r.Slices)-1].Ledger(r.event) }

// add counts a stack, given from the outermost frame in.
func (r *recording) add(samples uint64, task sample.Task, cpu int32, words string) {
	stack := sample.NoStack
	for word := range strings.FieldsSeq(words) {
		frame := sample.CutCopy.Frame()
		if word != "cut" {
			place := places[word]
			frame = sample.Frame{Kind: place.image.Kind, Image: r.Image(place.image), Offset: place.offset}
		}
		stack = r.Push(stack, frame)
	}
	slice := &r.Slices[len(r.Slices)-1]
	slice.Counts = append(slice.Counts, sample.Count{Samples: samples, Weight: samples * r.period, Task: r.Task(task), Stack: stack, CPU: cpu, Event: r.event})
	r.ledger().Taken += samples
}

// recordShop has ten busy seconds with a spike of pack in two of them, a pause
// of five, and one more second in which nothing ran.
func recordShop(r *recording) {
	for second := range int64(10) {
		r.at(second)
		r.add(30, shopTask, 0, "main serve price")
		r.add(12, shopTask, 0, "main serve tax")
		r.add(15, workerTask, 1, "main serve2")
		r.add(6, workerTask, 1, "main serve memcpy")
		r.add(2, workerTask, 1, "main cart")
		r.add(1, workerTask, 1, "main serve memcpy fault")
		r.add(20, idleTask, 1, "halt")
		if second == 4 || second == 5 {
			r.add(60, packTask, 2, "pack pack pack crc")
			r.add(10, packTask, 3, "pack memcpy")
		}
	}
	r.at(15)
	r.add(7, idleTask, 0, "halt")
}

// recordOldShop is another build, for a fifth of the time at five times the rate.
func recordOldShop(r *recording) {
	fast, task := clock, shopTask
	fast.Frequency, task.Exe = 500, oldShopImage.Path
	r.use(fast, 2e6)
	for second := range int64(2) {
		r.at(second - 3600)
		r.add(105, task, 0, "old.main old.serve old.price")
		r.add(75, task, 0, "old.main old.serve")
		r.add(150, task, 0, "old.main old.log")
	}
}

func recordEvents(r *recording) {
	for second := range int64(2) {
		r.use(sample.Event{Name: "CPU_CLK_UNHALTED", Description: "core cycles", Unit: "count", Period: 100000, Precise: 2, Unwinder: "copy"}, 100000)
		ledger := r.at(second)
		ledger.Taken, ledger.Lost[sample.LostRing], ledger.Throttled = 5, 5, 3
		r.add(75, shopTask, 0, "main serve price")
		r.add(20, shopTask, 0, "main serve memcpy")

		r.use(sample.Event{Name: "L2_MISS", Description: "L2 misses", Unit: "count", UnitMask: 0x41, Period: 500, Unwinder: "copy"}, 500)
		r.ledger().Enabled, r.ledger().Running = 1e9, 5e8
		r.add(1, shopTask, 0, "main serve price")
		r.add(9, shopTask, 0, "main serve memcpy")

		r.use(sample.Event{Name: "l2c_310/drreq/", Unit: "count", Counted: true}, 0)
		*r.ledger() = sample.Ledger{Event: r.event, Value: 1500 * uint64(1+second), Enabled: 1e9, Running: 1e9}
	}
}

func recordTroubles(r *recording) {
	node := sample.Task{PID: 300, TID: 300, Comm: "node", Exe: "/srv/tools/node"}
	r.at(0)
	r.add(50, shopTask, 0, "main serve price")
	r.add(20, shopTask, 0, "cut serve price")
	r.add(20, node, 0, "jit")
	r.add(10, node, 0, "gone")
	r.add(60, sample.Task{PID: 9, TID: 9, Comm: "kworker/0:1"}, 0, "hidden")
	r.add(40, sample.Task{PID: 9, TID: 9, Comm: "kworker/0:1"}, 0, "hidden2")
}

func recordOddNames(r *recording) {
	r.at(0)
	r.add(3, sample.Task{PID: 1, TID: 1, Comm: "x;y \x1b[0m\n", Exe: oddImage.Path, Cgroup: "/\x1b[1m"}, 0, "odd")
}

// writeFixture fills a session directory. The shop is in "current", and again
// in "aged" as it is once two days have rolled it up.
func writeFixture(t *testing.T, dir string) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	quiet := slog.New(slog.DiscardHandler)
	for _, session := range []struct {
		name   string
		record func(*recording)
		age    time.Duration
	}{
		{"aged", recordShop, 48 * time.Hour}, {"before", recordOldShop, time.Hour}, {"events", recordEvents, time.Hour},
		{"troubles", recordTroubles, time.Hour}, {"odd", recordOddNames, time.Hour}, {store.Current, recordShop, time.Hour},
	} {
		r := &recording{Builder: sample.NewBuilder(sample.Host{Name: "till", Arch: "amd64", CPUModel: "Example 9000", MHz: 2400.5, CPUs: 4})}
		r.use(clock, 1e7)
		session.record(r)
		w, err := store.OpenWriter(dir, store.Options{Log: quiet})
		must(err)
		must(w.Append(&r.Batch))
		must(w.Close())
		must(store.Maintain(dir, store.Policy{Now: fixtureStart.Add(session.age)}, fixtureNames, quiet))
		if session.name != store.Current {
			w, err = store.OpenWriter(dir, store.Options{Log: quiet})
			must(err)
			must(w.Save(session.name))
			must(w.Close())
		}
	}
}
