package why

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"oprof/internal/sample"
	"oprof/report/internal/storetest"
	"oprof/report/query"
	"oprof/store"
	"oprof/symbolize"
)

// host invents the seconds of a machine. Its samples are as noisy as real ones:
// they are counted at random, and the speed of the machine wanders by a tenth.
type host struct {
	*storetest.Recording
	rng   *rand.Rand
	speed float64
	wait  sample.EventID
}

var (
	shop = sample.Task{PID: 10, Exe: "/srv/1/shop", Build: "aa01", Cgroup: "/system.slice/shop.service"}
	db   = sample.Task{PID: 20, Exe: "/usr/bin/db"}
)

func (h *host) run(task sample.Task, cores float64, stack string) {
	mean := 100 * cores * h.speed
	if n := math.Round(mean + math.Sqrt(mean)*h.rng.NormFloat64()); n > 0 {
		h.Add(uint64(n), task, stack)
	}
}

var (
	onLock   = sample.Wait{State: sample.Interruptible, Call: 1 + 73}
	onSocket = sample.Wait{State: sample.Interruptible, Call: 1 + 45}
	onFutex  = sample.Wait{State: sample.Interruptible, Call: 1 + 202}
	onCPU    = sample.Wait{State: sample.Runnable}
)

func (h *host) block(task sample.Task, on sample.Wait, threads float64, stack string) {
	task.Wait = on
	h.Add(0, task, stack)
	slice := &h.Slices[len(h.Slices)-1]
	c := &slice.Counts[len(slice.Counts)-1]
	c.Event, c.Samples = h.wait, 1+uint64(1000*threads*(0.8+0.4*h.rng.Float64()))
	c.Weight = c.Samples * sample.WaitPeriod
	slice.Ledger(h.wait).Taken += c.Samples
}

// serve is the shop's usual second, at some multiple of its usual cost.
func (h *host) serve(task sample.Task, times float64) {
	h.run(task, 0.45*times, "main;serve;decode;hash")
	h.run(task, 0.05*times, "main;serve;price;validate;hash")
	h.run(task, 0.5*times, "main;serve;render;hash")
	h.block(task, onCPU, 0.05, "main;serve;render;hash")
}

func (h *host) usual() {
	h.serve(shop, 1)
	h.query()
}

func (h *host) query() {
	h.run(db, 0.4, "main;query;lookUp")
	h.block(db, onSocket, 4, "main;accept")
	h.block(db, onLock, 0.02, "main;query;lockRow")
}

func record(t *testing.T, seed uint64, seconds int, second func(h *host, n int)) *query.Reader {
	h := &host{Recording: storetest.NewRecording(), rng: rand.New(rand.NewPCG(seed, 1)), speed: 1}
	h.wait = h.Event(sample.Event{
		Name: sample.WaitEvent, Measure: sample.WaitTime, Unit: sample.Nanoseconds, Period: sample.WaitPeriod,
	})
	for n := range seconds {
		h.Second(int64(n)).Ledger(h.wait)
		h.speed = 1 + 0.8*(h.speed-1) + 0.04*h.rng.NormFloat64()
		second(h, n)
	}
	dir := t.TempDir()
	h.Write(t, dir)
	rd, err := query.Open(dir, symbolize.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { rd.Close() })
	return rd
}

func at(second int) time.Time { return time.Unix(storetest.Start+int64(second), 0) }

func during(from, to int) []string {
	return []string{fmt.Sprint("since:@", at(from).Unix()), fmt.Sprint("until:@", at(to).Unix())}
}

func ask(t *testing.T, rd *query.Reader, words ...string) (*Report, string) {
	t.Helper()
	sel, err := query.ParseSelection(words, "", "", at(1e6))
	if err != nil {
		t.Fatal(err)
	}
	report, err := Explain(rd, sel)
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	if err := Write(&text, report); err != nil {
		t.Fatal(err)
	}
	return report, text.String()
}

func TestPlantedCausesAreNamed(t *testing.T) {
	const seconds, from, to = 60, 30, 45
	newShop := shop
	newShop.PID, newShop.Exe, newShop.Build = 11, "/srv/2/shop", "bb02"
	renamed := newShop
	renamed.Exe = "/srv/shop-2"
	for name, c := range map[string]struct {
		incident   func(h *host)
		selectors  []string
		first      string // the program, the kind of waiting and the path
		says       []string
		onlyIfTold bool
		sameLoad   bool // so the baseline may reach into the incident
	}{
		"regression": {
			incident: func(h *host) {
				h.serve(newShop, 1)
				h.run(newShop, 0.37, "main;serve;price;validate;hash")
				h.query()
			},
			first: "/srv/2/shop running [main serve price validate hash]",
			says:  []string{"% more", "in unit shop.service", "new build bb02", "new process 11"},
		},
		"regression under another name": {
			incident: func(h *host) {
				h.serve(renamed, 1)
				h.run(renamed, 0.37, "main;serve;price;validate;hash")
				h.query()
			},
			first: "/srv/shop-2 running [main serve price validate hash]", says: []string{"in place of shop"},
		},
		"regression without a core to spare": {
			incident: func(h *host) {
				h.serve(shop, 1/1.37)
				h.run(shop, 0.37/1.37, "main;serve;price;validate;hash")
				h.query()
			},
			first: "/srv/1/shop running [main serve price validate hash]", says: []string{"validate went from"},
			sameLoad: true,
		},
		"more of the same": {
			incident: func(h *host) {
				h.serve(shop, 2)
				h.query()
			},
			first: "/srv/1/shop running [main serve",
		},
		"dropped index": {
			incident: func(h *host) {
				h.serve(shop, 0.1)
				h.run(db, 1.9, "main;query;scan")
				h.block(db, onLock, 3, "main;query;lockRow")
				h.block(db, onCPU, 2, "main;query;scan")
			},
			first: "/usr/bin/db running [main query scan]", says: []string{"probably an effect"},
		},
		"lock": {
			incident: func(h *host) {
				h.serve(shop, 0.05)
				h.block(shop, onSocket, 4, "main;serve;ask")
				h.block(db, onLock, 4, "main;query;lockTable")
			},
			first: "/usr/bin/db lock [main query lockTable]", says: []string{"db waited for a lock"},
		},
		"slow peer": {
			incident: func(h *host) {
				h.serve(shop, 0.05)
				h.block(shop, onSocket, 1, "main;serve;ask")
				h.query()
			},
			first: "/srv/1/shop io [main serve ask]", onlyIfTold: true,
		},
		"neighbour": {
			incident: func(h *host) {
				h.serve(shop, 0.6)
				h.block(shop, onCPU, 3, "main;serve;render;hash")
				h.run(sample.Task{PID: 30, Exe: "/bin/backup"}, 2, "main;deflate")
			},
			selectors: []string{"unit:shop"},
			first:     "/bin/backup running [main deflate]", says: []string{"not selected", "shop waited for a CPU"},
		},
		"only waiting": {
			incident: func(h *host) {
				h.serve(shop, 3)
				h.query()
				h.block(db, onLock, 1, "main;vacuum")
			},
			selectors: []string{"event:wait"}, first: "/usr/bin/db lock [main vacuum]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			rd := record(t, 1, seconds, func(h *host, n int) {
				if n >= from && n < to {
					c.incident(h)
				} else if n > 1 { // the load begins after the recording
					h.usual()
				}
			})
			for _, window := range [][]string{during(from, to), during(from+5, to-2), during(0, seconds), nil} {
				if c.onlyIfTold && (window == nil || window[0] == during(0, 0)[0]) {
					continue
				}
				report, text := ask(t, rd, append(window, c.selectors...)...)
				if len(report.Stretches) != 1 || len(report.Stretches[0].Causes) == 0 {
					t.Fatalf("%v:\n%s", window, text)
				}
				s := report.Stretches[0]
				first := fmt.Sprint(s.Causes[0].Program, " ", s.Causes[0].Wait, " ", s.Causes[0].Path)
				right := strings.HasPrefix(first, c.first) && (c.sameLoad || !s.BaselineUntil.After(at(from+2))) &&
					!s.Since.Before(at(from-2)) && !s.Until.After(at(to+2)) && strings.Count(text, "\n") <= 12
				for _, phrase := range c.says {
					right = right && strings.Contains(text, phrase)
				}
				if !right {
					t.Errorf("%v: first is %s; want %s and %q:\n%s", window, first, c.first, c.says, text)
				}
			}
		})
	}
}

// Every wait ends in the same library functions, which can fill a line by themselves.
func TestAWaitIsShownByTheProgramsOwnFunction(t *testing.T) {
	const libc = ";pthread_cond_wait@/lib/libc.so.6;__pthread_cond_wait_common@/lib/libc.so.6;" +
		"__futex_abstimed_wait_cancelable64@/lib/libc.so.6;__futex_abstimed_wait_common64@/lib/libc.so.6"
	for stack, place := range map[string]string{
		"runtime.goexit;main.audit;os.(*File).Sync;internal/poll.(*FD).Fsync;syscall.Fsync": "os.(*File).Sync < main.audit",
		"main;audit": "pthread_cond_wait < audit < main",
		"java.lang.Thread.run@Thread.java;Shop.audit@Shop.java;[monitorenter stub]@[jvm];ObjectMonitor::enter@/libjvm.so": "Shop.audit",
		"Shop.audit@Shop.java;java.util.Timer.cancel@Timer.java;jdk.internal.misc.Unsafe.park@Unsafe.java":                "java.util.Timer.cancel < Shop.audit",
		"audit@/lib/python3.12/site-packages/a.py;get@/lib/python3.12/queue.py;acquire@/lib/python3.12/threading.py;lock": "get < audit",
		"audit@/srv/a.js;execSync@node:child_process;spawnSync@node:internal/child_process;Spawn":                         "execSync < audit",
	} {
		rd := record(t, 1, 40, func(h *host, n int) {
			h.serve(shop, 1)
			if n >= 30 {
				h.block(db, onLock, 4, stack+libc)
			}
		})
		if _, text := ask(t, rd, during(30, 40)...); !strings.Contains(text, "audit ›") {
			t.Errorf("%s:\n%s", stack, text)
		}
		p, err := rd.Load(query.Selection{Events: []string{sample.WaitEvent}}, store.Stacks)
		if err != nil {
			t.Fatal(err)
		}
		if places := p.WaitPlaces(); places[query.WaitPlace{Kind: sample.WaitLock, Program: "db", Where: place}] == 0 {
			t.Errorf("the places are %v, want %s", places, place)
		}
	}
}

func TestOneHeavyFileInABuild(t *testing.T) {
	rd := record(t, 1, 60, func(h *host, n int) {
		compile := func(pid int, file string) {
			h.run(sample.Task{PID: int32(pid), Exe: "/lib/cc1", Arguments: "cc1\x00" + file}, 1, "main;compile")
		}
		compile(100+n, "small.c")
		if n >= 20 && n < 35 {
			compile(7, "heavy.c")
		} else {
			compile(200+n, "small.c")
		}
	})
	for _, window := range [][]string{during(20, 35), nil} {
		if _, text := ask(t, rd, window...); !strings.Contains(text, "process 7 took") || !strings.Contains(text, "cc1 heavy.c") {
			t.Errorf("%v:\n%s", window, text)
		}
	}
}

func TestAnUnchangedLoadHasNoCause(t *testing.T) {
	for name, second := range map[string]func(h *host, n int){
		"steady": func(h *host, _ int) { h.usual() },
		"light":  func(h *host, _ int) { h.serve(shop, 0.1) },
		"bursts": func(h *host, n int) {
			h.usual()
			if n%5 < 2 {
				h.run(db, 1, "main;checkpoint")
			}
		},
		"names lost": func(h *host, n int) {
			work, rest := "main;serve;hash", "main;pthread_cond_wait"
			if n >= 40 && n < 60 {
				work, rest = "?", "?"
			}
			h.run(shop, 1, work)
			h.block(shop, onFutex, 3, rest)
		},
		"ending": func(h *host, n int) {
			if n < 80 {
				h.usual()
			}
		},
	} {
		for seed := range uint64(5) {
			rd := record(t, seed, 90, second)
			for _, window := range [][]string{nil, during(0, 20), during(15, 25), during(40, 60), during(65, 80)} {
				if _, text := ask(t, rd, window...); !strings.Contains(text, "Nothing stands out from noise") {
					t.Errorf("%s, seed %d, %v:\n%s", name, seed, window, text)
				}
			}
		}
	}
}

func TestASpikeStandsOutFromTheTideAndFromHabits(t *testing.T) {
	const seconds, from, to = 3 * 3600, 7000, 7040
	rd := record(t, 1, seconds, func(h *host, n int) {
		h.run(shop, 2+math.Sin(2*math.Pi*float64(n)/seconds), "main;serve")
		if n%900 < 30 {
			h.run(sample.Task{PID: int32(n / 900), Exe: "/bin/rotate"}, 1, "main;compress")
		}
		if n >= from && n < to {
			h.run(db, 0.8, "main;vacuum")
		}
	})
	report, text := ask(t, rd)
	if len(report.Stretches) != 1 || report.Stretches[0].Causes[0].Program != db.Exe ||
		report.Stretches[0].Since.Sub(at(from)).Abs() > 10*time.Second {
		t.Error(text)
	}
}
