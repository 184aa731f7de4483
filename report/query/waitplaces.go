package query

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/store"
)

// WaitPlace is one way in which a program waits, or in wall time runs. Its strings
// are printable.
type WaitPlace struct {
	Kind    sample.WaitKind
	Program string // the base name
	// Where names the innermost functions that tell the place, joined by " < ".
	Where string
}

// WaitPlaces returns the nanoseconds of the profile's first series by place. Threads
// run, and wait for a CPU, all over a program, so those have one place for each: where
// they do so most.
func (p *Profile) WaitPlaces() map[WaitPlace]uint64 {
	places, anywhere := map[WaitPlace]uint64{}, map[WaitPlace]map[string]uint64{}
	namer := p.placeNamer()
	for c := range p.Counts {
		place := namer(c)
		if !place.Scattered() {
			places[place] += c.Weight
			continue
		}
		whole := place.Key()
		if anywhere[whole] == nil {
			anywhere[whole] = map[string]uint64{}
		}
		anywhere[whole][place.Where] += c.Weight
	}
	for place, weights := range anywhere {
		place.Where = largestFirst(weights)[0]
		if len(weights) > 1 {
			place.Where = "most in " + place.Where
		}
		for _, weight := range weights {
			places[place] += weight
		}
	}
	return places
}

// Scattered reports whether the place stands for all of a program's of its kind.
func (w WaitPlace) Scattered() bool {
	return w.Kind == sample.NotWaiting || w.Kind == sample.WaitRunQueue || w.Kind == sample.WaitThrottled
}

// Key returns what is the same for the place in any profile.
func (w WaitPlace) Key() WaitPlace {
	if w.Scattered() {
		w.Where = ""
	}
	return w
}

func (p *Profile) placeNamer() func(*sample.Count) WaitPlace {
	known, layers := map[sample.StackID]string{}, make([]Layer, len(p.Sites))
	for id := range layers {
		layers[id] = p.Layer(&p.Sites[id])
	}
	return func(c *sample.Count) WaitPlace {
		task := &p.Tasks[c.Task]
		where, ok := known[c.Stack]
		if !ok {
			where = p.where(c.Stack, layers)
			known[c.Stack] = where
		}
		if task.Wait.Kind == sample.WaitKernel && c.Stack != sample.NoStack {
			where = p.Sites[p.Leaf(c.Stack)].Lines[0].Function + " < " + where
		}
		return WaitPlace{task.Wait.Kind, printable.Text(BaseName(Program(task))), where}
	}
}

// where names a stack by its innermost functions outside the kernel. Of a standard
// library's it keeps the one that was called, and of a runtime's native ones none.
func (p *Profile) where(stack sample.StackID, layers []Layer) string {
	const most = 7
	path := p.Path(nil, stack)
	leaveOut := func(unwanted func(SiteID) bool) {
		if rest := slices.DeleteFunc(slices.Clone(path), unwanted); len(rest) > 0 {
			path = rest
		}
	}
	leaveOut(func(id SiteID) bool { return p.Sites[id].Frame.Kind == sample.Kernel })
	leaveOut(func(id SiteID) bool { return layers[id] < StandardLayer })
	isLibrary := func(id SiteID) bool { return layers[id] == SystemLayer || layers[id] == StandardLayer }
	if caller := slices.IndexFunc(path, func(id SiteID) bool { return !isLibrary(id) }); caller >= 0 {
		path = path[max(caller-1, 0):]
		for isLibrary(path[len(path)-1]) && p.Sites[path[len(path)-1]].Frame.Kind != sample.Marker {
			path = path[:len(path)-1]
		}
	}
	var names []string
	for _, id := range path {
		lines := p.Sites[id].Lines
		name := lines[len(lines)-1].Function
		if name == "_start" && len(names) > 0 || len(names) == most {
			break
		}
		names = append(names, ShortName(name))
		if name == "main" {
			break
		}
	}
	return strings.Join(names, " < ")
}

// LoadBefore returns the selection's profile for the stretch that precedes p and is as
// long, or nil if that was not observed.
func (rd *Reader) LoadBefore(sel Selection, p *Profile) *Profile {
	if sel.Since.IsZero() {
		return nil
	}
	sel.Since, sel.Until, sel.mayBeEmpty = p.Start.Add(-p.End.Sub(p.Start)), p.Start, true
	before, err := rd.Load(sel, store.Stacks)
	if err != nil || before.Observed < time.Second/2 {
		return nil
	}
	return before
}

// PresentWait is the threads of one process that waited in one place during a second.
type PresentWait struct {
	WaitPlace
	PID     int32
	Threads float64 // on average
	// For is how long one of them has been there without a break, or at least how long if Longer is set.
	For    time.Duration
	Longer bool
}

// PresentWaits returns the selected waits of the second before a time: first those
// that hold up work, and among them the heaviest. It looks back a minute for their beginnings.
func (rd *Reader) PresentWaits(sel Selection, at time.Time) ([]PresentWait, error) {
	const lookBack = 60
	type key struct {
		WaitPlace
		pid int32
	}
	type thread struct {
		key
		tid int32
	}
	sel.Events, sel.Since, sel.Until = []string{sample.WaitEvent}, at.Add(-lookBack*time.Second), at
	q := sel.plan(store.Stacks | store.Threads)
	q.Step = time.Second
	seconds := map[thread]*[lookBack]time.Duration{} // the last first
	result, err := rd.scanSelected(&sel, q, func(b *sample.Batch) error {
		namer := rd.Named(b).placeNamer()
		for _, slice := range b.Slices {
			age := at.Unix() - 1 - slice.Start
			for _, c := range slice.Counts {
				t := thread{key{namer(&c).Key(), b.Tasks[c.Task].PID}, b.Tasks[c.Task].TID}
				if seconds[t] == nil {
					seconds[t] = new([lookBack]time.Duration)
				}
				seconds[t][min(max(age, 0), lookBack-1)] += time.Duration(c.Weight)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	waits := map[key]PresentWait{}
	for t, weights := range seconds {
		w := waits[t.key]
		w.WaitPlace, w.PID = t.WaitPlace, t.pid
		w.Threads += weights[0].Seconds()
		// A pool's threads had their own TIDs at first.
		pool := seconds[thread{t.key, sample.Dropped}]
		whole := 0
		for whole < lookBack && (weights[whole] >= 980*time.Millisecond || pool != nil && pool[whole] > 0) {
			whole++
		}
		length := time.Duration(whole) * time.Second
		if whole < lookBack {
			length += weights[whole]
		}
		if length > w.For {
			w.For, w.Longer = length, !at.Add(-length-time.Second).After(result.Start) && whole > 0
		}
		waits[t.key] = w
	}
	present := slices.DeleteFunc(slices.Collect(maps.Values(waits)), func(w PresentWait) bool { return w.Threads < 0.01 })
	idle := func(w PresentWait) sample.WaitKind { return min(w.Kind/sample.WaitIO, 1) }
	slices.SortFunc(present, func(a, b PresentWait) int {
		return cmp.Or(cmp.Compare(idle(a), idle(b)), cmp.Compare(b.Threads, a.Threads),
			cmp.Compare(a.For, b.For), cmp.Compare(a.PID, b.PID), cmp.Compare(a.Where, b.Where))
	})
	return present, nil
}
