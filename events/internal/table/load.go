package table

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"oprof/events/internal/pmu"
	"oprof/internal/safefile"
)

// maxFileSize is several times the largest of Intel's tables.
const maxFileSize = 32 << 20

// Load reads the table for one CPU from OProfile's, Intel's, Linux's or Arm's
// files. path is the root of such a collection, one CPU's folder, or one JSON
// file. In a collection, cpuType chooses the CPU; if it is empty, host does.
func Load(path, cpuType string, host pmu.CPU) (*Table, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	t, err := load(path, newTarget(cpuType, host))
	if err == nil && len(t.Events) == 0 {
		err = fmt.Errorf("%s defines no events", path)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot load event tables: %w", err)
	}
	return t, nil
}

// target is the CPU whose table is wanted.
type target struct {
	name  string    // as the user gave it, if at all
	cpus  []pmu.CPU // what it is known to stand for
	model Model
}

func newTarget(cpuType string, host pmu.CPU) target {
	if cpuType == "" {
		return target{cpus: []pmu.CPU{host}, model: Identify(host)}
	}
	if cpu, ok := pmu.ParseCPUID(cpuType); ok {
		return target{cpuType, []pmu.CPU{cpu}, Identify(cpu)}
	}
	model, _ := ModelNamed(cpuType)
	return target{cpuType, model.examples(), model}
}

// isNamed reports whether the user asked for a folder, by its path or its last part.
func (t target) isNamed(folder string) bool {
	return t.name != "" && (strings.EqualFold(folder, t.name) || strings.EqualFold(filepath.Base(folder), t.name))
}

func (t target) notIn(dir string, offered []string) error {
	wanted := t.name
	if wanted == "" {
		wanted = "this CPU (" + t.cpus[0].ID() + ")"
	}
	slices.Sort(offered)
	return fmt.Errorf("%s has no table for %s; name its own folder or file, or choose one with --cpu-type: %s",
		dir, wanted, strings.Join(slices.Compact(offered), ", "))
}

func load(path string, want target) (*Table, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if base := filepath.Base(path); !info.IsDir() && (base == "events" || base == "unit_masks" || base == mapFile) {
		return load(filepath.Dir(path), want)
	}
	if exists(path, "unit_masks") {
		return loadOProfile(path, readText)
	}
	if found := glob(path, "*/*/unit_masks"); found != nil {
		return loadOProfileRoot(path, found, want)
	}
	for _, sub := range []string{"pmu-events", "arch", want.linuxArch(), "pmu"} {
		if exists(path, sub) {
			path = filepath.Join(path, sub)
		}
	}
	if root, ok := mapAbove(path); ok {
		if t, err := loadMapped(root, path, want); t != nil || err != nil {
			return t, err
		}
	}
	return loadUnmapped(path, want)
}

func (t target) linuxArch() string {
	if t.model.Layout.Vendor() == pmu.Arm || strings.HasPrefix(t.name, "arm/") {
		return "arm64"
	}
	return "x86"
}

func exists(elem ...string) bool {
	_, err := os.Stat(filepath.Join(elem...))
	return err == nil
}

// glob returns matches relative to dir, whose own name is not a pattern.
func glob(dir, pattern string) []string {
	matches, _ := fs.Glob(os.DirFS(dir), pattern)
	return matches
}

// readText reads a regular file of bounded size, decoded as its byte order mark says.
func readText(path string) ([]byte, error) {
	data, err := safefile.ReadFile(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	return text, err
}

func loadOProfileRoot(root string, found []string, want target) (*Table, error) {
	var offered []string
	for _, file := range found {
		cpuType := filepath.Dir(file)
		if strings.EqualFold(cpuType, want.model.Type) || want.isNamed(cpuType) {
			return loadOProfile(filepath.Join(root, cpuType), readText)
		}
		offered = append(offered, cpuType)
	}
	return nil, want.notIn(root, offered)
}

// jsonFiles returns the event files in a folder, or path itself if it is a file.
func jsonFiles(path string) []string {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}
	}
	var files []string
	for _, name := range append(glob(path, "*.json"), glob(path, "events/*.json")...) {
		// These describe the counters and the metrics, and hold no events.
		if name != "counter.json" && name != "metricgroups.json" && !strings.Contains(name, "schema") {
			files = append(files, filepath.Join(path, name))
		}
	}
	return files
}

func readJSON(path string) (*jsonFile, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	file, err := parseJSON(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

func (t *Table) addJSON(path, corePMU string, standard map[string]jsonEvent) (*jsonFile, error) {
	file, err := readJSON(path)
	if err != nil {
		return nil, err
	}
	events, others, err := file.events(standard)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if others > 0 {
		t.Notes = append(t.Notes, fmt.Sprintf(
			"Not listed, as no counter counts them: %d metrics or trace signals in %s.", others, filepath.Base(path)))
	}
	for _, e := range events {
		e.PMU = cmp.Or(e.PMU, corePMU)
		t.Events = append(t.Events, e)
	}
	return file, nil
}

// loadUnmapped loads JSON files that no map covers. Each of Arm's is a CPU of
// its own; any others are taken together, as the target's.
func loadUnmapped(path string, want target) (*Table, error) {
	files := jsonFiles(path)
	if len(files) == 0 {
		return nil, errors.New(path + " holds no events and unit_masks, mapfile.csv or JSON files")
	}
	t := &Table{Model: want.model}
	var offered []string
	for _, name := range files {
		var one Table
		file, err := one.addJSON(name, "", nil)
		if err != nil {
			return nil, err
		}
		if cpu, ok := file.armCPU(); ok {
			stem := strings.TrimSuffix(filepath.Base(name), ".json")
			sameID := slices.ContainsFunc(want.cpus, func(c pmu.CPU) bool { return c.ID() == cpu.ID() })
			if len(files) == 1 || want.isNamed(stem) || sameID {
				one.CPU, one.Model = cpu, Identify(cpu)
				one.Model.Title = cmp.Or(file.CPU, stem)
				return &one, nil
			}
			offered = append(offered, stem)
			continue
		}
		if file.Header != nil && t.Model.Layout != Intel {
			t.Model, _ = ModelNamed("i386/arch_perfmon")
		}
		t.Events = append(t.Events, one.Events...)
		t.Notes = append(t.Notes, one.Notes...)
	}
	if offered != nil {
		return nil, want.notIn(path, offered)
	}
	if t.Model.Type == "" {
		return nil, fmt.Errorf("%s does not say which CPU it is for, and %q is not a CPU type; "+
			"'oprof events --help' lists them", path, want.name)
	}
	t.Model.Title = filepath.Base(path)
	return t, nil
}
