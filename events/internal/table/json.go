package table

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"oprof/events/internal/pmu"
)

// jsonFile is a file of Intel's perfmon, Linux's pmu-events or Arm's data.
// Linux's is a bare list; the others wrap theirs in an object.
type jsonFile struct {
	Header       map[string]any // Intel's
	CPU, CPUID   string         // Arm's
	Architecture string
	Events       []jsonEvent
}

// jsonEvent has lower-case keys, as the sources differ in their spelling.
type jsonEvent map[string]string

func (e *jsonEvent) UnmarshalJSON(data []byte) error {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(data, &fields); err != nil {
		return err
	}
	*e = jsonEvent{}
	for key, raw := range fields {
		var text string
		if json.Unmarshal(raw, &text) != nil {
			text = string(raw)
		}
		(*e)[strings.ToLower(key)] = strings.TrimSpace(text)
	}
	return nil
}

func parseJSON(data []byte) (*jsonFile, error) {
	file := new(jsonFile)
	var into any = file
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("[")) {
		into = &file.Events
	}
	err := json.Unmarshal(data, into)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), err)
	}
	if err != nil {
		return nil, errors.New("it is not a list of events in the layout of " +
			"Intel's perfmon, Linux's pmu-events or Arm's data")
	}
	return file, nil
}

// armCPU returns the CPU of one of Arm's files, which give "0x41d0c".
func (f *jsonFile) armCPU() (cpu pmu.CPU, ok bool) {
	id, err := strconv.ParseUint(f.CPUID, 0, 20)
	cpu = pmu.CPU{Vendor: pmu.Arm, Family: int(id >> 12), Model: int(id & 0xfff), Architecture: 8}
	if strings.HasPrefix(f.Architecture, "armv7") {
		cpu.Architecture = 7
	}
	return cpu, err == nil || strings.HasPrefix(f.Architecture, "arm")
}

// events converts the file's rows, and counts those that are not events: metrics,
// which are formulas, and Arm's signals that only the trace unit sees. standard
// holds the rows that ArchStdEvent can name, by their names in lower case.
func (f *jsonFile) events(standard map[string]jsonEvent) (events []Event, others int, err error) {
	_, arm := f.armCPU()
	for i, row := range f.Events {
		if name := row["archstdevent"]; name != "" {
			base, ok := standard[strings.ToLower(name)]
			if !ok {
				return nil, 0, fmt.Errorf("ArchStdEvent %s is not defined; "+
					"keep the architecture's own JSON files and mapfile.csv in a folder above", name)
			}
			base = maps.Clone(base)
			maps.Copy(base, row)
			row = base
		}
		if row["metricname"] != "" || row["metricexpr"] != "" || arm && row["code"] == "" {
			others++
			continue
		}
		e, err := row.event()
		if err != nil {
			return nil, 0, fmt.Errorf("event %d (%s): %w", i+1, e.Name, err)
		}
		events = append(events, e)
	}
	return events, others, nil
}

// number reads a field that may be missing. Of a list, such as the two codes
// of an off-core event, it takes the first: the kernel tries the other itself.
func (row jsonEvent) number(key string) (uint64, error) {
	text, _, _ := strings.Cut(row[key], ",")
	text = strings.ToLower(strings.TrimSpace(text))
	if text == "" || text == "null" || text == "na" {
		return 0, nil
	}
	base := 10
	if digits, ok := strings.CutPrefix(text, "0x"); ok {
		text, base = digits, 16
	}
	value, err := strconv.ParseUint(text, base, 64)
	if err != nil {
		return 0, fmt.Errorf("%s is %.40q, which is not a number", key, row[key])
	}
	return value, nil
}

// formatFields pairs the keys of a row with the fields of a PMU's format.
var formatFields = [][2]string{
	{"configcode", "config"}, {"countermask", "cmask"}, {"invert", "inv"}, {"edgedetect", "edge"},
	{"anythread", "any"}, {"equal", "eq"}, {"portmask", "ch_mask"}, {"fcmask", "fc_mask"},
	{"rdwrmask", "rdwrmask"}, {"enallcores", "enallcores"}, {"enallslices", "enallslices"},
	{"sliceid", "sliceid"}, {"threadmask", "threadmask"},
}

// extraRegisters names the format field that fills an event's second register.
var extraRegisters = map[uint64]string{0x1a6: "offcore_rsp", 0x1a7: "offcore_rsp", 0x3f6: "ldlat", 0x3f7: "frontend"}

func (row jsonEvent) event() (Event, error) {
	var failed error
	number := func(key string) uint64 {
		value, err := row.number(key)
		failed = cmp.Or(failed, err)
		return value
	}
	e := Event{
		Name:        cmp.Or(row["eventname"], row["name"]),
		Description: cmp.Or(row["briefdescription"], row["description"], row["publicdescription"]),
		PMU:         unitPMU(row["unit"]),
		Code:        number("eventcode") | number("code") | number("extsel")<<8,
		Counters:    row["counter"],
	}
	if e.Name == "" && row["code"] != "" {
		e.Name = fmt.Sprintf("%#02x", e.Code) // Arm leaves many of a core's own events unnamed.
	}
	if e.Name == "" {
		return e, errors.New("it has no EventName")
	}
	// Linux leaves out a code of 0, as that of a fixed counter's event.
	fixed := strings.HasPrefix(strings.ToLower(e.Counters), "fixed")
	if cmp.Or(row["eventcode"], row["code"], row["configcode"], row["umask"], row["unit"]) == "" && !fixed {
		return e, errors.New("it has no EventCode")
	}
	umask := number("umask")
	if number("portmask")|number("fcmask") == 0 { // else Intel repeats those two in UMaskExt
		umask |= number("umaskext") << 8
	}
	for _, field := range formatFields {
		if value := number(field[0]); value != 0 {
			e.Terms = append(e.Terms, Term{field[1], value})
		}
	}
	if msr := number("msrindex"); extraRegisters[msr] != "" {
		e.Terms = append(e.Terms, Term{extraRegisters[msr], number("msrvalue")})
	} else if msr != 0 {
		e.Unsupported = fmt.Sprintf("it needs a value in MSR %#x, for which no format field is known", msr)
	}
	if row["pebs"] == "2" {
		e.Terms = append(e.Terms, Term{"precise", 1}) // It counts only under PEBS.
	}
	// Linux writes a filter as terms. Intel names the register, and gives a value
	// for the second, which is the upper half of config1.
	for item := range strings.SplitSeq(row["filter"], ",") {
		key, digits, _ := strings.Cut(strings.TrimSpace(item), "=")
		if value, err := strconv.ParseUint(digits, 0, 64); err == nil {
			e.Terms = append(e.Terms, Term{key, value})
		}
	}
	if row["filter"] == "Filter1" {
		e.Terms = append(e.Terms, Term{"config1", number("filter_value") << 32})
	}
	if row["countertype"] == "FREERUN" {
		e.Unsupported = "it is a free-running counter, whose code the table does not give; " +
			"'oprof events free_running' lists the kernel's names for them"
	}
	if fixed || e.Code == 0 {
		e.Code, umask = fixedCounterCode(e, fixed, umask)
	}
	e.Masks = fixedMask(umask)
	return e, failed
}

// fixedCounterCode replaces the placeholders that Intel gives as the codes of the
// fixed counters' events. Linux picks those counters by the codes of the same
// events on the general ones.
func fixedCounterCode(e Event, fixed bool, placeholder uint64) (code, umask uint64) {
	if fixed && strings.HasPrefix(e.PMU, "uncore_") {
		return 0xff, 0
	}
	switch strings.ToUpper(e.Name) {
	case "INST_RETIRED.ANY":
		return 0xc0, 0
	case "CPU_CLK_UNHALTED.THREAD", "CPU_CLK_UNHALTED.THREAD_ANY", "CPU_CLK_UNHALTED.CORE":
		return 0x3c, 0
	case "CPU_CLK_UNHALTED.REF":
		return 0, 3
	}
	return e.Code, placeholder
}

// unitPMU returns the kernel's name for a row's Unit.
func unitPMU(unit string) string {
	unit = strings.ToLower(unit)
	switch unit {
	case "", "cpu", "core":
		return ""
	case "cbo", "sbo":
		return "uncore_" + unit + "x"
	case "qpi ll", "upi ll":
		return "uncore_" + unit[:3]
	case "imph-u":
		return "uncore_arb"
	case "l3pmc", "dfpmc", "umcpmc":
		return "amd_" + strings.TrimSuffix(unit, "pmc")
	}
	if strings.HasPrefix(unit, "cpu_") {
		return unit
	}
	return "uncore_" + unit
}
