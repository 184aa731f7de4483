package browser

import (
	"fmt"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"oprof/internal/sample"
	"oprof/store"
	"oprof/test/harness"
)

// start is the second 01:30 of the night when New York's clocks go back.
var start = time.Date(2025, time.November, 2, 6, 30, 0, 0, time.UTC).Unix()

const (
	period    = 10_000_000 // a hundred samples fill a CPU for a second
	subscript = "shop::Cart::operator[](std::basic_string<char, std::char_traits<char>, std::allocator<char> > const&)"
	markup    = "</script><img src=x onerror=pwned=1>"
	secret    = "--password=hunter2"
)

// seconds spells a range for the address.
func seconds(since, until int64) string { return fmt.Sprintf("%d-%d", start+since, start+until) }

// window spells a range for the command line.
func window(since, until int64) []string {
	at := func(second int64) string { return time.Unix(start+second, 0).UTC().Format(time.RFC3339) }
	return []string{"--since", at(since), "--until", at(until)}
}

// recording gathers invented samples.
type recording struct {
	*sample.Builder
	sources string // the folder of the source files
	offsets map[string]uint64
	names   []sample.Name // by offset
}

func newRecording(sources string) *recording {
	r := &recording{
		Builder: sample.NewBuilder(sample.Host{Name: "web1", Arch: "amd64", CPUs: 4}),
		sources: sources, offsets: map[string]uint64{},
	}
	r.Event(sample.Event{Name: "cpu-clock", Measure: sample.CPUTime, Unit: sample.Nanoseconds, Frequency: 100, Unwinder: "bpf"})
	r.Event(sample.Event{Name: sample.WaitEvent, Measure: sample.WaitTime, Unit: sample.Nanoseconds, Period: sample.WaitPeriod})
	return r
}

func (r *recording) second(n int64) {
	r.Slices = append(r.Slices, sample.Slice{Start: start + n, Width: 1, Ledgers: []sample.Ledger{{}, {Event: 1}}})
}

// frame reads FUNCTION, FUNCTION@IMAGE or FUNCTION#FILE#LINE. "A / B" is B inlined into A.
func (r *recording) frame(text, program string) sample.Frame {
	image := sample.Image{Key: "0123456789abcdef", Path: program}
	functions, file, _ := strings.Cut(text, "@")
	switch file {
	case "":
	case sample.KernelPath:
		image = sample.Image{Kind: sample.Kernel, Key: "kernel-0123", Path: file}
	default:
		image.Key, image.Path = fmt.Sprintf("%x", file), file
	}
	if _, ok := r.offsets[text]; !ok {
		offset := uint64(len(r.names))
		name := sample.Name{Address: offset, Entry: offset}
		for function := range strings.SplitSeq(functions, " / ") {
			fields := strings.Split(function, "#")
			line := sample.Line{Function: fields[0]}
			if len(fields) == 3 {
				number, _ := strconv.Atoi(fields[2])
				line.File, line.Line = filepath.Join(r.sources, fields[1]), int32(number)
			}
			name.Lines = append([]sample.Line{line}, name.Lines...)
		}
		r.offsets[text], r.names = offset, append(r.names, name)
	}
	return sample.Frame{Kind: image.Kind, Image: r.Image(image), Offset: r.offsets[text]}
}

// add counts hundredths of the latest second in a stack, given outermost first.
func (r *recording) add(hundredths uint64, task sample.Task, stack ...string) {
	task.Comm, task.TID = path.Base(task.Exe), task.PID
	c := sample.Count{Samples: hundredths, Weight: hundredths * period, Task: r.Task(task)}
	for _, text := range stack {
		c.Stack = r.Push(c.Stack, r.frame(text, task.Exe))
	}
	if task.Waits() {
		c.Event, c.Samples, c.CPU = 1, c.Weight/sample.WaitPeriod, sample.Dropped
	}
	slice := &r.Slices[len(r.Slices)-1]
	slice.Counts = append(slice.Counts, c)
	slice.Ledger(c.Event).Taken += c.Samples
}

// write adds the recording to the current session, and seals it with its names.
func (r *recording) write(t testing.TB, dir string) {
	quiet := slog.New(slog.DiscardHandler)
	w, err := store.OpenWriter(dir, store.Options{Log: quiet})
	check(t, err)
	check(t, w.Append(&r.Batch))
	check(t, w.Close())
	name := func(_ sample.Image, offsets []uint64, stored []sample.Name) []sample.Name {
		names := make([]sample.Name, len(offsets))
		for i, offset := range offsets {
			if stored != nil && len(stored[i].Lines) > 0 {
				names[i] = stored[i]
			} else {
				names[i] = r.names[offset]
			}
		}
		return names
	}
	check(t, store.Maintain(dir, store.Policy{Now: time.Unix(start, 0)}, name, quiet))
}

var shop = sample.Task{PID: 10, Exe: "/srv/shop", User: "www", Arguments: "shop\x00" + secret}

// newShop stores a minute. A backup runs in its first ten seconds, the shop has a
// spike from 20 to 30, nothing is sampled from then until 40, and 600 programs run in second 50.
func newShop(t testing.TB) *harness.Session {
	s := harness.NewSession(t)
	s.Env = []string{"TZ=" + serversZone}
	for _, name := range []string{"shop.c", "hash.c", "edited.c", "hostile.c"} {
		var text string
		for line := 1; line <= 60; line++ {
			text += fmt.Sprintf("line %d of %s %s\n", line, name, markup)
		}
		file := filepath.Join(s.Work, name)
		check(t, os.WriteFile(file, []byte(text), 0o644))
		if name != "edited.c" {
			check(t, os.Chtimes(file, time.Time{}, time.Unix(start-1000, 0)))
		}
	}
	r := newRecording(s.Work)
	for second := range int64(60) {
		if second < 30 || second >= 40 {
			r.second(second)
			r.addShop(second)
			r.addOthers(second)
		}
	}
	r.write(t, s.Dir)
	return s
}

func (r *recording) addShop(second int64) {
	const main, serve = "main#shop.c#2", "serve#shop.c#10"
	r.add(20, shop, main, serve, "price#shop.c#20")
	r.add(5, shop, main, "serve#shop.c#11", "price#shop.c#21 / round#shop.c#50")
	r.add(15, shop, main, "walk#shop.c#30", "walk#shop.c#30", "walk#shop.c#30", "walk#shop.c#31")
	r.add(6, shop, main, serve, "hash#shop.c#40")
	r.add(9, shop, main, "login#edited.c#5", "hash#hash.c#7@/lib/libhash.so")
	r.add(12, shop, main, serve, subscript)
	r.add(4, shop, main, serve, "operator+")
	r.add(8, shop, main, serve, "write@/lib/libc.so.6", "vfs_write@[kernel]")
	blocked := shop
	blocked.Wait = sample.Wait{State: sample.Interruptible, Call: 1 + 35} // nanosleep
	r.add(100, blocked, main, "idle_worker")
	if second >= 20 && second < 30 {
		r.add(90, shop, main, serve, "validate#shop.c#45")
		blocked.Wait.Call = 1 + 73 // flock
		r.add(70, blocked, main, serve, "lock_table")
	}
}

func (r *recording) addOthers(second int64) {
	r.add(7, sample.Task{PID: 11, Exe: "/srv/a[1]/job", User: "batch"}, "main", "bracketed")
	r.add(7, sample.Task{PID: 12, Exe: "/srv/a1/job", User: "batch"}, "main", "plain")
	r.add(14, sample.Task{PID: 13, Exe: "/usr/bin/python3.11", User: "www"}, "python3.11+0x1a2b", "Py_RunMain")
	r.add(10, sample.Task{PID: 14, Exe: "/srv/" + markup[9:], User: markup}, markup+"\x1b[2J#hostile.c#1")
	if second < 10 {
		r.add(50, sample.Task{PID: 15, Exe: "/srv/backup", Container: "c0ffee"}, "main", "compress")
	}
	for i := 0; second == 50 && i < 600; i++ {
		r.add(1, sample.Task{PID: int32(100 + i), Exe: fmt.Sprintf("/opt/tool%03d", i)}, fmt.Sprintf("rare%03d", i))
	}
}
