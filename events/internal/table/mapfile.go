package table

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"oprof/events/internal/pmu"
)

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
	// skipped, if not empty, says why the file is not read.
	skipped string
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
		case "core", "uncore", "uncore experimental":
		case "hybridcore":
			row.pmu = "cpu_" + strings.TrimSuffix(strings.ToLower(record[6]), "_atom")
		case "metrics", "offcore", "fp_arith_inst", "retire latency":
			continue // formulas, and figures about the events of the other files
		default:
			row.skipped = fmt.Sprintf("its type, %.40q, is not known", record[3])
		}
		if !filepath.IsLocal(relative) || !exists(row.path) {
			row.skipped = "there is no such file in the collection"
		}
		rows = append(rows, row)
	}
	if !slices.ContainsFunc(rows, func(r mapRow) bool { return r.skipped == "" }) {
		return nil, fmt.Errorf("%s names no event file that exists; its comma-separated columns are "+
			"the CPU, a version, a path and \"core\"", filepath.Join(root, mapFile))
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
	skipped := slices.DeleteFunc(slices.Clone(rows), func(r mapRow) bool { return r.skipped == "" })
	rows = slices.DeleteFunc(rows, func(r mapRow) bool { return r.skipped != "" })
	if len(rows) == 0 {
		return nil, nil
	}
	var offered []string
	for _, row := range rows {
		offered = append(offered, row.name)
	}
	chosen := slices.IndexFunc(rows, func(r mapRow) bool {
		_, matches := r.match(want.cpus)
		return matches || want.isNamed(r.name)
	})
	several := slices.ContainsFunc(offered, func(name string) bool { return name != offered[0] })
	if chosen < 0 && path != root && !several {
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
	for _, row := range skipped {
		if row.pattern == rows[chosen].pattern {
			t.Notes = append(t.Notes, fmt.Sprintf("%s is in the map, but was not read: %s.", row.path, row.skipped))
		}
	}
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
