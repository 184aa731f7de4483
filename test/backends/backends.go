// Package backends holds what Pyroscope, Parca and Elastic's exporter demand of
// an OTLP request, for tests. docs/internals/push.md names the revisions that
// the rules were read from.
package backends

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/profiles/v1development"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	profilespb "go.opentelemetry.io/proto/otlp/profiles/v1development"
	"google.golang.org/protobuf/proto"
)

// Request is one export of profiles.
type Request = collectorpb.ExportProfilesServiceRequest

// Check returns the ways in which a backend would refuse or misread a request.
// An index that is out of range panics. Elastic has no say in a request without
// CPU time, which it refuses whatever its form.
func Check(r *Request) error {
	c := checker{dict: r.GetDictionary(), broken: map[string]bool{}}
	c.parcaDictionary()
	c.need(len(r.GetResourceProfiles()) > 0, "Parca, Pyroscope: a request has a resource")
	var cpu, other bool
	for _, resource := range r.GetResourceProfiles() {
		attributes := Attributes(resource)
		c.pyroscopeLabels(attributes)
		c.elasticResource(attributes)
		for _, p := range Profiles(resource) {
			c.parcaProfile(p)
			c.pyroscopeProfile(p)
			if Type(c.dict, p) != "samples:count:cpu:nanoseconds" {
				other = true
				continue
			}
			cpu = true
			c.elasticProfile(p)
		}
	}
	c.need(!cpu || !other, "Elastic: one profile that is not CPU time fails the request")
	return c.err
}

type checker struct {
	dict   *profilespb.ProfilesDictionary
	broken map[string]bool
	err    error
}

func (c *checker) need(holds bool, rule string) {
	if !holds && !c.broken[rule] {
		c.broken[rule] = true
		c.err = errors.Join(c.err, errors.New(rule))
	}
}

func beginsEmpty[M proto.Message](table []M) bool { return len(table) > 0 && proto.Size(table[0]) == 0 }

func (c *checker) parcaDictionary() {
	d := c.dict
	c.need(beginsEmpty(d.LinkTable), "Parca: link 0 is empty, not filled with zeros")
	c.need(d.StringTable[0] == "" && beginsEmpty(d.MappingTable) && beginsEmpty(d.FunctionTable) &&
		beginsEmpty(d.AttributeTable) && beginsEmpty(d.LocationTable) && beginsEmpty(d.StackTable),
		"Parca: entry 0 of each table is empty")
	for _, a := range d.AttributeTable[1:] {
		c.need(a.GetValue().GetValue() != nil, "Parca: an attribute has a value")
	}
	for _, location := range d.LocationTable {
		for _, line := range location.Lines {
			i := line.FunctionIndex
			c.need(i > 0 && proto.Equal(d.FunctionTable[i-1], d.FunctionTable[i]),
				"Parca: a line is named from the function before the one it refers to")
		}
	}
}

func (c *checker) parcaProfile(p *profilespb.Profile) {
	c.need(len(p.Samples) > 0, "Parca: a profile has a sample")
	c.need(p.PeriodType != nil && p.Period >= 0, "Parca: a profile has a period")
	c.need(len(p.ProfileId) == 0 || len(p.ProfileId) == 16 && slices.Max(p.ProfileId) > 0,
		"Parca: a profile's ID is 16 bytes, not all zeros")
	for _, s := range p.Samples {
		values, times := len(s.Values), len(s.TimestampsUnixNano)
		c.need(values+times > 0 && (values == 0 || times == 0 || values == times), "Parca: values and timestamps pair up")
		for _, at := range s.TimestampsUnixNano {
			c.need(at >= p.TimeUnixNano && at <= p.TimeUnixNano+p.DurationNano, "Parca: a timestamp lies within its profile")
		}
	}
}

func (c *checker) pyroscopeLabels(attributes map[string]string) {
	const own = 7 // Pyroscope's four labels, and a sample's three
	c.need(len(attributes)+own <= 30, "Pyroscope: a series has at most 30 labels")
	c.need(attributes["service.name"] != "", "Pyroscope: a series is filed under service.name")
	for _, value := range attributes {
		c.need(len(value) <= 2048, "Pyroscope: a label's value has at most 2,048 bytes")
	}
}

func (c *checker) pyroscopeProfile(p *profilespb.Profile) {
	parts := strings.Split(Type(c.dict, p), ":")
	c.need(len(parts) == 4, "Pyroscope: types hold no colon, which joins them")
	c.need(!strings.Contains(parts[0], "-"), "Pyroscope: a sample type holds no hyphen")
	c.need(len(p.Samples) <= 16_000, "Pyroscope: a profile has at most 16,000 samples")
	c.need(p.Period > 0, "Pyroscope: CPU time is samples times the period")
	for _, s := range p.Samples {
		c.need(len(s.Values) <= 1, "Pyroscope: a sample has one value, or timestamps alone")
		for _, at := range s.TimestampsUnixNano {
			c.need(at < p.TimeUnixNano+uint64(15*time.Second), "Pyroscope: every sample is filed under its profile's start")
		}
	}
}

func (c *checker) elasticResource(attributes map[string]string) {
	c.need(attributes["host.id"] != "", "Elastic: hosts are told apart by host.id")
	if cgroup, ok := attributes["process.linux.cgroup"]; ok {
		c.need(strings.HasPrefix(cgroup, "0::/"), "Elastic: process.linux.cgroup is a line of /proc/PID/cgroup")
	}
}

var frameTypes = strings.Fields("native kernel go cpython jvm v8js dotnet perl php ruby beam")

func (c *checker) elasticProfile(p *profilespb.Profile) {
	for _, s := range p.Samples {
		locations := c.dict.StackTable[s.StackIndex].LocationIndices
		c.need(len(s.TimestampsUnixNano) > 0, "Elastic: a sample without a timestamp is dropped")
		c.need(len(locations) > 0, "Elastic: a sample without frames is dropped")
		for _, i := range locations {
			frameType := Attribute(c.dict, c.dict.LocationTable[i].AttributeIndices, "profile.frame.type")
			c.need(slices.Contains(frameTypes, frameType.GetStringValue()),
				"Elastic: every location has a known profile.frame.type")
		}
	}
}

// Attributes returns a resource's strings and numbers, as text.
func Attributes(r *profilespb.ResourceProfiles) map[string]string {
	values := map[string]string{}
	for _, kv := range r.GetResource().GetAttributes() {
		values[kv.Key] = kv.Value.GetStringValue()
		if n, ok := kv.Value.GetValue().(*commonpb.AnyValue_IntValue); ok {
			values[kv.Key] = fmt.Sprint(n.IntValue)
		}
	}
	return values
}

// Attribute returns the value of the attribute with a key, or nil.
func Attribute(d *profilespb.ProfilesDictionary, indices []int32, key string) *commonpb.AnyValue {
	for _, i := range indices {
		if a := d.AttributeTable[i]; d.StringTable[a.KeyStrindex] == key {
			return a.Value
		}
	}
	return nil
}

// Profiles returns a resource's profiles, of every scope.
func Profiles(r *profilespb.ResourceProfiles) (all []*profilespb.Profile) {
	for _, scope := range r.ScopeProfiles {
		all = append(all, scope.Profiles...)
	}
	return all
}

// Type returns a profile's sample type and period type, as in "samples:count:cpu:nanoseconds".
func Type(d *profilespb.ProfilesDictionary, p *profilespb.Profile) string {
	spell := func(t *profilespb.ValueType) string {
		return d.StringTable[t.GetTypeStrindex()] + ":" + d.StringTable[t.GetUnitStrindex()]
	}
	return spell(p.SampleType) + ":" + spell(p.PeriodType)
}
