package daemon

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"oprof/collector"
	"oprof/collector/perf"
	"oprof/events"
	"oprof/internal/units"
)

// Settings holds the settings that somebody gave, as they were typed, by flag
// name. The others keep their saved or default values.
type Settings map[string][]string

// config is what settings mean, with the defaults filled in.
type config struct {
	events, counted   []string
	tables            events.Options
	frequency, period uint64
	depth             int
	unwind            collector.Unwind
	unwindMemory      int64
	cpus              []int
	cgroup            string
	images            []string
	flushInterval     time.Duration
	maxAge            time.Duration
	maxSize           int64
	imageCacheSize    int64
	group             *int
}

// The default rates, in samples a second on each CPU. They are odd so as not to
// march in step with timers.
const (
	daemonFrequency = 99
	recordFrequency = 999
)

// The limits of the settings.
const (
	maxValues        = 1024 // of one setting
	maxDepth         = 4096
	minFlushInterval = 10 * time.Millisecond
	minSize          = 16 << 10
	maxUnwindMemory  = 1 << 30
)

// setting defines one flag, and one key of the settings file.
type setting struct {
	name, short, usage string
	repeats            bool
	// anchor makes a value independent of the working directory.
	anchor func(value string) (string, error)
	// apply is nil for opcontrol's settings that are kept only to be shown.
	apply func(c *config, value string) error
}

func definitions() []setting {
	return []setting{
		{name: "event", short: "e", repeats: true, apply: func(c *config, v string) error { return addSpecs(&c.events, v) },
			usage: "sample on the event `SPEC`; repeatable (default cycles, else cpu-clock)"},
		{name: "frequency", short: "F", apply: setFrequency,
			usage: "take `HZ` samples a second on each CPU (default 99; for record 999)"},
		{name: "period", apply: setPeriod,
			usage: "take a sample every `N` events instead"},
		{name: "callgraph", apply: setDepth,
			usage: "keep up to `DEPTH` frames of each stack; 0 for none (default 512)"},
		{name: "unwind", apply: setUnwind,
			usage: "walk stacks by `METHOD`: auto, bpf, copy or fp (default auto)"},
		{name: "unwind-memory", apply: setUnwindMemory,
			usage: "keep up to `SIZE` of unwind tables in memory (default 32MiB)"},
		{name: "cpus", apply: setCPUs,
			usage: "sample only the CPUs in `LIST`, such as 0,2-3"},
		{name: "cgroup", apply: setCgroup,
			usage: "keep only samples from the cgroup `PATH` and those below it"},
		{name: "image", repeats: true, anchor: anchorImages, apply: addImages,
			usage: "keep only samples of the programs or libraries `PATH,...`"},
		{name: "count", repeats: true, apply: func(c *config, v string) error { return addSpecs(&c.counted, v) },
			usage: "count the event `SPEC` beside the samples; repeatable"},
		{name: "events-dir", anchor: anchorEventsDir, apply: setEventsDir,
			usage: "look up event names in the vendor's tables in `DIR`"},
		{name: "cpu-type", apply: setCPUType,
			usage: "use the event table of `TYPE`, such as i386/core_2, if the CPU is not recognized"},
		{name: "flush-interval", apply: setFlushInterval,
			usage: "write to disk every `TIME`; a crash loses no more (default 10s)"},
		{name: "max-size", apply: setMaxSize,
			usage: "roll up, then drop, the oldest history beyond `SIZE` (default 1GiB)"},
		{name: "max-age", apply: setMaxAge,
			usage: "drop history older than `TIME` (default 30d)"},
		{name: "image-cache-size", apply: func(c *config, v string) (err error) { c.imageCacheSize, err = units.ParseSize(v); return err },
			usage: "keep up to `SIZE` of copies of sampled binaries (default 1GiB)"},
		{name: "group", apply: setGroup,
			usage: "let the members of group `NAME` read profiles and status"},

		{name: "separate"}, {name: "vmlinux"}, {name: "kernel-range"},
		{name: "buffer-size"}, {name: "buffer-watershed"}, {name: "cpu-buffer-size"},
	}
}

// AddFlags defines a flag for each setting, which stores its value in s.
func (s Settings) AddFlags(flags *pflag.FlagSet) {
	for _, def := range definitions() {
		if def.apply != nil {
			flags.VarP(flagValue{s, def.name}, def.name, def.short, def.usage)
		}
	}
}

type flagValue struct {
	settings Settings
	name     string
}

func (f flagValue) Set(value string) error { return f.settings.Set(f.name, value) }
func (f flagValue) String() string         { return strings.Join(f.settings[f.name], ",") }
func (f flagValue) Type() string           { return "string" }

// Set checks a value and stores it, making its paths absolute.
func (s Settings) Set(name, value string) (err error) {
	defs := definitions()
	i := slices.IndexFunc(defs, func(def setting) bool { return def.name == name })
	if i < 0 {
		return errors.New("there is no such setting; 'oprof setup --help' lists them")
	}
	def := defs[i]
	if value = strings.TrimSpace(value); value == "" {
		return errors.New("the value is empty")
	}
	if def.anchor != nil {
		if value, err = def.anchor(value); err != nil {
			return err
		}
	}
	switch {
	case strings.ContainsAny(value, "\r\n"):
		return errors.New("a value cannot hold a line break")
	case s[rival(name)] != nil:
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

// rival names the setting that cannot hold together with another.
func rival(name string) string {
	return map[string]string{"frequency": "period", "period": "frequency"}[name]
}

// with returns s overridden by given.
func (s Settings) with(given Settings) Settings {
	merged := Settings{}
	maps.Copy(merged, s)
	for name, values := range given {
		delete(merged, rival(name))
		merged[name] = values
	}
	return merged
}

// effective returns those of the settings that have an effect.
func (s Settings) effective() Settings {
	kept := Settings{}
	for _, def := range definitions() {
		if values := s[def.name]; def.apply != nil && values != nil {
			kept[def.name] = values
		}
	}
	return kept
}

// String spells the settings as flags.
func (s Settings) String() string { return strings.Join(s.spell("--%s=%s"), " ") }

// spell formats each name and value, in the order of the definitions.
func (s Settings) spell(format string) []string {
	var words []string
	for _, def := range definitions() {
		for _, value := range s[def.name] {
			words = append(words, fmt.Sprintf(format, def.name, value))
		}
	}
	return words
}

// config interprets the settings, given the default rate.
func (s Settings) config(frequency uint64) (config, error) {
	c := config{
		frequency:      frequency,
		depth:          512,
		unwind:         collector.UnwindAuto,
		flushInterval:  10 * time.Second,
		maxAge:         30 * 24 * time.Hour,
		maxSize:        1 << 30,
		imageCacheSize: 1 << 30,
	}
	for _, def := range definitions() {
		if def.apply == nil {
			continue
		}
		for _, value := range s[def.name] {
			if err := def.apply(&c, value); err != nil {
				return config{}, fmt.Errorf("--%s=%s: %w", def.name, value, err)
			}
		}
	}
	return c, nil
}

func addSpecs(specs *[]string, list string) error {
	more := events.Split(list)
	if slices.Contains(more, "") {
		return errors.New("an event's name is missing beside a comma")
	}
	*specs = append(*specs, more...)
	return nil
}

func setFrequency(c *config, value string) (err error) {
	c.frequency, err = units.ParseCount(strings.TrimSuffix(strings.ToLower(value), "hz"))
	if err == nil && c.frequency == 0 {
		return errors.New("the frequency must be at least 1")
	}
	return err
}

func setPeriod(c *config, value string) (err error) {
	c.frequency = 0
	c.period, err = units.ParseCount(value)
	if err == nil && c.period == 0 {
		return errors.New("the period must be at least 1")
	}
	return err
}

func setDepth(c *config, value string) error {
	depth, err := units.ParseCount(value)
	if err != nil || depth > maxDepth {
		return fmt.Errorf("write a number of frames from 0 to %d; --unwind chooses the method", maxDepth)
	}
	c.depth = int(depth)
	return nil
}

func setUnwind(c *config, value string) error {
	switch c.unwind = collector.Unwind(strings.ToLower(value)); c.unwind {
	case collector.UnwindAuto, collector.UnwindBPF, collector.UnwindCopy, collector.UnwindFP:
		return nil
	}
	return errors.New("choose auto, bpf, copy or fp")
}

func setUnwindMemory(c *config, value string) (err error) {
	c.unwindMemory, err = units.ParseSize(value)
	if err == nil && (c.unwindMemory < minSize || c.unwindMemory > maxUnwindMemory) {
		return errors.New("write a size from 16KiB to 1GiB")
	}
	return err
}

// isAll recognizes the value that lifts a saved restriction.
func isAll(value string) bool { return strings.EqualFold(value, "all") }

// isNone recognizes the value that undoes a saved addition.
func isNone(value string) bool { return strings.EqualFold(value, "none") }

func setCPUs(c *config, value string) (err error) {
	if !isAll(value) {
		c.cpus, err = perf.ParseCPUList(value)
	}
	return err
}

func setCgroup(c *config, value string) error {
	if !isAll(value) {
		c.cgroup = value
	}
	return nil
}

// anchorImages makes each path absolute. A bare name is a file here, else a
// program on PATH. An absolute path need not exist: it may be a container's.
func anchorImages(list string) (string, error) {
	paths := strings.Split(list, ",")
	for i, path := range paths {
		path = strings.TrimSpace(path)
		if path == "" {
			return "", errors.New("a path is missing beside a comma")
		}
		if !isAll(path) && !filepath.IsAbs(path) && !strings.HasPrefix(path, "[") {
			var err error
			if _, absent := os.Stat(path); absent != nil && !strings.Contains(path, "/") {
				if path, err = exec.LookPath(path); err != nil {
					return "", fmt.Errorf("%s is neither here nor on PATH; give its full path", paths[i])
				}
			}
			if path, err = filepath.Abs(path); err != nil {
				return "", err
			}
		}
		paths[i] = path
	}
	return strings.Join(paths, ","), nil
}

func addImages(c *config, list string) error {
	if !isAll(list) {
		c.images = append(c.images, strings.Split(list, ",")...)
	}
	return nil
}

func anchorEventsDir(dir string) (string, error) {
	if isNone(dir) {
		return dir, nil
	}
	return filepath.Abs(dir)
}

func setEventsDir(c *config, dir string) error {
	if !isNone(dir) {
		c.tables.EventsDir = dir
	}
	return nil
}

func setCPUType(c *config, name string) error {
	if !strings.EqualFold(name, "auto") {
		c.tables.CPUType = name
	}
	return nil
}

func setFlushInterval(c *config, value string) (err error) {
	c.flushInterval, err = units.ParseDuration(value)
	if err == nil && c.flushInterval < minFlushInterval {
		return fmt.Errorf("the least is %v", minFlushInterval)
	}
	return err
}

// The two limits of retention delete data, so they refuse what is more likely
// a forgotten unit than a wish.

func setMaxSize(c *config, value string) (err error) {
	c.maxSize, err = units.ParseSize(value)
	if err == nil && c.maxSize < minSize {
		return errors.New("the least is 16KiB; give a unit, as in 500MiB")
	}
	return err
}

func setMaxAge(c *config, value string) (err error) {
	c.maxAge, err = units.ParseAge(value)
	if err == nil && c.maxAge == 0 {
		return errors.New("write an age above zero, such as 30d or 12h")
	}
	return err
}

func setGroup(c *config, name string) error {
	if isNone(name) {
		return nil
	}
	if group, err := user.LookupGroup(name); err == nil {
		name = group.Gid
	}
	gid, err := strconv.ParseUint(name, 10, 31)
	if err != nil {
		return fmt.Errorf("/etc/group has no group %s; create it with groupadd, or give a group's number", name)
	}
	c.group = new(int(gid))
	return nil
}
