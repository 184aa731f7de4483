package query

import (
	"path"
	"slices"
	"strings"

	"oprof/internal/printable"
	"oprof/internal/sample"
)

// Glob reports whether s is pattern, or matches it as a shell pattern in which
// * and ? also stand for slashes. A pattern with a backslash may describe s as
// reports print it.
func Glob(pattern, s string) bool {
	return glob(pattern, s) || strings.Contains(pattern, `\`) && glob(pattern, printable.Text(s))
}

func glob(pattern, s string) bool {
	if pattern == s || isName(pattern) {
		return pattern == s
	}
	matched, _ := path.Match(strings.ReplaceAll(pattern, "/", "\x00"), strings.ReplaceAll(s, "/", "\x00")) // a malformed pattern is only a name
	return matched
}

// isName reports whether a pattern stands only for itself. One wholly in
// brackets, such as [kernel], is a name and not a set of letters.
func isName(pattern string) bool {
	return !strings.ContainsAny(pattern, "*?[") || strings.LastIndexByte(pattern, '[') == 0 && strings.HasSuffix(pattern, "]")
}

// Selector returns the printable word that selects value, whatever characters
// it holds, under a tag such as "exe" or "comm".
func Selector(tag, value string) string {
	if value = printable.Text(value); !isName(value) {
		value = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(value)
	}
	return tag + ":" + strings.ReplaceAll(value, ",", `\,`)
}

// GlobAny reports whether any of the patterns matches s.
func GlobAny(patterns []string, s string) bool {
	return slices.ContainsFunc(patterns, func(p string) bool { return Glob(p, s) })
}

// MatchPath reports whether any of the patterns matches a path or its base name.
func MatchPath(patterns []string, file string) bool {
	return GlobAny(patterns, file) || GlobAny(patterns, BaseName(file))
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
	return (s.Idle || !t.Idle) &&
		among(s.PIDs, int(t.PID)) && among(s.TIDs, int(t.TID)) &&
		(len(s.Comms) == 0 || GlobAny(s.Comms, t.Comm)) &&
		(len(s.Programs) == 0 || MatchPath(s.Programs, Program(t))) &&
		(len(s.ExcludeImages) == 0 || !MatchPath(s.ExcludeImages, Program(t))) &&
		(len(s.Cgroups) == 0 || s.matchCgroup(t.Cgroup)) &&
		(len(s.Containers) == 0 || s.matchContainer(t.Container))
}

func (s *Selection) matchCgroup(cgroup string) bool {
	for cgroup = path.Clean("/" + cgroup); ; cgroup = path.Dir(cgroup) {
		// A unit is usually known by its own name, not by its slices'.
		if GlobAny(s.Cgroups, cgroup) || cgroup != "/" && GlobAny(s.Cgroups, "/"+path.Base(cgroup)) {
			return true
		}
		if cgroup == "/" {
			return false
		}
	}
}

func (s *Selection) matchContainer(id string) bool {
	return id != "" && slices.ContainsFunc(s.Containers, func(p string) bool { return strings.HasPrefix(id, p) || Glob(p, id) })
}

// matchEvent holds for every counted event, which is shown beside whichever
// samples were chosen.
func (s *Selection) matchEvent(e *sample.Event) bool {
	name := strings.ToLower(e.Name)
	bare, _, _ := strings.Cut(name, ":") // event:cycles also finds cycles:u
	named := len(s.Events) == 0 || slices.ContainsFunc(s.Events, func(p string) bool {
		p = strings.ToLower(p)
		return Glob(p, name) || Glob(p, bare)
	})
	return e.Counted || named && among(s.Periods, e.Period) && among(s.UnitMasks, e.UnitMask)
}

// byImage reports whether the selection looks at the image that a sample struck.
func (s *Selection) byImage() bool {
	return s.OwnCode || len(s.Images)+len(s.ExcludeImages)+len(s.Libraries) > 0
}

// filter applies a selection to the counts of one batch.
type filter struct {
	batch   *sample.Batch
	byImage bool
	ownCode bool
	events  []bool
	// programs is set for the tasks whose program satisfies Selection.Images.
	programs []bool
	images   []imageVerdict
	noImage  imageVerdict // for a sample without frames
}

type imageVerdict struct {
	allowed bool // by Libraries and ExcludeImages
	chosen  bool // by Images
}

// filter leaves tasks and CPUs to the store's query.
func (s *Selection) filter(b *sample.Batch) *filter {
	f := &filter{batch: b, byImage: s.byImage(), ownCode: s.OwnCode}
	for i := range b.Events {
		f.events = append(f.events, s.matchEvent(&b.Events[i]))
	}
	if !f.byImage {
		return f
	}
	verdict := func(file string) imageVerdict {
		return imageVerdict{
			allowed: (len(s.Libraries) == 0 || MatchPath(s.Libraries, file)) && !MatchPath(s.ExcludeImages, file),
			chosen:  len(s.Images) == 0 || MatchPath(s.Images, file),
		}
	}
	f.noImage = verdict(sample.UnknownPath)
	for _, img := range b.Images {
		f.images = append(f.images, verdict(img.Path))
	}
	for i := range b.Tasks {
		f.programs = append(f.programs, MatchPath(s.Images, Program(&b.Tasks[i])))
	}
	return f
}

func (f *filter) keeps(c *sample.Count) bool {
	if !f.byImage || !f.events[c.Event] {
		return f.events[c.Event]
	}
	verdict, file := f.noImage, ""
	if leaf := f.batch.Stacks[c.Stack].Frame; c.Stack != sample.NoStack && leaf.Kind != sample.Marker {
		verdict, file = f.images[leaf.Image], f.batch.Images[leaf.Image].Path
	}
	if f.ownCode && file != f.batch.Tasks[c.Task].Exe {
		return false
	}
	return verdict.allowed && (verdict.chosen || f.programs[c.Task])
}

// Wanted reports whether a function passes lists of names and patterns to
// include and to exclude. A C++ name also matches without its parameters.
func Wanted(line *sample.Line, include, exclude []string) bool {
	matches := func(patterns []string) bool {
		bare, _, _ := strings.Cut(line.Function, "(")
		return GlobAny(patterns, line.Function) || GlobAny(patterns, bare) || line.SystemName != "" && GlobAny(patterns, line.SystemName)
	}
	return (len(include) == 0 || matches(include)) && (len(exclude) == 0 || !matches(exclude))
}
