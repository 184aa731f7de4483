package otlp

import (
	"encoding/binary"
	"math"
	"strings"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	profilespb "go.opentelemetry.io/proto/otlp/profiles/v1development"

	"oprof/internal/printable"
	"oprof/internal/sample"
)

// dictionary fills the tables that a request's profiles share. As the protocol
// asks, entry 0 of each is the zero value, and no entry is repeated or unused,
// functions aside.
type dictionary struct {
	tables *profilespb.ProfilesDictionary
	batch  *sample.Batch
	lines  func(sample.StackID) []sample.Line

	strings    map[string]int32
	attributes map[attribute]int32
	functions  map[sample.Line]int32 // by a line without its number
	mappings   map[sample.Image]int32
	locations  map[namedFrame]int32
	stacks     map[sample.StackID]int32
	// Distinct frames and stacks can look alike once they are encoded, as in
	// two builds of one path that have no build ID.
	encodedLocations, encodedStacks map[string]int32
}

// attribute is a key with a string, an int64 or a comment.
type attribute struct {
	key   string
	value any
}

// comment is a text that the semantic conventions put in an array.
type comment string

// maxAttributeBytes is the longest label value that Pyroscope takes.
const maxAttributeBytes = 2048

// anyValue makes strings printable, which also gives protobuf the valid UTF-8
// that it insists on.
func anyValue(value any) *commonpb.AnyValue {
	switch value := value.(type) {
	case int64:
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_IntValue{IntValue: value}}
	case comment:
		array := &commonpb.ArrayValue{Values: []*commonpb.AnyValue{anyValue(string(value))}}
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_ArrayValue{ArrayValue: array}}
	}
	text := printable.Text(value.(string))
	text = strings.ToValidUTF8(text[:min(len(text), maxAttributeBytes)], "")
	return &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: text}}
}

func newDictionary(batch *sample.Batch, lines func(sample.StackID) []sample.Line) *dictionary {
	return &dictionary{
		tables: &profilespb.ProfilesDictionary{
			MappingTable:   []*profilespb.Mapping{{}},
			LocationTable:  []*profilespb.Location{{}},
			FunctionTable:  []*profilespb.Function{{}},
			LinkTable:      []*profilespb.Link{{}}, // Parca refuses IDs of zeros
			StringTable:    []string{""},
			AttributeTable: []*profilespb.KeyValueAndUnit{{}},
			StackTable:     []*profilespb.Stack{{}},
		},
		batch:            batch,
		lines:            lines,
		strings:          map[string]int32{"": 0},
		attributes:       map[attribute]int32{},
		functions:        map[sample.Line]int32{},
		mappings:         map[sample.Image]int32{},
		locations:        map[namedFrame]int32{},
		stacks:           map[sample.StackID]int32{},
		encodedLocations: map[string]int32{},
		encodedStacks:    map[string]int32{},
	}
}

// intern returns the index of key's entry in table, which build makes if need be.
func intern[K comparable, V any](index map[K]int32, table *[]V, key K, build func() V) int32 {
	i, ok := index[key]
	if !ok {
		entry := build()
		i = int32(len(*table))
		*table = append(*table, entry)
		index[key] = i
	}
	return i
}

func (d *dictionary) string(s string) int32 {
	s = printable.Text(s)
	return intern(d.strings, &d.tables.StringTable, s, func() string { return s })
}

func (d *dictionary) attribute(key string, value any) int32 {
	return intern(d.attributes, &d.tables.AttributeTable, attribute{key, value}, func() *profilespb.KeyValueAndUnit {
		return &profilespb.KeyValueAndUnit{KeyStrindex: d.string(key), Value: anyValue(value)}
	})
}

func (d *dictionary) valueType(name, unit string) *profilespb.ValueType {
	return &profilespb.ValueType{TypeStrindex: d.string(name), UnitStrindex: d.string(unit)}
}

// function enters each function twice and returns the second index. Parca reads
// the entry before the one that a line refers to, as if the table were pprof's,
// and would otherwise give every frame another's name.
func (d *dictionary) function(l sample.Line) int32 {
	l.Line = 0
	return intern(d.functions, &d.tables.FunctionTable, l, func() *profilespb.Function {
		function := &profilespb.Function{
			NameStrindex:       d.string(l.Function),
			SystemNameStrindex: d.string(l.SystemName),
			FilenameStrindex:   d.string(l.File),
			StartLine:          int64(l.StartLine),
		}
		d.tables.FunctionTable = append(d.tables.FunctionTable, function)
		return function
	})
}

// mapping describes an image as if it were mapped whole at address 0, so that
// a location's address is the frame's offset.
func (d *dictionary) mapping(img sample.Image) int32 {
	key := sample.Image{Path: img.Path, BuildID: img.BuildID}
	return intern(d.mappings, &d.tables.MappingTable, key, func() *profilespb.Mapping {
		m := &profilespb.Mapping{MemoryLimit: math.MaxUint64, FilenameStrindex: d.string(img.Path)}
		if img.BuildID != "" {
			m.AttributeIndices = []int32{d.attribute("process.executable.build_id.gnu", img.BuildID)}
		}
		return m
	})
}

// namedFrame tells apart the names that shared code has under different callers.
type namedFrame struct {
	sample.Frame
	function string
}

// leaf returns the location of a stack's innermost frame.
func (d *dictionary) leaf(id sample.StackID) int32 {
	f, lines := d.batch.Stacks[id].Frame, d.lines(id)
	key := namedFrame{f, lines[len(lines)-1].Function}
	if i, ok := d.locations[key]; ok {
		return i
	}
	var mapping int32
	if f.Kind != sample.Marker {
		mapping = d.mapping(d.batch.Images[f.Image])
	}
	// Elastic needs a type on every location. The conventions have none for a
	// marker, or for machine code from an unknown compiler.
	frameType, address := "native", uint64(0)
	switch f.Kind {
	case sample.Native:
		address = f.Offset
	case sample.Python:
		frameType = "cpython"
	case sample.Java:
		frameType = "jvm"
	case sample.JavaScript:
		frameType = "v8js"
	case sample.Kernel:
		frameType = "kernel" // without the address, which would give away the kernel's random base
	}
	d.locations[key] = d.location(frameType, mapping, address, lines)
	return d.locations[key]
}

func (d *dictionary) location(frameType string, mapping int32, address uint64, lines []sample.Line) int32 {
	typeIndex := d.attribute("profile.frame.type", frameType)
	loc := &profilespb.Location{MappingIndex: mapping, Address: address, AttributeIndices: []int32{typeIndex}}
	key := appendKey(nil, uint64(typeIndex), uint64(mapping), address)
	for _, l := range lines {
		line := &profilespb.Line{FunctionIndex: d.function(l), Line: int64(l.Line)}
		loc.Lines = append(loc.Lines, line)
		key = appendKey(key, uint64(line.FunctionIndex), uint64(line.Line))
	}
	return intern(d.encodedLocations, &d.tables.LocationTable, string(key), func() *profilespb.Location { return loc })
}

func (d *dictionary) stack(id sample.StackID) int32 {
	if i, ok := d.stacks[id]; ok {
		return i
	}
	var locations []int32
	for at := id; at != sample.NoStack; at = d.batch.Stacks[at].Parent {
		locations = append(locations, d.leaf(at))
	}
	if id == sample.NoStack { // Elastic drops a sample without frames
		locations = append(locations, d.location("native", 0, 0, []sample.Line{{Function: sample.UnknownPath}}))
	}
	var key []byte
	for _, i := range locations {
		key = appendKey(key, uint64(i))
	}
	d.stacks[id] = intern(d.encodedStacks, &d.tables.StackTable, string(key), func() *profilespb.Stack {
		return &profilespb.Stack{LocationIndices: locations}
	})
	return d.stacks[id]
}

func appendKey(key []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		key = binary.AppendUvarint(key, n)
	}
	return key
}
