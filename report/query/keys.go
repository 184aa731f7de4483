package query

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"oprof/internal/printable"
	"oprof/internal/sample"
	"oprof/store"
)

// Key is something that samples can be grouped by, as users spell it.
type Key string

// The keys.
const (
	ByProgram   Key = "program"
	ByProcess   Key = "process"
	ByThread    Key = "thread" // the thread's name
	ByUser      Key = "user"
	ByParent    Key = "parent" // the parent's program
	ByCgroup    Key = "cgroup"
	ByUnit      Key = "unit"
	ByContainer Key = "container"
	ByPod       Key = "pod"
	ByImage     Key = "image" // that of the innermost frame
	ByBuild     Key = "build" // the program's
	ByCPU       Key = "cpu"
	ByWait      Key = "wait" // selects waiting, unless an event is named
)

// Keys is a list of keys. It is a flag's value.
type Keys []Key

// AllKeys lists every key.
var AllKeys = Keys{
	ByProgram, ByProcess, ByThread, ByUser, ByParent, ByCgroup, ByUnit, ByContainer, ByPod, ByImage, ByBuild, ByCPU, ByWait,
}

// keyOfTag takes a selector's tag for the key that it stands for.
var keyOfTag = map[string]Key{"exe": ByProgram, "pid": ByProcess, "tgid": ByProcess, "comm": ByThread}

// Set adds the keys of a list such as "user,program".
func (k *Keys) Set(list string) error {
	words := splitList(strings.ToLower(unquoted(list)))
	if len(words) == 0 {
		return fmt.Errorf("name at least one key of %s", AllKeys.join(", "))
	}
	for _, word := range words {
		key := cmp.Or(keyOfTag[word], Key(word))
		if !AllKeys.Has(key) {
			return fmt.Errorf("%q is no key; the keys are %s", word, AllKeys.join(", "))
		}
		if !k.Has(key) {
			*k = append(*k, key)
		}
	}
	return nil
}

func (k Keys) String() string { return k.join(",") }

// Type names the flag's value in its help.
func (Keys) Type() string { return "KEY,..." }

// Has reports whether key is in the list.
func (k Keys) Has(key Key) bool { return slices.Contains(k, key) }

func (k Keys) join(separator string) string {
	words := make([]string, len(k))
	for i, key := range k {
		words[i] = string(key)
	}
	return strings.Join(words, separator)
}

func (k Keys) orProgram() Keys {
	if len(k) == 0 {
		return Keys{ByProgram}
	}
	return k
}

// detail returns what the store must keep for these keys, other than frames.
func (k Keys) detail() (detail store.Detail) {
	if k.Has(ByProcess) {
		detail |= store.Threads
	}
	if k.Has(ByCPU) {
		detail |= store.CPUs
	}
	return detail
}

// The values of samples that a key does not apply to, or whose value was not recorded.
const (
	None    = "[none]"
	Unknown = sample.UnknownPath
)

// Value is what the samples of a group have in common under one key. Its strings are printable.
type Value struct {
	Key Key
	// Name is the value in full, such as a path. Label is a short form for a narrow column.
	Name, Label string
	// Selector keeps the samples that have this value. It is empty if none does.
	Selector string

	// A process has these too. Its Name is its PID and its program, and its Label has its arguments.
	PID                int32
	Program, Arguments string

	Wait sample.WaitKind // for [ByWait]
}

// taskName returns the raw value of a key that a task alone decides, other than [ByProcess].
func taskName(key Key, t *sample.Task) string {
	switch key {
	case ByThread:
		return cmp.Or(t.Comm, Unknown)
	case ByUser:
		if t.User == "" && (t.Exe == "" || t.Exe == sample.InterruptsComm) {
			return None
		}
		return cmp.Or(t.User, Unknown)
	case ByParent:
		return cmp.Or(t.Parent, Unknown)
	case ByCgroup:
		return cmp.Or(t.Cgroup, "/")
	case ByUnit:
		return cmp.Or(unitOf(t.Cgroup), None)
	case ByContainer:
		return cmp.Or(containerOf(t), None)
	case ByPod:
		return cmp.Or(t.Pod, podUID(t.Cgroup), None)
	case ByBuild:
		if t.Exe == "" || t.Exe == sample.InterruptsComm {
			return None
		}
		return cmp.Or(t.Build, Unknown)
	case ByWait:
		return t.Wait.Kind.String()
	}
	return Program(t)
}

// tagOfKey gives the selector for each key that has one.
var tagOfKey = map[Key]string{
	ByProgram: "exe", ByThread: "comm", ByUser: "user", ByCgroup: "cgroup", ByUnit: "unit", ByContainer: "container",
	ByPod: "pod", ByImage: "lib-image", ByBuild: "build", ByCPU: "cpu", ByWait: "wait",
}

// newValue describes a raw value of any key but [ByProcess].
func newValue(key Key, name string) Value {
	const idLength, shortID = 32, 12
	v := Value{Key: key, Name: printable.Text(name)}
	v.Label = v.Name
	selects := name != None && name != Unknown
	switch key {
	case ByProgram, ByImage, ByParent:
		v.Label, selects = printable.Text(BaseName(name)), key != ByParent
	case ByBuild, ByContainer:
		if len(name) >= idLength && strings.Trim(strings.TrimPrefix(name, "sha256-"), "0123456789abcdef") == "" {
			v.Label = name[:shortID]
		}
	case ByWait:
		v.Wait = sample.WaitKind(slices.Index(sample.WaitKindNames, name))
		selects = v.Wait != sample.NotWaiting
	}
	if selects {
		v.Selector = Selector(tagOfKey[key], name)
	}
	return v
}

// unitOf returns the innermost systemd unit in a cgroup's path that can hold processes, or "".
func unitOf(cgroup string) string {
	for _, part := range slices.Backward(strings.Split(cgroup, "/")) {
		if isUnit(part) {
			return part
		}
	}
	return ""
}

func isUnit(name string) bool {
	return slices.Contains([]string{".service", ".scope", ".socket", ".mount", ".swap"}, path.Ext(name))
}

// containerOf returns a task's container by its name, within its pod if it has one, or else by its ID.
func containerOf(t *sample.Task) string {
	if t.Pod != "" && t.ContainerName != "" {
		return t.Pod + "/" + t.ContainerName
	}
	return cmp.Or(t.ContainerName, t.Container)
}

// A pod's cgroup is "podUID", or under systemd "kubepods-burstable-podUID.slice" with _ for each - of the UID.
var podCgroup = regexp.MustCompile(`kubepods.*[/-]pod([0-9a-f][0-9a-f_-]{31,35})(\.slice)?(/|:|$)`)

// podUID returns the UID of the Kubernetes pod that a cgroup belongs to, or "".
func podUID(cgroup string) string {
	if !strings.Contains(cgroup, "kubepods") {
		return ""
	}
	if match := podCgroup.FindStringSubmatch(cgroup); match != nil {
		return strings.ReplaceAll(match[1], "_", "-")
	}
	return ""
}
