package part

import "oprof/internal/sample"

// Names are stored in the order of frames, which is by image and offset. The
// next frame is then mostly in the same function, a few lines on.

const (
	nameLines = iota // 0 for no name at all, else the number of lines plus one
	nameAddress
	nameEntry
	lineFunction
	lineNumber
	functionStartLine
	functionNames
	functionNameText
	functionFile
	functionFileText
	calledGap
	calledEntry
	calledNames
	calledNameText
	nameColumns
)

// Namer returns the names of some frames of one image, parallel to them.
type Namer func(frames []sample.Frame) []sample.Name

// names returns the names of the tree's frames, or nil if namer is.
func (t *tree) names(namer Namer) []sample.Name {
	if namer == nil {
		return nil
	}
	names := make([]sample.Name, len(t.frames))
	rest := names
	runsOf(t.frames, func(run []sample.Frame) {
		if run[0].Kind != sample.Marker {
			copy(rest[:len(run)], namer(run))
		}
		rest = rest[len(run):]
	})
	return names
}

// namerOf takes names from a map.
func namerOf(known map[sample.Frame]sample.Name) Namer {
	return func(frames []sample.Frame) []sample.Name {
		names := make([]sample.Name, len(frames))
		for i, f := range frames {
			names[i] = known[f]
		}
		return names
	}
}

func namesToColumns(frames []sample.Frame, names []sample.Name) []column {
	if names == nil {
		return nil
	}
	w := nameWriter{cols: make([]column, nameColumns), functions: map[sample.Line]int{}}
	w.names = newStringWriter(&w.cols[functionNames], &w.cols[functionNameText])
	w.files = newStringWriter(&w.cols[functionFile], &w.cols[functionFileText])
	callees := newCalleeWriter(w.cols)
	for i := range names {
		if name := &names[i]; name.Address != 0 || name.Entry != 0 || len(name.Lines) > 0 {
			w.put(frames[i], name)
			callees.put(name)
		} else {
			w.cols[nameLines].uint(0)
		}
	}
	return w.cols
}

// nameContext is what the last name predicts about the next.
type nameContext struct {
	bias, entry uint64
	lines       []uint64 // the last line seen in each function
}

type nameWriter struct {
	nameContext
	cols         []column
	names, files *stringWriter
	functions    map[sample.Line]int // a line without its number
}

func (w *nameWriter) put(f sample.Frame, name *sample.Name) {
	w.cols[nameLines].uint(uint64(len(name.Lines) + 1))
	w.cols[nameAddress].delta(&w.bias, name.Address-f.Offset)
	w.cols[nameEntry].delta(&w.entry, name.Entry)
	for _, line := range name.Lines {
		function := line
		function.Line = 0
		index, known := w.functions[function]
		if known {
			w.cols[lineFunction].uint(uint64(len(w.lines) - index))
		} else {
			index = len(w.lines)
			w.functions[function] = index
			w.lines = append(w.lines, uint64(line.StartLine))
			w.cols[lineFunction].uint(0)
			w.cols[functionStartLine].int(int64(line.StartLine))
			w.names.put(line.Function)
			w.names.put(line.SystemName)
			w.files.put(line.File)
		}
		w.cols[lineNumber].delta(&w.lines[index], uint64(line.Line))
	}
}

// Names calls visit with each frame that has a name and is the innermost of a
// stack for which used is true. It needs LoadStacks.
func (r *Reader) Names(used func(sample.StackID) bool, visit func(sample.Frame, sample.Name)) error {
	wanted := make([]bool, len(r.frames)+1)
	for id, n := range r.nodes {
		wanted[n.Frame] = wanted[n.Frame] || used(sample.StackID(id))
	}
	return r.names(wanted, func(i int, name *sample.Name) { visit(r.frames[i], *name) })
}

// names calls visit with the index of each wanted frame that has a name. wanted is by index, plus one.
func (r *Reader) names(wanted []bool, visit func(int, *sample.Name)) error {
	return r.decode(namesValue, nameColumns, func(cols []cursor) bool {
		if !cols[nameLines].more() {
			return true // not sealed
		}
		names := newStringReader(&cols[functionNames], &cols[functionNameText])
		files := newStringReader(&cols[functionFile], &cols[functionFileText])
		callees := newCalleeReader(cols)
		var context nameContext
		var name sample.Name
		functions := make([]sample.Line, 0, min(len(cols[functionFile].data), maxRows))
		left := uint64(min(len(cols[lineFunction].data), maxRows))
		var lines []sample.Line // room for those to come
		for i, f := range r.frames {
			n := cols[nameLines].uint()
			if n == 0 {
				continue
			}
			if n-1 > left {
				return false
			}
			if uint64(cap(lines)) < n-1 {
				const chunk = 1024
				lines = make([]sample.Line, 0, max(n-1, min(left, chunk)))
			}
			left -= n - 1
			name = sample.Name{
				Address: f.Offset + cols[nameAddress].delta(&context.bias),
				Entry:   cols[nameEntry].delta(&context.entry),
			}
			for range n - 1 {
				back := cols[lineFunction].uint()
				if back == 0 {
					function := sample.Line{Function: names.get(), SystemName: names.get(), File: files.get()}
					function.StartLine = int32(cols[functionStartLine].int())
					functions = append(functions, function)
					context.lines = append(context.lines, uint64(function.StartLine))
					back = 1
				}
				if back > uint64(len(functions)) {
					return false
				}
				index := len(functions) - int(back)
				line := functions[index]
				line.Line = int32(cols[lineNumber].delta(&context.lines[index]))
				lines = append(lines, line)
			}
			callees.get(&name)
			if !wanted[i+1] {
				lines = lines[:0]
				continue
			}
			if n > 1 {
				name.Lines, lines = lines[:len(lines):len(lines)], lines[len(lines):]
			}
			visit(i, &name)
		}
		return true
	})
}
