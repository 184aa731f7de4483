package resolve

import (
	"fmt"
	"strings"
	"testing"

	"oprof/collector/record"
	"oprof/internal/sample"
)

func TestInterleave(t *testing.T) {
	// Native frame N has the stack from N00 up, but for a signal handler's at the leaf.
	native, sps := []uint64{1, 2, 3, 4, 5}, []uint32{0x7000_0000, 200, 300, 400, 500}
	for _, c := range []struct {
		markers         []uint32
		cut, runtimeCut sample.Cut
		want            string
	}{
		{[]uint32{0, 210, 450}, sample.Whole, sample.Whole, "1 a b 2 3 c 4 5 whole"},
		{[]uint32{210, 220}, sample.Whole, sample.Whole, "1 a b 2 3 4 5 whole"},
		{[]uint32{210, 900}, sample.CutCopy, sample.Whole, "1 a 2 3 4 5 b stack copy too small"},
		{[]uint32{210, 900}, sample.Whole, sample.Whole, "1 a 2 switching stacks"},
		{[]uint32{900}, sample.Whole, sample.Whole, "1 2 3 4 5 whole"},
		{[]uint32{310, 0}, sample.Whole, sample.CutDepth, "1 2 a 3 b depth limit"},
	} {
		runtime := record.Runtime{SPs: sps, Cut: c.runtimeCut}
		for i, marker := range c.markers {
			runtime.Frames = append(runtime.Frames, record.RuntimeFrame{ID: uint64('a' + i), Marker: marker})
		}
		words, cut := interleave(nil, native, c.cut, &runtime)
		var got []string
		for i := 0; i < len(words); i++ {
			if words[i]>>escapeShift == escape {
				i++
				got = append(got, string(rune(words[i])))
			} else {
				got = append(got, fmt.Sprint(words[i]))
			}
		}
		if got := strings.Join(append(got, cut.String()), " "); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
