package otlp

import (
	"encoding/binary"
	"math"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	profilespb "go.opentelemetry.io/proto/otlp/profiles/v1development"

	"oprof/internal/printable"
	"oprof/internal/sample"
)

// dictionary fills the tables that a request's profiles share. As the protocol
// asks, entry 0 of each is the zero value, and no entry is repeated or unused.
type dictionary struct {
	tables *profilespb.ProfilesDictionary
	batch  *sample.Batch
	lines  func(sample.Frame) []sample.Line

	strings    map[string]int32
	attributes map[attribute]int32
	functions  map[sample.Line]int32 // by a line without its number
	mappings   map[sample.Image]int32
	locations  map[sample.Frame]int32
	stacks     map[sample.StackID]int32
	// Distinct frames and stacks can look alike once they are encoded, as in
	// two builds of one path that have no build ID.
	encodedLocations, encodedStacks map[string]int32
}

// attribute is a key with a string or an int64.
type attribute struct {
	key   string
	value any
}

// anyValue makes strings printable, which also gives protobuf the valid UTF-8
// that it insists on.
func (a attribute) anyValue() *commonpb.AnyValue {
	if n, ok := a.value.(int64); ok {
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_IntValue{IntValue: n}}
	}
	text, _ := a.value.(string)
	return &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: printable.Text(text)}}
}

func newDictionary(batch *sample.Batch, lines func(sample.Frame) []sample.Line) *dictionary {
	return &dictionary{
		tables: &profilespb.ProfilesDictionary{
			MappingTable:   []*profilespb.Mapping{{}},
			LocationTable:  []*profilespb.Location{{}},
			FunctionTable:  []*profilespb.Function{{}},
			LinkTable:      []*profilespb.Link{{TraceId: make([]byte, 16), SpanId: make([]byte, 8)}},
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
		locations:        map[sample.Frame]int32{},
		stacks:           map[sample.StackID]int32{sample.NoStack: 0},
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
	a := attribute{key, value}
	return intern(d.attributes, &d.tables.AttributeTable, a, func() *profilespb.KeyValueAndUnit {
		return &profilespb.KeyValueAndUnit{KeyStrindex: d.string(key), Value: a.anyValue()}
	})
}

func (d *dictionary) valueType(name, unit string) *profilespb.ValueType {
	return &profilespb.ValueType{TypeStrindex: d.string(name), UnitStrindex: d.string(unit)}
}

func (d *dictionary) function(l sample.Line) int32 {
	l.Line = 0
	return intern(d.functions, &d.tables.FunctionTable, l, func() *profilespb.Function {
		return &profilespb.Function{
			NameStrindex:       d.string(l.Function),
			SystemNameStrindex: d.string(l.SystemName),
			FilenameStrindex:   d.string(l.File),
			StartLine:          int64(l.StartLine),
		}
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

func (d *dictionary) location(f sample.Frame) int32 {
	if i, ok := d.locations[f]; ok {
		return i
	}
	loc := &profilespb.Location{}
	if f.Kind != sample.Marker {
		loc.MappingIndex = d.mapping(d.batch.Images[f.Image])
	}
	switch f.Kind {
	case sample.Native:
		loc.Address = f.Offset
		loc.AttributeIndices = []int32{d.attribute("profile.frame.type", "native")}
	case sample.Kernel:
		// The address stays here: it would give away the kernel's random base.
		loc.AttributeIndices = []int32{d.attribute("profile.frame.type", "kernel")}
	}
	key := binary.AppendUvarint(binary.AppendUvarint(nil, uint64(loc.MappingIndex)), loc.Address)
	for _, l := range d.lines(f) {
		line := &profilespb.Line{FunctionIndex: d.function(l), Line: int64(l.Line)}
		loc.Lines = append(loc.Lines, line)
		key = binary.AppendVarint(binary.AppendUvarint(key, uint64(line.FunctionIndex)), line.Line)
	}
	i := intern(d.encodedLocations, &d.tables.LocationTable, string(key), func() *profilespb.Location { return loc })
	d.locations[f] = i
	return i
}

func (d *dictionary) stack(id sample.StackID) int32 {
	if i, ok := d.stacks[id]; ok {
		return i
	}
	stack := &profilespb.Stack{}
	var key []byte
	for _, f := range d.batch.Frames(nil, id) {
		loc := d.location(f)
		stack.LocationIndices = append(stack.LocationIndices, loc)
		key = binary.AppendUvarint(key, uint64(loc))
	}
	i := intern(d.encodedStacks, &d.tables.StackTable, string(key), func() *profilespb.Stack { return stack })
	d.stacks[id] = i
	return i
}
