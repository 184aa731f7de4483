package part

import (
	"strings"

	"oprof/internal/sample"
)

// Few names have a Callee or Exports, so their columns list only those that do.

// Exports are stored as one string, as every frame of a function has the same.
const exportSeparator = "\x00"

type calleeWriter struct {
	cols    []column
	strings *stringWriter
	skipped uint64 // names since the last one listed
}

func newCalleeWriter(cols []column) *calleeWriter {
	return &calleeWriter{cols: cols, strings: newStringWriter(&cols[calledNames], &cols[calledNameText])}
}

// put is called for each name that is stored.
func (w *calleeWriter) put(name *sample.Name) {
	if name.Callee == nil && name.Exports == nil {
		w.skipped++
		return
	}
	w.cols[calledGap].uint(w.skipped)
	w.skipped = 0
	var callee sample.Callee
	if name.Callee != nil {
		callee = *name.Callee
	}
	w.cols[calledEntry].uint(callee.Entry)
	w.strings.put(callee.Function)
	w.strings.put(callee.SystemName)
	w.strings.put(strings.Join(name.Exports, exportSeparator))
}

type calleeReader struct {
	cols    []cursor
	strings *stringReader
	skipped uint64
	exports map[string][]string
}

func newCalleeReader(cols []cursor) *calleeReader {
	strings := newStringReader(&cols[calledNames], &cols[calledNameText])
	return &calleeReader{cols: cols, strings: strings, exports: map[string][]string{"": nil}}
}

// get is called for each name that was stored, and completes it.
func (r *calleeReader) get(name *sample.Name) {
	gaps := r.cols[calledGap]
	if !gaps.more() || gaps.uint() != r.skipped {
		r.skipped++
		return
	}
	r.cols[calledGap], r.skipped = gaps, 0
	callee := sample.Callee{Entry: r.cols[calledEntry].uint(), Function: r.strings.get(), SystemName: r.strings.get()}
	if callee.Function != "" {
		name.Callee = new(callee)
	}
	joined := r.strings.get()
	exports, known := r.exports[joined]
	if !known {
		exports = strings.SplitN(joined, exportSeparator, sample.MaxExports)
		r.exports[joined] = exports
	}
	name.Exports = exports
}
