package table

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"oprof/events/internal/pmu"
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

func (t target) notIn(dir string, offered []string) error {
	wanted := t.name
	if wanted == "" {
		wanted = "this CPU (" + t.cpus[0].ID() + ")"
	}
	slices.Sort(offered)
	return fmt.Errorf("%s has no table for %s; name its own folder or file, or choose one with --cpu-type: %s", dir, wanted, strings.Join(slices.Compact(offered), ", "))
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
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0) // A FIFO must not block.
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxFileSize {
		return nil, fmt.Errorf("%s is not a regular file of at most %d MiB", path, maxFileSize>>20)
	}
	return io.ReadAll(transform.NewReader(io.LimitReader(f, maxFileSize), unicode.BOMOverride(unicode.UTF8.NewDecoder())))
}

func loadOProfileRoot(root string, found []string, want target) (*Table, error) {
	var offered []string
	for _, file := range found {
		cpuType := filepath.Dir(file)
		if strings.EqualFold(cpuType, cmp.Or(want.model.Type, want.name)) || strings.EqualFold(filepath.Base(cpuType), want.name) {
			return loadOProfile(filepath.Join(root, cpuType), readText)
		}
		offered = append(offered, cpuType)
	}
	return nil, want.notIn(root, offered)
}

const mapFile = "mapfile.csv"

// mapAbove finds the map that covers path. Linux keeps an Arm CPU's files two
// folders below it, and Intel all of them.
func mapAbove(path string) (root string, ok bool) {
	for range 4 {
		if exists(path, mapFile) {
			return path, true
		}
		path = filepath.Dir(path)
	}
	return "", false
}

// mapRow says that the CPUs which match pattern have their events at path.
type mapRow struct {
	pattern string
	name    string // the CPU's folder, relative to the map
	path    string
	pmu     string // on a hybrid CPU
}

func readMap(root string) ([]mapRow, error) {
	text, err := readText(filepath.Join(root, mapFile))
	if err != nil {
		return nil, err
	}
	reader := csv.NewReader(bytes.NewReader(text))
	reader.Comment, reader.FieldsPerRecord, reader.TrimLeadingSpace = '#', -1, true
	records, err := reader.ReadAll()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(root, mapFile), err)
	}
	var rows []mapRow
	for _, record := range records {
		record = append(record, make([]string, 7)...)
		for i := range record {
			record[i] = strings.TrimSpace(record[i])
		}
		relative := strings.TrimPrefix(record[2], "/")
		row := mapRow{pattern: record[0], path: filepath.Join(root, relative)}
		row.name, _, _ = strings.Cut(relative, "/events/")
		switch strings.ToLower(record[3]) {
		case "core", "uncore":
		case "hybridcore":
			row.pmu = "cpu_" + strings.TrimSuffix(strings.ToLower(record[6]), "_atom")
		default:
			continue
		}
		if filepath.IsLocal(relative) && exists(row.path) {
			rows = append(rows, row)
		}
	}
	if rows == nil {
		return nil, fmt.Errorf("%s names no event file that exists; its comma-separated columns are the CPU, a version, a path and \"core\"", filepath.Join(root, mapFile))
	}
	return rows, nil
}

// match returns the first of the CPUs that the row is for.
func (r mapRow) match(cpus []pmu.CPU) (pmu.CPU, bool) {
	if midr, ok := pmu.ParseCPUID(r.pattern); ok && midr.Vendor == pmu.Arm {
		r.pattern = midr.ID()
	}
	pattern, err := regexp.Compile("(?i)^(?:" + r.pattern + ")(-[0-9A-F]+)?$")
	i := slices.IndexFunc(cpus, func(cpu pmu.CPU) bool { return err == nil && pattern.MatchString(cpu.ID()) })
	if i < 0 {
		return pmu.CPU{}, false
	}
	return cpus[i], true
}

// cpu returns a CPU that the row is for, preferring the target.
func (r mapRow) cpu(want target) pmu.CPU {
	cpus := slices.Clone(want.cpus)
	if cpu, ok := pmu.ParseCPUID(r.pattern); ok {
		cpus = append(cpus, cpu)
	}
	for _, m := range Models() {
		cpus = append(cpus, m.examples()...)
	}
	cpu, ok := r.match(cpus)
	if !ok {
		// The pattern is for a CPU too new to have a model of its own.
		vendor, _, _ := strings.Cut(r.pattern, "-")
		cpu = pmu.CPU{Vendor: vendor, Family: 0xff}
	}
	return cpu
}

// loadMapped loads the target's files through the map in root, or those at path
// if that is one CPU's part of the collection. It returns nil if the map does
// not mention path.
func loadMapped(root, path string, want target) (*Table, error) {
	rows, err := readMap(root)
	if err != nil {
		return nil, err
	}
	within := func(inner, outer string) bool { return inner == outer || strings.HasPrefix(inner, outer+"/") }
	rows = slices.DeleteFunc(rows, func(r mapRow) bool { return !within(r.path, path) && !within(path, r.path) })
	if len(rows) == 0 {
		return nil, nil
	}
	var offered []string
	for _, row := range rows {
		offered = append(offered, row.name)
	}
	chosen := slices.IndexFunc(rows, func(r mapRow) bool {
		_, matches := r.match(want.cpus)
		return matches || want.name != "" && (strings.EqualFold(r.name, want.name) || strings.EqualFold(filepath.Base(r.name), want.name))
	})
	if chosen < 0 && path != root && !slices.ContainsFunc(offered, func(name string) bool { return name != offered[0] }) {
		chosen = 0
	}
	if chosen < 0 {
		return nil, want.notIn(path, offered)
	}
	standard, err := standardEvents(root)
	if err != nil {
		return nil, err
	}
	t := &Table{CPU: rows[chosen].cpu(want)}
	t.Model = Identify(t.CPU)
	t.Model.Title = rows[chosen].name
	for _, row := range rows {
		if row.pattern != rows[chosen].pattern {
			continue
		}
		if within(path, row.path) {
			row.path = path
		}
		for _, file := range jsonFiles(row.path) {
			if _, err := t.addJSON(file, row.pmu, standard); err != nil {
				return nil, err
			}
		}
	}
	return t, nil
}

// standardEvents reads the files beside Linux's map, which its Arm tables draw on.
func standardEvents(root string) (map[string]jsonEvent, error) {
	standard := map[string]jsonEvent{}
	for _, path := range jsonFiles(root) {
		file, err := readJSON(path)
		if err != nil {
			return nil, err
		}
		for _, row := range file.Events {
			standard[strings.ToLower(cmp.Or(row["eventname"], row["metricname"]))] = row
		}
	}
	return standard, nil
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
	events, err := file.events(standard)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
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
			if len(files) == 1 || strings.EqualFold(stem, want.name) || slices.ContainsFunc(want.cpus, func(c pmu.CPU) bool { return c.ID() == cpu.ID() }) {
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
	}
	if offered != nil {
		return nil, want.notIn(path, offered)
	}
	if t.Model.Type == "" {
		return nil, fmt.Errorf("%s does not say which CPU it is for, and %q is not a CPU type; 'oprof events --help' lists them", path, want.name)
	}
	t.Model.Title = filepath.Base(path)
	return t, nil
}
