package daemon

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"oprof/collector/live"
	"oprof/collector/perf"
	"oprof/events"
	"oprof/internal/sample"
	"oprof/internal/units"
)

// config is what settings mean, with the defaults filled in.
type config struct {
	events, counted   []string
	tables            events.Options
	frequency, period uint64
	defaultRate       bool // neither of them was given
	depth             int
	waiting           bool
	arguments         bool
	unwind            live.Unwind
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
	maxDepth         = 4096
	minFlushInterval = 10 * time.Millisecond
	minSize          = 16 << 10
	maxUnwindMemory  = 1 << 30
)

// config interprets the settings, given the default rate.
func (s Settings) config(frequency uint64) (config, error) {
	c := config{
		frequency:      frequency,
		defaultRate:    s["frequency"] == nil && s["period"] == nil,
		depth:          512,
		waiting:        true,
		unwind:         live.UnwindAuto,
		flushInterval:  10 * time.Second,
		maxAge:         30 * 24 * time.Hour,
		maxSize:        1 << 30,
		imageCacheSize: 1 << 30,
	}
	for _, def := range Definitions() {
		for _, value := range s[def.Name] {
			if err := def.apply(&c, value); err != nil {
				return config{}, fmt.Errorf("--%s=%s: %w", def.Name, value, err)
			}
		}
	}
	return c, nil
}

func addEvents(c *config, list string) error  { return addSpecs(&c.events, list) }
func addCounted(c *config, list string) error { return addSpecs(&c.counted, list) }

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
	c.unwind = live.Unwind(strings.ToLower(value))
	switch c.unwind {
	case live.UnwindAuto, live.UnwindBPF, live.UnwindCopy, live.UnwindFP:
		return nil
	}
	return errors.New("choose auto, bpf, copy or fp")
}

func parseSwitch(value string) (bool, error) {
	switch strings.ToLower(value) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, errors.New("write true or false")
}

func setWaiting(c *config, value string) (err error) {
	c.waiting, err = parseSwitch(value)
	return err
}

func setArguments(c *config, value string) (err error) {
	c.arguments, err = parseSwitch(value)
	return err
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

func absoluteImages(list string) (string, error) {
	if isAll(list) {
		return list, nil
	}
	var paths []string
	for name := range strings.SplitSeq(list, ",") {
		path, err := absoluteImage(strings.TrimSpace(name))
		if err != nil {
			return "", err
		}
		paths = append(paths, path)
	}
	return strings.Join(paths, ","), nil
}

// pseudoImage matches the names of code that is in no file: [kernel], [vdso], [ext4].
var pseudoImage = regexp.MustCompile(`^\[[\w-]+\]$`)

// absoluteImage takes a bare name for a file here, else for a program on PATH.
// A path need not exist: it may be a container's, or be built later.
func absoluteImage(name string) (string, error) {
	switch {
	case name == "":
		return "", errors.New("a path is missing beside a comma")
	case isAll(name):
		return "", errors.New("all cannot be combined with paths")
	case pseudoImage.MatchString(name):
		for _, known := range []string{sample.KernelPath, sample.VDSOPath, sample.JITPath, sample.BPFPath} {
			if strings.EqualFold(name, known) {
				return known, nil
			}
		}
		return name, nil
	case strings.HasPrefix(name, "["):
		return "", errors.New("brackets are for a name such as [kernel]; separate paths with commas alone")
	}
	path := units.ExpandHome(name)
	info, err := os.Stat(path)
	switch {
	case strings.Contains(path, "/") && err == nil && info.IsDir():
		return "", fmt.Errorf("%s is a directory; name the programs or libraries in it", name)
	case strings.ContainsAny(path, "*?") && err != nil:
		return "", fmt.Errorf("%s is a pattern; name each file, or select with image: in the report", name)
	case !strings.Contains(path, "/") && (err != nil || info.IsDir()):
		if path, err = exec.LookPath(path); err != nil {
			return "", fmt.Errorf("%s is neither here nor on PATH; give its full path", name)
		}
	}
	return filepath.Abs(path)
}

func addImages(c *config, list string) error {
	if !isAll(list) {
		c.images = append(c.images, strings.Split(list, ",")...)
	}
	return nil
}

func absoluteEventsDir(dir string) (string, error) {
	if isNone(dir) {
		return dir, nil
	}
	return filepath.Abs(units.ExpandHome(dir))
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

// The limits of retention delete data, so they refuse what is more likely
// a forgotten unit than a wish.

func setMaxSize(c *config, value string) (err error) {
	c.maxSize, err = units.ParseSize(value)
	if err == nil && c.maxSize < minSize {
		return errors.New("the least is 16KiB; give a unit, as in 500MiB")
	}
	return err
}

func setImageCacheSize(c *config, value string) (err error) {
	c.imageCacheSize, err = units.ParseSize(value)
	if err == nil && c.imageCacheSize != 0 && c.imageCacheSize < 1<<10 {
		return errors.New("give a unit, as in 500MiB")
	}
	return err
}

// minutesOrMonths matches an age such as 1m or 6m. Who means months would lose all but minutes of history.
var minutesOrMonths = regexp.MustCompile(`^([0-9.,]+)[\s\p{Zs}]*m$`)

func setMaxAge(c *config, value string) (err error) {
	if age := minutesOrMonths.FindStringSubmatch(value); age != nil {
		return fmt.Errorf("here an m is ambiguous, and older samples are dropped for good: "+
			"write %smin for minutes, or days, as in 30d for a month", age[1])
	}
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
