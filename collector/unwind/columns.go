package unwind

import (
	"oprof/internal/ehframe"
	"oprof/internal/sample"
)

// This file follows what the fields of a rule cannot say; see Table.columns.

// columnList is the unread part of one rule's columns.
type columnList struct {
	count int
	data  []byte
}

func (t *Table) columnsAt(position uint32) columnList {
	return columnList{int(t.columns[position]), t.columns[position+1:]}
}

// next removes the first column.
func (l *columnList) next() (column uint8, expression []byte) {
	column, end := l.data[0], 2+int(l.data[1])
	expression = l.data[2:end]
	l.count, l.data = l.count-1, l.data[end:]
	return column, expression
}

// evaluate runs an expression in this frame. If it fails, unread is the address
// that the copy lacks, or 0.
func (w *walker) evaluate(expression []byte, cfa uint64) (value, unread uint64, ok bool) {
	register := func(number uint64) (uint64, bool) {
		switch {
		case w.arch.arm && number == armPC, !w.arch.arm && number == x86PC:
			return w.PC, true
		case number >= armPC || !w.arch.general(uint8(number)):
			return 0, false
		}
		return w.values[number], w.has(uint8(number))
	}
	load := func(address uint64) (uint64, bool) {
		word, ok := w.load(address)
		if !ok {
			unread = address
		}
		return word, ok
	}
	value, ok = ehframe.Evaluate(expression, cfa, register, load)
	return value, unread, ok
}

// restored holds a caller's registers, apart from the frame's own: one
// column may read a register that another changes.
type restored struct {
	changed, known uint32
	values         [armPC]uint64
}

func (w *walker) evaluateColumns(list columnList, cfa uint64, r rule) (caller restored) {
	for list.count > 0 {
		register, expression := list.next()
		value, unread, ok := w.evaluate(expression, cfa)
		if unread != 0 && w.popped(unread, r) {
			value, ok = w.values[register], w.has(register)
		} else if unread != 0 {
			w.lacking = sample.CutCopy
		}
		caller.values[register] = value
		caller.changed |= 1 << register
		if ok {
			caller.known |= 1 << register
		}
	}
	return caller
}

func (w *walker) take(caller *restored) {
	for register, value := range caller.values {
		if caller.changed>>register&1 != 0 {
			w.values[register] = value
		}
	}
	w.known = w.known&^caller.changed | caller.known
}

// stepExpressions follows a rule whose columns are the CFA, the return address
// and the registers, in that order.
func (w *walker) stepExpressions(r rule, table *Table) (sample.Cut, bool) {
	a, list := w.arch, table.columnsAt(r.Rest)
	failed := func(unread uint64) sample.Cut {
		if unread != 0 {
			return w.unreadable(unread, r)
		}
		return w.miss()
	}
	_, expression := list.next()
	cfa, unread, ok := w.evaluate(expression, 0)
	if !ok {
		return failed(unread), true
	}
	_, expression = list.next()
	ra, unread, ok := w.evaluate(expression, cfa)
	if !ok {
		return failed(unread), true
	}
	caller := w.evaluateColumns(list, cfa, r)

	// A rule for the stack pointer itself may lead anywhere.
	sp := uint32(1) << a.sp
	switch {
	case caller.changed&sp != 0 && caller.known&sp == 0:
		return w.miss(), true
	case caller.changed&sp == 0 && !w.climbs(cfa):
		return sample.CutBadStack, true
	case ra&a.AddressMask == 0:
		return w.endAtZero(cfa), true
	}
	w.values[a.sp] = cfa
	w.known |= sp
	if a.arm {
		w.known &^= 1 << armLR
	}
	w.take(&caller)
	w.PC, w.exact = ra&a.AddressMask, r.Flags&interrupted != 0
	return sample.Whole, false
}
