package query_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"oprof/internal/sample"
	"oprof/report/internal/storetest"
	"oprof/report/query"
	"oprof/store"
	"oprof/symbolize"
)

const podCgroup = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod0b2f7a11_2222_3333_4444_555566667777.slice"

// factsReader has a process for each power of two of samples, so that a total says which were selected.
func factsReader(t *testing.T) *query.Reader {
	const s = uint64(time.Second)
	underInit := sample.Ancestors("").With(1, 0)
	r := storetest.NewRecording()
	r.Second(0)
	r.Add(1, sample.Task{
		PID: 10, Started: s, Ancestors: underInit, Exe: "/bin/make", Parent: "/sbin/init", User: "ann", UID: 1000,
		Cgroup: "/user.slice/session-3.scope", Build: "aa11",
	}, "main;spawn")
	r.Add(2, sample.Task{ // its parent, 11, has no sample
		PID: 12, Started: 3 * s, Ancestors: underInit.With(10, s).With(11, 2*s), Exe: "/bin/cc1", Parent: "/bin/gcc",
		User: "ann", UID: 1000, Cgroup: "/user.slice/session-3.scope", Build: "bb22", Arguments: "cc1\x00big.c",
	}, "main;parse(int, char);lex")
	r.Second(1)
	r.Add(4, sample.Task{ // the PID is used again
		PID: 12, Started: 9 * s, Ancestors: underInit, Exe: "/bin/shop", Parent: "/sbin/init", User: "33", UID: 33,
		Cgroup: "/system.slice/shop.service/workers", Build: "cc33",
	}, "main;serve;lex")
	r.Add(8, sample.Task{
		PID: 20, Started: 9 * s, Ancestors: underInit.With(12, 9*s), Exe: "/bin/shop", User: "root",
		Cgroup: podCgroup + "/cri-containerd-db01.scope", Container: "db01", ContainerName: "web", Pod: "prod/web-0",
		Build: "dd44",
	}, "main;serve")
	r.Add(16, sample.Task{PID: 30, Exe: "/bin/old", Cgroup: "/docker/ee55", Container: "ee55"}, "main")
	dir := t.TempDir()
	r.Write(t, dir)
	rd, err := query.Open(dir, symbolize.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { rd.Close() })
	return rd
}

func parse(t *testing.T, words ...string) query.Selection {
	sel, err := query.ParseSelection(words, "", "", time.Now())
	if err != nil {
		t.Fatal(err)
	}
	return sel
}

func TestSelectorsOfFacts(t *testing.T) {
	rd := factsReader(t)
	for word, want := range map[string]uint64{
		"user:ann": 3, "user:1000": 3, "user:33,root": 12, "user:0": 8,
		"unit:shop": 4, "unit:shop.service": 4, "unit:user.slice": 3, "unit:session-*": 3,
		"container:web": 8, "container:prod/web-0/web": 8, "container:db01": 8, "container:e": 16,
		"pod:web-0": 8, "pod:prod/*": 8, "pod:pod/web-0": 8, "pod:0b2f7a11-2222-3333-4444-555566667777": 8,
		"tree:10": 3, "tree:11": 2, "tree:1": 15, "tree:20": 8,
		"build:BB": 2, "build:cc33,dd44": 12,
		"function:lex": 6, "function:serve,spawn": 13, "function:parse": 2, "function:parse(int, char)": 2, "function:s*": 13,
	} {
		totals, err := rd.Totals(parse(t, word))
		if err != nil {
			t.Fatalf("%s: %v", word, err)
		}
		leaves, err := rd.Load(parse(t, word), 0)
		if err != nil {
			t.Fatalf("%s: %v", word, err)
		}
		if a, b := totals.Series[0].Samples, leaves.Series[0].Samples; a != want || b != want || len(totals.Notes) > 0 {
			t.Errorf("%s selects %d and %d samples, want %d; notes: %q", word, a, b, want, totals.Notes)
		}
	}
	narrowed, err := parse(t, "exe:shop,make").And("function:lex")
	if err != nil {
		t.Fatal(err)
	}
	if totals, err := rd.Totals(narrowed); err != nil || totals.Series[0].Samples != 4 {
		t.Errorf("And selects %+v, %v", totals, err)
	}
	if p, err := rd.Load(parse(t, "tree:12"), store.Stacks); err != nil || !strings.Contains(p.Notes[0], "PID 12 was reused") {
		t.Errorf("no word of a reused root: %v", err)
	}
}

func TestNoMatchSaysWhatThereIs(t *testing.T) {
	rd := factsReader(t)
	for word, want := range map[string]string{
		"user:bob": "users: [unknown] (16), root (8), 33 (4), ann (3)", "unit:nginx": "shop.service (4)",
		"pod:web": "pods: prod/web-0 (8)", "container:db": "prod/web-0/web (8)", "build:f": "dd44 (8)",
		"function:SERV": "hold yours: serve (12)", "tree:99": "--group-by process",
	} {
		if _, err := rd.Totals(parse(t, word)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v; want %q", word, err, want)
		}
	}
}

func TestGroupsAgreeAndSelectThemselves(t *testing.T) {
	rd := factsReader(t)
	type rows = map[string]uint64
	for keys, want := range map[string]rows{
		"user,parent": {"ann init": 1, "ann gcc": 2, "33 init": 4, "root [unknown]": 8, "[unknown] [unknown]": 16},
		"process":     {"10 make": 1, "12 cc1 big.c": 2, "12 shop": 4, "20 shop": 8, "30 old": 16},
		"unit":        {"session-3.scope": 3, "shop.service": 4, "cri-containerd-db01.scope": 8, "[none]": 16},
		"container":   {"[none]": 7, "prod/web-0/web": 8, "ee55": 16},
		"pod":         {"[none]": 23, "prod/web-0": 8},
		"build":       {"aa11": 1, "bb22": 2, "cc33": 4, "dd44": 8, "[unknown]": 16},
		"Image, cpu":  {"make 0": 1, "cc1 0": 2, "shop 0": 12, "old 0": 16},
		"thread":      {"make": 1, "cc1": 2, "shop": 12, "old": 16},
	} {
		var sel query.Selection
		if err := sel.GroupBy.Set(keys); err != nil {
			t.Fatal(err)
		}
		totals, err1 := rd.Totals(sel)
		timeline, err2 := rd.Timeline(sel, time.Second)
		p, err3 := rd.Load(sel, 0)
		if err1 != nil || err2 != nil || err3 != nil {
			t.Fatal(keys, err1, err2, err3)
		}
		got := []rows{{}, {}, {}}
		for _, row := range totals.Rows[0] {
			got[0][row.Label()] += row.Samples
			if word := row.Group[0].Selector; word != "" && len(row.Group) == 1 && row.Group[0].PID != 12 {
				if own, err := rd.Totals(parse(t, word)); err != nil || own.Series[0].Samples != row.Samples {
					t.Errorf("%s does not select its %d samples: %v", word, row.Samples, err)
				}
			}
		}
		for _, row := range timeline.Programs {
			got[1][row.Name] += row.Samples
		}
		groups, of := p.GroupBy(sel.GroupBy)
		for c := range p.Counts {
			got[2][groups[of(c)].Label()] += c.Samples
		}
		if diff := cmp.Diff([]rows{want, want, want}, got); diff != "" {
			t.Errorf("by %s, in totals, a timeline and a profile: %s", keys, diff)
		}
	}
}
