package pmu

import (
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

// Config is perf_event_attr's config, config1 and config2.
type Config [3]uint64

// Format is a PMU's fields by name.
type Format map[string]Field

// Field is a set of bits in one word of a [Config]. They need not be adjacent:
// a value fills them from the lowest up.
type Field struct {
	Word int
	Mask uint64
}

// Bits returns the field of config that runs from bit low to bit high.
func Bits(low, high int) Field { return Field{Mask: ^uint64(0) >> (63 - (high - low)) << low} }

// WholeWord returns the field that "config", "config1" or "config2" names.
func WholeWord(name string) (Field, bool) {
	word := slices.Index([]string{"config", "config1", "config2"}, name)
	return Field{Word: word, Mask: ^uint64(0)}, word >= 0
}

// ParseField reads a file of a PMU's format folder, such as "config:0-7,32-35".
func ParseField(text string) (Field, error) {
	word, ranges, _ := strings.Cut(text, ":")
	field, ok := WholeWord(word)
	if !ok {
		return Field{}, fmt.Errorf("format %q is not in config, config1 or config2", text)
	}
	field.Mask = 0
	for item := range strings.SplitSeq(ranges, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		low, err1 := strconv.ParseUint(from, 10, 6)
		high, err2 := strconv.ParseUint(to, 10, 6)
		if err1 != nil || err2 != nil || low > high {
			return Field{}, fmt.Errorf("format %q has a bad range of bits", text)
		}
		field.Mask |= Bits(int(low), int(high)).Mask
	}
	return field, nil
}

// Max returns the largest value that fits.
func (f Field) Max() uint64 { return ^uint64(0) >> (64 - bits.OnesCount64(f.Mask)) }

// Set stores the low bits of value, as many as fit.
func (f Field) Set(c *Config, value uint64) {
	c[f.Word] &^= f.Mask
	for rest := f.Mask; rest != 0; rest, value = rest&(rest-1), value>>1 {
		c[f.Word] |= value & 1 << bits.TrailingZeros64(rest)
	}
}

// Get is the inverse of [Field.Set].
func (f Field) Get(c Config) (value uint64) {
	for i, rest := 0, f.Mask; rest != 0; i, rest = i+1, rest&(rest-1) {
		value |= c[f.Word] >> bits.TrailingZeros64(rest) & 1 << i
	}
	return value
}

// String spells the bits as manuals do, highest first: "35:32,7:0".
func (f Field) String() string {
	var runs []string
	for rest := f.Mask; rest != 0; {
		low := bits.TrailingZeros64(rest)
		high := low + bits.TrailingZeros64(^(rest >> low)) - 1
		run := strconv.Itoa(low)
		if high > low {
			run = strconv.Itoa(high) + ":" + run
		}
		runs = append(runs, run)
		rest &^= Bits(low, high).Mask
	}
	slices.Reverse(runs)
	return strings.Join(runs, ",")
}
