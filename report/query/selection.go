// Package query turns a selection of stored samples into a named profile, with
// the caveats that its reader should know. Every report is drawn from it.
package query

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/agnivade/levenshtein"

	"oprof/internal/sample"
)

// maxRange bounds how many numbers one "cpu:A-B" may stand for.
const maxRange = 1 << 16

// Selection says which samples a report is about. The values of one field are
// alternatives, all fields must hold, and an empty field holds for everything.
// Strings are names or shell patterns in which * also matches a slash.
type Selection struct {
	Archive         string   // a file to read in place of the session directory
	Sessions        []string // empty: the current one, or an archive's
	ExcludeSessions []string
	Since, Until    time.Time // zero: unbounded
	Idle            bool      // include the kernel's idle loop
	// Waits keeps these kinds of waiting. Like the events wait and wall, it asks for waiting time.
	Waits []sample.WaitKind

	// Images matches a sample by its program or by the image of its leaf frame,
	// Libraries by the latter alone and Programs by the former alone. A
	// pattern without a slash is matched against the base name.
	Images, ExcludeImages, Libraries, Programs []string
	// OwnCode keeps only the samples whose leaf frame is in their program's own image.
	OwnCode bool
	// InterpreterFrames keeps the dispatch frames of an interpreter among its functions.
	InterpreterFrames bool
	// Coarse says that the report shows no address or line, and tells tasks apart only
	// by program and by GroupBy. The store can then answer from its summaries.
	Coarse bool

	Events             []string
	Periods, UnitMasks []uint64
	CPUs, PIDs, TIDs   []int
	Comms              []string
	Cgroups            []string // with their descendants
	Containers         []string // names, IDs or their beginnings
	Users, Units, Pods []string
	Labels             []string // KEY=VALUE, of the samples in a pprof file
	Trees              []int    // processes, with their descendants
	Builds             []string // build IDs or their beginnings; matched as Images are
	Functions          []string // anywhere on the stack

	// NoArguments leaves out command lines, for an output that others may see.
	NoArguments bool

	// GroupBy is how the samples are to be told apart. Whatever is read keeps the detail for it.
	GroupBy Keys

	// also holds the selectors of [Selection.And]. Whatever matches tasks or code must consult them.
	also []Selection

	words      []string // as typed, for messages
	anyFormat  bool     // Archive may be another profiler's file
	mayBeEmpty bool     // a time that was observed needs no samples
}

// tags maps each selector's tag to the way it takes one value.
var tags = map[string]func(s *Selection, value string) error{
	"session":         func(s *Selection, v string) error { return addPattern(&s.Sessions, v) },
	"session-exclude": func(s *Selection, v string) error { return addPattern(&s.ExcludeSessions, v) },
	"image":           func(s *Selection, v string) error { return addPath(&s.Images, v) },
	"image-exclude":   func(s *Selection, v string) error { return addPath(&s.ExcludeImages, v) },
	"lib-image":       func(s *Selection, v string) error { return addPath(&s.Libraries, v) },
	"exe":             func(s *Selection, v string) error { return addPath(&s.Programs, v) },
	"event":           func(s *Selection, v string) error { return addPattern(&s.Events, strings.ToLower(v)) },
	"wait":            func(s *Selection, v string) error { return addWaitKind(&s.Waits, v) },
	"count":           func(s *Selection, v string) error { return addNumber(&s.Periods, v) },
	"unit-mask":       func(s *Selection, v string) error { return addNumber(&s.UnitMasks, v) },
	"cpu":             func(s *Selection, v string) error { return addRange(&s.CPUs, v) },
	"tgid":            func(s *Selection, v string) error { return addRange(&s.PIDs, v) },
	"pid":             func(s *Selection, v string) error { return addRange(&s.PIDs, v) },
	"tid":             func(s *Selection, v string) error { return addRange(&s.TIDs, v) },
	"comm":            func(s *Selection, v string) error { return addComm(&s.Comms, v) },
	"cgroup":          func(s *Selection, v string) error { return addPattern(&s.Cgroups, cgroupPath(v)) },
	"container":       func(s *Selection, v string) error { return addPattern(&s.Containers, containerID(v)) },
	"user":            func(s *Selection, v string) error { return addPattern(&s.Users, v) },
	"unit":            func(s *Selection, v string) error { return addPattern(&s.Units, v) },
	"pod":             func(s *Selection, v string) error { return addPattern(&s.Pods, strings.TrimPrefix(v, "pod/")) },
	"tree":            func(s *Selection, v string) error { return addRange(&s.Trees, v) },
	"build":           func(s *Selection, v string) error { return addBuild(&s.Builds, v) },
	"label":           func(s *Selection, v string) error { return addLabel(&s.Labels, v) },
	"function":        func(s *Selection, v string) error { return addPattern(&s.Functions, v) },
}

// ParseSelection reads selectors of the form tag:value,value and bare paths.
// since and until are times as [ParseWindow] takes them, or empty; the
// selectors since: and until: override them.
func ParseSelection(words []string, since, until string, now time.Time) (Selection, error) {
	var s Selection
	for i, word := range words {
		tag, typed := splitSelector(word)
		value := unquoted(typed)
		var err error
		switch {
		case value == "" && word != "" && i+1 < len(words) && !strings.Contains(words[i+1], ":"):
			err = fmt.Errorf("it has no value; if you meant %s:%s, put no space after the colon", tag, words[i+1])
		case value == "":
			err = errors.New("it has no value")
		case tag == "since":
			since = value
			continue
		case tag == "until":
			until = value
			continue
		case isFileTag(tag) && s.Archive != "" && s.Archive != expandHome(value):
			err = errors.New("a report reads one archive or file; use diff to compare two")
		case isFileTag(tag):
			s.Archive, s.anyFormat = expandHome(value), tag == "file"
			continue
		default:
			err = s.add(tag, value)
		}
		if tag == "comm" && typed != value {
			s.Comms = append(s.Comms, typed) // a thread's name can really have spaces or quotes around it
		}
		if err != nil {
			return Selection{}, fmt.Errorf("selector %q: %w", word, err)
		}
		s.words = append(s.words, word)
	}
	var err error
	s.Since, s.Until, err = ParseWindow(since, until, now)
	return s, err
}

func knownTags() []string {
	known := append(slices.Collect(maps.Keys(tags)), "archive", "file", "since", "until")
	slices.Sort(known)
	return known
}

// splitSelector splits tag:value, or tag=value for a known tag. Any other word
// is the path of an image.
func splitSelector(word string) (tag, value string) {
	if inner := unquoted(word); inner != strings.TrimSpace(word) {
		word = inner
	}
	at := strings.IndexAny(word, ":=")
	if at < 0 {
		return "image", word
	}
	tag = strings.ToLower(strings.TrimSpace(word[:at]))
	if slices.Contains(knownTags(), tag) || word[at] == ':' && !strings.Contains(tag, "/") {
		return tag, word[at+1:]
	}
	return "image", word
}

// unquoted removes the spaces and quotes that a value brings along when it is
// pasted, or passed without a shell. A space after a backslash stays.
func unquoted(value string) string {
	value = trimmed(value)
	for _, pair := range [][2]string{{`"`, `"`}, {"'", "'"}, {"“", "”"}, {"‘", "’"}} {
		rest, opens := strings.CutPrefix(value, pair[0])
		inner, closes := strings.CutSuffix(rest, pair[1])
		if opens && closes && !strings.Contains(inner, pair[1]) {
			return trimmed(inner)
		}
	}
	return value
}

func trimmed(value string) string {
	blank := func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' }
	value = strings.TrimLeftFunc(value, blank)
	short := strings.TrimRightFunc(value, blank)
	if strings.HasSuffix(short, `\`) && strings.HasPrefix(value[len(short):], " ") {
		return short + " "
	}
	return short
}

// expandHome does for ~/ what a shell does only at the start of a word.
func expandHome(name string) string {
	rest, ok := strings.CutPrefix(name, "~/")
	home, err := os.UserHomeDir()
	if !ok || err != nil {
		return name
	}
	return filepath.Join(home, rest)
}

func (s *Selection) add(tag, list string) error {
	take, ok := tags[tag]
	if !ok {
		known := knownTags()
		nearest := slices.MinFunc(known, func(a, b string) int {
			return cmp.Compare(levenshtein.ComputeDistance(tag, a), levenshtein.ComputeDistance(tag, b))
		})
		if levenshtein.ComputeDistance(tag, nearest) <= 2 {
			return fmt.Errorf("unknown tag; did you mean %s:?", nearest)
		}
		return fmt.Errorf("unknown tag; the tags are %s", strings.Join(known, ", "))
	}
	values := splitList(list)
	if tag == "event" && strings.Contains(list, "=") {
		values = []string{list} // cpu/event=0xc0,umask=1/
	}
	if tag == "function" {
		values = splitFunctions(list)
	}
	if len(values) == 0 {
		return errors.New("it has no value")
	}
	for _, v := range values {
		if err := take(s, v); err != nil {
			return err
		}
	}
	return nil
}

// splitList splits at commas and line ends. A backslash makes a comma or a space
// part of a value.
func splitList(list string) []string {
	list = strings.NewReplacer(`\,`, "\x00", "\n", ",").Replace(list)
	unescape := strings.NewReplacer("\x00", ",", `\ `, " ")
	var values []string
	for v := range strings.SplitSeq(list, ",") {
		if v := unquoted(v); v != "" {
			values = append(values, unescape.Replace(v))
		}
	}
	return values
}

// addComm adds a thread's name, and what the kernel keeps of a long one.
func addComm(list *[]string, name string) error {
	const longest = 15 // TASK_COMM_LEN, less the NUL
	*list = append(*list, name)
	if len(name) > longest && !strings.ContainsAny(name, `*?[\`) {
		*list = append(*list, name[:longest])
	}
	return nil
}

func addPattern(list *[]string, pattern string) error {
	*list = append(*list, pattern)
	return nil
}

// addPath adds a path as typed and as the kernel would have reported it:
// absolute, with links resolved. A bare name is also looked for in PATH, so
// that python3 finds python3.11.
func addPath(list *[]string, name string) error {
	name = expandHome(name)
	*list = append(*list, name)
	switch name {
	case "vmlinux", "no-vmlinux", "kallsyms", "/proc/kallsyms", "kernel":
		*list = append(*list, sample.KernelPath)
	}
	if strings.HasPrefix(name, "*") {
		return nil
	}
	if !strings.Contains(name, "/") {
		found, err := exec.LookPath(name)
		if err != nil {
			return nil // then it is just a base name
		}
		name = found
	}
	abs, err := filepath.Abs(name)
	if err != nil {
		return err
	}
	*list = append(*list, abs)
	if resolved, err := filepath.EvalSymlinks(abs); err == nil {
		*list = append(*list, resolved)
	}
	return nil
}

func addNumber(list *[]uint64, text string) error {
	if strings.EqualFold(text, "all") {
		return nil
	}
	n, err := strconv.ParseUint(text, 0, 64)
	if err != nil {
		return fmt.Errorf("%q is not a number or \"all\"", text)
	}
	*list = append(*list, n)
	return nil
}

func addRange(list *[]int, text string) error {
	if strings.EqualFold(text, "all") {
		return nil
	}
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, err1 := strconv.ParseUint(from, 10, 31)
	last, err2 := strconv.ParseUint(to, 10, 31)
	if err1 != nil || err2 != nil || last < first {
		return fmt.Errorf("%q is not a number, a range such as 0-3, or \"all\"", text)
	}
	if uint64(len(*list))+last-first >= maxRange {
		return fmt.Errorf("it names more than %d numbers", maxRange)
	}
	for n := first; n <= last; n++ {
		*list = append(*list, int(n))
	}
	return nil
}

// cgroupPath spells a cgroup as /proc/PID/cgroup does.
func cgroupPath(v string) string {
	if strings.HasPrefix(v, "*") {
		return v
	}
	v = strings.TrimPrefix(v, "0::")
	return path.Clean("/" + strings.TrimPrefix(v, "/sys/fs/cgroup"))
}

// containerID drops the "containerd://" that Kubernetes puts before an ID.
func containerID(v string) string {
	if _, id, ok := strings.Cut(v, "://"); ok {
		v = id
	}
	return strings.ToLower(v)
}
