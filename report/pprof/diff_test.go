package pprof

import (
	"bytes"
	"fmt"
	"math"
	"testing"

	"github.com/google/pprof/profile"

	"oprof/internal/sample"
	"oprof/report/internal/storetest"
	"oprof/report/query"
)

// Scaled down tenfold, every stack of the base is worth less than half a sample,
// and plain rounding would erase it.
func TestDiffByShareBalancesWhateverTheSizes(t *testing.T) {
	load := func(stacks int) *query.Profile {
		r := storetest.NewRecording()
		r.Second(0)
		for i := range stacks {
			r.Add(uint64(1+i%3), sample.Task{PID: 1, Exe: "/srv/shop"}, fmt.Sprintf("main;f%d;g%d", i%50, i/50))
		}
		return r.Profile(t)
	}
	diff, err := Diff(load(3000), load(301), query.ByShare)
	if err != nil {
		t.Fatal(err)
	}
	var file bytes.Buffer
	if err := Write(&file, diff); err != nil {
		t.Fatal(err)
	}
	read, err := profile.Parse(&file)
	if err != nil {
		t.Fatal(err)
	}
	var samples, weight float64
	for _, s := range read.Sample {
		if s.DiffBaseSample() != (s.Value[0] < 0 || s.Value[1] < 0) {
			t.Fatalf("values %v have the labels %v", s.Value, s.Label)
		}
		samples += float64(s.Value[0])
		weight += float64(s.Value[1])
	}
	if math.Abs(samples) > 1 || math.Abs(weight) > 1 {
		t.Errorf("the diff adds up to %v samples and a weight of %v", samples, weight)
	}
}
