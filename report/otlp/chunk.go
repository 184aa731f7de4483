package otlp

import (
	"iter"
	"slices"

	"oprof/internal/sample"
	"oprof/report/query"
)

const (
	// chunkSeconds bounds the time that a request covers. Pyroscope files a whole
	// profile under its start, and refuses a request that holds one old profile.
	chunkSeconds = 10
	// chunkObservations keeps a profile within Pyroscope's 16,000 samples and,
	// once converted, within the 2 MiB burst of its rate limit.
	chunkObservations = 4000
)

// Observation is a count and the slice of time in which it was taken.
type Observation struct {
	sample.Count
	Start, End int64 // Unix seconds
	// Weighted is how many samples of the chunk's period have the count's weight.
	// It differs from Samples only where the kernel varied the period.
	Weighted uint64
}

// Chunk is what goes in one request: a short stretch of one event. Events go
// apart because Elastic refuses a request that holds anything but CPU time.
type Chunk struct {
	Event *sample.Event
	// Period is the weight of one sample: the mean over the batch.
	Period uint64
	// Observations are in order of time. There is at least one.
	Observations []Observation
}

// Chunks divides the observations of a batch that keep accepts, oldest first.
// The idle loop's are left out.
func Chunks(b *sample.Batch, keep func(Observation) bool) []Chunk {
	series := make([]query.Series, len(b.Events))
	var kept []Observation
	for _, s := range b.Slices {
		for _, c := range s.Counts {
			o := Observation{Count: c, Start: s.Start, End: s.Start + s.Width}
			if !b.Tasks[c.Task].Idle && keep(o) {
				kept = append(kept, o)
				series[c.Event].Samples += c.Samples
				series[c.Event].Weight += c.Weight
			}
		}
	}
	weigh := make([]func(uint64) uint64, len(series))
	for i := range series {
		weigh[i] = series[i].WeightedSamples()
	}
	for i, o := range kept {
		kept[i].Weighted = weigh[o.Event](o.Weight)
	}

	var chunks []Chunk
	for _, stretch := range groupBy(kept, func(o Observation) int64 { return o.Start / chunkSeconds }) {
		for id, list := range groupBy(stretch, func(o Observation) sample.EventID { return o.Event }) {
			chunks = Chunk{&b.Events[id], series[id].Period(), list}.appendBounded(chunks)
		}
	}
	return chunks
}

func (c Chunk) appendBounded(chunks []Chunk) []Chunk {
	if len(c.Observations) <= chunkObservations {
		return append(chunks, c)
	}
	first, second := c.Halves()
	return second.appendBounded(first.appendBounded(chunks))
}

// Halves divides a chunk of two or more observations. It cuts between slices if
// it can, so that a span of time identifies each half.
func (c Chunk) Halves() (first, second Chunk) {
	list := c.Observations
	cut := len(list) / 2
	middle := max(list[cut].Start, list[0].Start+1)
	if i := slices.IndexFunc(list, func(o Observation) bool { return o.Start >= middle }); i > 0 {
		cut = i
	}
	return Chunk{c.Event, c.Period, list[:cut]}, Chunk{c.Event, c.Period, list[cut:]}
}

// Samples returns how many samples the chunk holds.
func (c Chunk) Samples() (n uint64) {
	for _, o := range c.Observations {
		n += o.Samples
	}
	return n
}

// Span returns the time that the chunk covers, in Unix seconds.
func (c Chunk) Span() (start, end int64) {
	for _, o := range c.Observations {
		end = max(end, o.End)
	}
	return c.Observations[0].Start, end
}

// groupBy yields the observations that share a key, in order of first appearance.
func groupBy[K comparable](list []Observation, key func(Observation) K) iter.Seq2[K, []Observation] {
	var order []K
	groups := map[K][]Observation{}
	for _, o := range list {
		k := key(o)
		if groups[k] == nil {
			order = append(order, k)
		}
		groups[k] = append(groups[k], o)
	}
	return func(yield func(K, []Observation) bool) {
		for _, k := range order {
			if !yield(k, groups[k]) {
				return
			}
		}
	}
}
