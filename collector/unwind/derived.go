package unwind

import (
	"cmp"
	"slices"

	"oprof/internal/derive"
	"oprof/internal/ehframe"
)

// derive works out rules for the code that no source describes.
func (c *compiler) derive(sources []source) error {
	described := []derive.Range{{Start: c.goStart, End: c.goEnd}}
	for _, s := range sources {
		if frames, ok := s.(*frameSource); ok {
			described = slices.Grow(described, len(frames.all))
			for _, fde := range frames.all {
				described = append(described, derive.Range{Start: fde.Start, End: fde.End()})
			}
		}
	}
	slices.SortFunc(described, func(a, b derive.Range) int { return cmp.Compare(a.Start, b.Start) })
	result, err := derive.Analyze(c.file, slices.Values(described))
	if err != nil {
		return err
	}
	c.derived, c.derivedRules = slices.Collect(result.Rows()), map[*derive.Rule]rule{}
	c.framePointers = result.FramePointers
	for _, row := range c.derived {
		if _, ok := c.derivedRules[row.Rule]; !ok {
			c.derivedRules[row.Rule] = c.translateDerived(row.Rule, result.Preserved)
		}
	}
	return nil
}

// translateDerived goes by way of the row that would describe the same code.
func (c *compiler) translateDerived(derived *derive.Rule, preserved []uint8) rule {
	if derived.Kind == derive.Outermost {
		return rule{Kind: outermost}
	}
	location := func(at derive.Location) ehframe.Location {
		how := [...]ehframe.How{
			derive.Lost:       ehframe.Undefined,
			derive.InRegister: ehframe.InRegister,
			derive.AtCFA:      ehframe.AtCFA,
			derive.AtRegister: ehframe.AtRegister,
		}[at.How]
		return ehframe.Location{How: how, Register: at.Register, Offset: int64(at.Offset)}
	}
	var row ehframe.Row
	row.CFA, row.Return = location(derived.CFA), location(derived.Saved[0])
	row.CFA.Addend = uint16(derived.Addend)
	if int32(row.CFA.Addend) != derived.Addend {
		return rule{}
	}
	for i, register := range preserved[1:] {
		if at := derived.Saved[i+1]; at != (derive.Location{How: derive.InRegister, Register: register}) {
			row.Saved[register] = location(at)
			row.Changed |= 1 << register
		}
	}
	r := (&translator{arch: c.arch, table: c.table}).ruleFor(&row)
	if r.Kind == offsets && derived.NeverReturns {
		r.Kind = noReturn
	}
	if r.Kind != noRule {
		r.Flags |= checked
	}
	return r
}

// Derived reports whether the rule at a file offset was derived from machine
// code. The walk then knows only that the return address is in code, or in BPF
// that it follows some call: whether that call leads here is still to be checked.
func (t *Table) Derived(offset uint64) bool {
	page := offset >> pageBits
	return page < uint64(len(t.derivedPages)) && t.derivedPages[page] && t.lookup(offset).Flags&checked != 0
}

// Uncalled reports whether the code at a file offset is returned to without a
// call: a signal trampoline, or what a coroutine's entry returns to.
func (t *Table) Uncalled(offset uint64) bool {
	kind := t.lookup(offset).Kind
	return kind == signalReturn || kind == planted
}

// findDerivedPages lets Derived pass over most pages without a search.
func (t *Table) findDerivedPages() {
	t.derivedPages = make([]bool, len(t.pages)-1)
	for page := range t.derivedPages {
		t.derivedPages[page] = slices.ContainsFunc(t.rows[t.pages[page]:t.pages[page+1]], func(row uint32) bool {
			return t.rules[uint16(row)].Flags&checked != 0
		})
	}
}
