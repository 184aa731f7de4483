package ehframe

import (
	"math"
	"testing"

	"pgregory.net/rapid"

	"oprof/internal/testenv/property"
)

const testCFA = 1000

// evaluate runs an expression on a machine whose register n holds 100n, up to
// the seventh, and whose memory holds each address plus 0x0101 below 4096.
func evaluate(expression []byte) (uint64, bool) {
	register := func(n uint64) (uint64, bool) { return 100 * n, n <= 7 }
	load := func(address uint64) (uint64, bool) { return address + 0x0101, address < 4096 }
	return Evaluate(expression, testCFA, register, load)
}

func TestEvaluate(t *testing.T) {
	const lit = exprLit0
	for name, c := range map[string]struct {
		expression []byte
		want       int64
	}{
		"nothing gives the CFA": {nil, testCFA},
		"indexed load":          {[]byte{exprBreg0 + 7, 8, exprBreg0 + 1, 0, lit + 8, exprMul, exprPlus, exprDeref, exprPlusUconst, 8}, 1508 + 0x0101 + 8},
		"negative offset":       {[]byte{exprBregx, 7, 0x78}, 692},
		"realigned":             {[]byte{exprConst1u + 1, 0xe0, exprAnd}, 992},
		"signed constant":       {[]byte{exprConst1u + 3, 0xfe, 0xff}, -2},
		"unsigned constant":     {[]byte{exprConst1u + 2, 0xfe, 0xff}, 0xfffe},
		"narrow load":           {[]byte{lit + 2, exprDerefSize, 1}, 3},
		"whole load":            {[]byte{lit + 2, exprDerefSize, 8}, 0x0103},
		"order of operands":     {[]byte{lit + 7, lit + 2, exprMinus, lit + 1, exprShl, lit + 3, exprDiv}, 3},
		"signed shift":          {[]byte{lit + 8, exprNeg, lit + 2, exprShra}, -2},
		"signed comparison":     {[]byte{lit + 1, exprNeg, lit + 1, exprLt}, 1},
		"rotation":              {[]byte{lit + 1, lit + 2, lit + 4, exprRot, exprMinus, exprMinus}, 5},
		"pick and swap":         {[]byte{lit + 1, exprPick, 1, exprSwap, exprMinus}, testCFA - 1},
		"loop":                  {[]byte{lit + 3, exprSwap, lit + 2, exprMul, exprSwap, lit + 1, exprMinus, exprDup, exprBra, 0xf6, 0xff, exprDrop}, 8 * testCFA},
	} {
		if got, ok := evaluate(c.expression); !ok || int64(got) != c.want {
			t.Errorf("%s: %d, %v; want %d", name, int64(got), ok, c.want)
		}
	}
	for name, expression := range map[string][]byte{
		"unknown register": {exprBreg0 + 8, 0}, "unreadable memory": {exprDup, exprMul, exprDeref},
		"no result": {exprDrop}, "division by zero": {lit, exprDiv}, "unknown operation": {exprDup, 0x03},
		"endless loop": {exprSkip, 0xfd, 0xff}, "wild branch": {exprSkip, 9, 0}, "cut short": {exprConst8s, 1},
		"too many operands": {exprDup, exprSkip, 0xfc, 0xff},
	} {
		if got, ok := evaluate(expression); ok {
			t.Errorf("%s gives %d", name, got)
		}
	}
}

func TestLocationsBecomeExpressions(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		offset := rapid.Int64Range(math.MinInt64, math.MaxInt64).Draw(t, "offset")
		for how, want := range map[How]int64{FromCFA: testCFA + offset, InRegister: 300 + offset} {
			got, ok := evaluate(new(Row).AppendExpression(nil, Location{How: how, Register: 3, Offset: offset}))
			if !ok || int64(got) != want {
				t.Fatalf("location %d gives %d, %v; want %d", how, int64(got), ok, want)
			}
		}
	})
}

func FuzzEvaluate(f *testing.F) {
	f.Add([]byte{exprBreg0 + 7, 8, exprDeref, exprDup, exprBra, 1, 0, exprNop, exprPlusUconst, 8})
	f.Fuzz(func(t *testing.T, expression []byte) {
		// The forms that are recognised must mean what their bytes do.
		want, wantOK := evaluate(expression)
		if l, ok := matchExpression(expression); ok {
			if got, ok := evaluate(new(Row).AppendExpression(nil, l)); ok != wantOK || (ok && got != want) {
				t.Fatalf("%+v gives %d, %v; its bytes give %d, %v", l, got, ok, want, wantOK)
			}
		}
	})
}
