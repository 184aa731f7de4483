package query

import (
	"path"
	"slices"
	"strings"

	"oprof/internal/sample"
	"oprof/internal/units"
)

// Selector returns the printable word that selects value, whatever characters
// it holds, under a tag such as "exe" or "comm".
func Selector(tag, value string) string {
	value = strings.ReplaceAll(units.QuotePattern(value), ",", `\,`)
	if rest, ok := strings.CutSuffix(value, " "); ok && rest != "" {
		value = rest + `\ `
	}
	if strings.HasPrefix(value, " ") {
		value = `\` + value
	}
	return tag + ":" + value
}

// MatchPath reports whether any of the patterns matches a path or its base name.
func MatchPath(patterns []string, file string) bool {
	return units.MatchAny(patterns, file) || units.MatchAny(patterns, BaseName(file))
}

// BaseName returns the last part of a path. Names in brackets are kept whole.
func BaseName(file string) string {
	if !strings.HasPrefix(file, "/") {
		return file
	}
	return path.Base(file)
}

// Program returns the path of a task's program. A kernel thread is named in
// brackets, without the part that tells its per-CPU copies apart.
func Program(t *sample.Task) string {
	switch {
	case t.Idle:
		return "[idle]"
	case t.Exe != "":
		return t.Exe
	case t.Comm == "":
		return sample.UnknownPath
	case t.Comm == sample.OutsiderComm:
		return t.Comm
	}
	name, _, _ := strings.Cut(t.Comm, "/")
	return "[" + name + "]"
}

func among[T comparable](list []T, v T) bool { return len(list) == 0 || slices.Contains(list, v) }

func (s *Selection) matchTask(t *sample.Task) bool {
	if t.Waits() {
		return s.Waiting() && s.matchThread(t)
	}
	return (!s.OnlyWaiting() || s.wall()) && s.matchThread(t)
}

func (s *Selection) matchThread(t *sample.Task) bool {
	for i := range s.also {
		if !s.also[i].matchThread(t) {
			return false
		}
	}
	return (s.Idle || !t.Idle) &&
		among(s.PIDs, int(t.PID)) && among(s.TIDs, int(t.TID)) &&
		(len(s.Comms) == 0 || units.MatchAny(s.Comms, t.Comm)) &&
		(len(s.Programs) == 0 || MatchPath(s.Programs, Program(t))) &&
		(len(s.ExcludeImages) == 0 || !MatchPath(s.ExcludeImages, Program(t))) &&
		(len(s.Cgroups) == 0 || s.matchCgroup(t.Cgroup)) &&
		(len(s.Labels) == 0 || s.matchLabels(t)) &&
		s.matchFacts(t)
}

func (s *Selection) matchCgroup(cgroup string) bool {
	for cgroup = path.Clean("/" + cgroup); ; cgroup = path.Dir(cgroup) {
		// A unit is usually known by its own name, not by its slices'.
		if units.MatchAny(s.Cgroups, cgroup) || cgroup != "/" && units.MatchAny(s.Cgroups, "/"+path.Base(cgroup)) {
			return true
		}
		if cgroup == "/" {
			return false
		}
	}
}

// matchEvent holds for every counted event, which is shown beside whichever
// samples were chosen.
func (s *Selection) matchEvent(e *sample.Event) bool {
	switch {
	case e.Measure == sample.WaitTime:
		return s.Waiting() && !s.wall()
	case e.Measure == sample.WallTime:
		return true
	case s.OnlyWaiting():
		return e.Counted
	}
	name := strings.ToLower(e.Name)
	bare, _, _ := strings.Cut(name, ":") // event:cycles also finds cycles:u
	named := len(s.Events) == 0 || slices.ContainsFunc(s.Events, func(p string) bool {
		p = strings.ToLower(p)
		return units.Match(p, name) || units.Match(p, bare)
	})
	return e.Counted || named && among(s.Periods, e.Period) && among(s.UnitMasks, e.UnitMask)
}

// byID reports whether the selection names processes or threads by number.
func (s *Selection) byID() bool {
	return s.any(func(s *Selection) bool { return len(s.PIDs)+len(s.TIDs)+len(s.Trees) > 0 })
}

// byStack reports whether the selection may look at any frame of a sample's stack.
func (s *Selection) byStack() bool {
	return s.Waiting() || s.any(func(s *Selection) bool { return len(s.Functions)+len(s.Builds) > 0 })
}

// byImage reports whether the selection looks at the image of a sample's leaf frame.
func (s *Selection) byImage() bool {
	return s.OwnCode || s.any(func(s *Selection) bool { return len(s.Images)+len(s.ExcludeImages)+len(s.Libraries) > 0 })
}

// filter removes from a batch the ledgers and counts of other events, and the
// counts in other images. It leaves tasks and CPUs to the store's query.
func (s *Selection) filter(b *sample.Batch) {
	events := make([]bool, len(b.Events))
	for i := range b.Events {
		events[i] = s.matchEvent(&b.Events[i])
	}
	var images *imageFilter
	if s.byImage() {
		images = s.imageFilter(b)
	} else if !slices.Contains(events, false) {
		return
	}
	for i := range b.Slices {
		slice := &b.Slices[i]
		slice.Ledgers = slices.DeleteFunc(slice.Ledgers, func(l sample.Ledger) bool { return !events[l.Event] })
		slice.Counts = slices.DeleteFunc(slice.Counts, func(c sample.Count) bool {
			return !events[c.Event] || images != nil && !images.keeps(&c)
		})
	}
}

// imageFilter applies the selectors of images to the counts of one batch.
type imageFilter struct {
	batch   *sample.Batch
	ownCode bool
	// programs is set for the tasks whose program satisfies Selection.Images.
	programs []bool
	images   []imageMatch
	noImage  imageMatch // for a sample without frames
	also     []*imageFilter
}

type imageMatch struct {
	allowed bool // by Libraries and ExcludeImages
	chosen  bool // by Images
}

func (s *Selection) imageFilter(b *sample.Batch) *imageFilter {
	match := func(file string) imageMatch {
		return imageMatch{
			allowed: (len(s.Libraries) == 0 || MatchPath(s.Libraries, file)) && !MatchPath(s.ExcludeImages, file),
			chosen:  len(s.Images) == 0 || MatchPath(s.Images, file),
		}
	}
	f := &imageFilter{batch: b, ownCode: s.OwnCode, noImage: match(sample.UnknownPath)}
	for _, img := range b.Images {
		f.images = append(f.images, match(img.Path))
	}
	for i := range b.Tasks {
		f.programs = append(f.programs, MatchPath(s.Images, Program(&b.Tasks[i])))
	}
	for i := range s.also {
		f.also = append(f.also, s.also[i].imageFilter(b))
	}
	return f
}

func (f *imageFilter) keeps(c *sample.Count) bool {
	for _, more := range f.also {
		if !more.keeps(c) {
			return false
		}
	}
	match, file := f.noImage, ""
	if leaf := f.batch.Node(c.Stack).Frame; c.Stack != sample.NoStack && leaf.Kind != sample.Marker {
		match, file = f.images[leaf.Image], f.batch.Images[leaf.Image].Path
	}
	if f.ownCode && file != f.batch.Tasks[c.Task].Exe {
		return false
	}
	return match.allowed && (match.chosen || f.programs[c.Task])
}

// Wanted reports whether a function passes lists of names and patterns to
// include and to exclude. A C++ name also matches without its parameters.
func Wanted(line *sample.Line, include, exclude []string) bool {
	matches := func(patterns []string) bool {
		bare, _, _ := strings.Cut(line.Function, "(")
		return units.MatchAny(patterns, line.Function) || units.MatchAny(patterns, bare) ||
			units.MatchAny(patterns, ShortName(line.Function)) ||
			line.SystemName != "" && units.MatchAny(patterns, line.SystemName)
	}
	return (len(include) == 0 || matches(include)) && (len(exclude) == 0 || !matches(exclude))
}
