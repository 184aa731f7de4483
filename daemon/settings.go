package daemon

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Settings holds the settings that somebody gave, as they were typed, by flag
// name. The others keep their saved or default values.
type Settings map[string][]string

// maxValues limits how often one setting may be repeated.
const maxValues = 1024

// Definition describes one flag, which is also a key of the settings file.
type Definition struct {
	Name, Short string
	Help        string // the name of the value is in backquotes
	Bare        string // the value of the flag alone; empty if it needs one

	repeats bool
	// absolute makes a value independent of the working directory.
	absolute func(value string) (string, error)
	apply    func(c *config, value string) error
}

var definitions = []Definition{
	{
		Name: "event", Short: "e", repeats: true, apply: addEvents,
		Help: "sample on the events `SPEC,...`, which 'oprof events' lists; repeatable. A hardware event is tried " +
			"first, and one that does not work is an error (default cpu-clock, also written 'default')",
	},
	{
		Name: "frequency", Short: "F", apply: setFrequency,
		Help: "take `HZ` samples a second on each CPU, of events whose spec has no count (default 99, for record 999; " +
			"less if kernel.perf_event_max_sample_rate is low)",
	},
	{
		Name: "period", apply: setPeriod,
		Help: "take a sample every `N` events, in place of a frequency; the clocks count nanoseconds",
	},
	{
		Name: "waiting", Bare: "true", apply: setWaiting,
		Help: "record where threads wait, as the event wait; --waiting=false does not (default true)",
	},
	{
		Name: "arguments", Bare: "true", apply: setArguments,
		Help: "store command lines, which may hold secrets, to tell processes of one program apart (default false)",
	},
	{
		Name: "callgraph", apply: setDepth,
		Help: "keep up to `DEPTH` frames of each stack, at most 4096; 0 for no stacks (default 512)",
	},
	{
		Name: "unwind", apply: setUnwind,
		Help: "walk stacks by `METHOD`: bpf (in the kernel), copy (from a copy of the stack), fp (by frame pointers) " +
			"or auto, the first of those that works (default auto)",
	},
	{
		Name: "unwind-memory", apply: setUnwindMemory,
		Help: "keep up to `SIZE` of unwind tables in memory, from 16KiB to 1GiB (default 32MiB)",
	},
	{
		Name: "cpus", apply: setCPUs,
		Help: "sample only the CPUs in `LIST`, such as 0,2-3 (default all)",
	},
	{
		Name: "cgroup", apply: setCgroup,
		Help: "keep only samples from the cgroup `PATH` and those below it; the others count as filtered (default all)",
	},
	{
		Name: "image", repeats: true, absolute: absoluteImages, apply: addImages,
		Help: "keep only samples of the programs or libraries `PATH,...`, or of [kernel] or [vdso]; repeatable. " +
			"A bare name is looked for here, then on $PATH (default all)",
	},
	{
		Name: "count", repeats: true, apply: addCounted,
		Help: "count the events `SPEC,...` beside the samples, second by second; repeatable (default none)",
	},
	{
		Name: "events-dir", absolute: absoluteEventsDir, apply: setEventsDir,
		Help: "look up event names in OProfile's, Intel's, Linux's or Arm's files in `DIR` (default none)",
	},
	{
		Name: "cpu-type", apply: setCPUType,
		Help: "use the event table of `TYPE`, such as i386/core_2, for a CPU that is not recognized (default auto)",
	},
	{
		Name: "flush-interval", apply: setFlushInterval,
		Help: "write to disk every `TIME`, at least 10ms; a crash loses no more (default 10s)",
	},
	{
		Name: "max-size", apply: setMaxSize,
		Help: "roll up, then drop, the oldest samples of the session current beyond `SIZE`, " +
			"at least 16KiB (default 1GiB)",
	},
	{
		Name: "max-age", apply: setMaxAge,
		Help: "drop the samples of the session current that are older than `TIME`, which needs its unit: " +
			"90d, 12h or 5min, and not 5m, which could be months (default 30d)",
	},
	{
		Name: "image-cache-size", apply: setImageCacheSize,
		Help: "keep up to `SIZE` of copies of sampled binaries and kernel symbols, from which frames are named " +
			"(default 1GiB)",
	},
	{
		Name: "group", apply: setGroup,
		Help: "let the members of group `NAME`, from /etc/group or a number, read profiles and status (default none)",
	},

	// These have no effect. They are saved for "opcontrol --status" to show.
	{Name: "separate"}, {Name: "vmlinux"}, {Name: "kernel-range"},
	{Name: "buffer-size"}, {Name: "buffer-watershed"}, {Name: "cpu-buffer-size"},
}

// Definitions returns the settings that have an effect, in the order of the help.
func Definitions() []Definition {
	return slices.DeleteFunc(slices.Clone(definitions), func(def Definition) bool { return def.apply == nil })
}

// Set checks a value and stores it, making its paths absolute.
func (s Settings) Set(name, value string) (err error) {
	i := slices.IndexFunc(definitions, func(def Definition) bool { return def.Name == name })
	if i < 0 {
		return errors.New("there is no such setting; 'oprof setup --help' lists them")
	}
	def := definitions[i]
	value = strings.TrimSpace(value)
	if value == "" {
		return errors.New("the value is empty")
	}
	if def.absolute != nil {
		if value, err = def.absolute(value); err != nil {
			return err
		}
	}
	switch {
	case strings.ContainsAny(value, "\r\n"):
		return errors.New("a value cannot hold a line break")
	case !savable(value):
		return errors.New("a value cannot hold a double quote before a comment or a comma")
	case s[exclusive[name]] != nil:
		return errors.New("give either a frequency or a period, not both")
	case len(s[name]) == maxValues:
		return fmt.Errorf("a setting takes at most %d values", maxValues)
	case def.apply != nil:
		if err := def.apply(&config{}, value); err != nil {
			return err
		}
	}
	if !def.repeats {
		delete(s, name)
	}
	s[name] = append(s[name], value)
	return nil
}

// exclusive maps a setting to the one that cannot hold together with it.
var exclusive = map[string]string{"frequency": "period", "period": "frequency"}

// with returns s overridden by given.
func (s Settings) with(given Settings) Settings {
	merged := Settings{}
	maps.Copy(merged, s)
	for name, values := range given {
		delete(merged, exclusive[name])
		merged[name] = values
	}
	return merged
}

// effective returns those of the settings that have an effect.
func (s Settings) effective() Settings {
	kept := Settings{}
	for _, def := range Definitions() {
		if values := s[def.Name]; values != nil {
			kept[def.Name] = values
		}
	}
	return kept
}

// String spells the settings as flags.
func (s Settings) String() string { return strings.Join(s.spell("--%s=%s"), " ") }

// spell formats each name and value, in the order of the definitions.
func (s Settings) spell(format string) []string {
	var words []string
	for _, def := range definitions {
		for _, value := range s[def.Name] {
			words = append(words, fmt.Sprintf(format, def.Name, value))
		}
	}
	return words
}
