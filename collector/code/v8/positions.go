package v8

import "encoding/binary"

// position is V8's SourcePosition. Above a bit that marks one in V8's own source,
// it holds a script offset in 30 bits and an inlining ID in 16, each plus one.
type position uint64

func newPosition(offset int32, inlining int) position {
	return position(offset+1)&(1<<30-1)<<1 | position(uint16(inlining+1))<<31
}

// offset returns the position in the script's source, or -1.
func (p position) offset() int32 {
	if p&1 != 0 {
		return -1
	}
	return int32(p>>1&(1<<30-1)) - 1
}

// inlining returns the number of the inlined call that p is in, or -1.
func (p position) inlining() int { return int(uint16(p>>31)) - 1 }

// positionTable is a source position table: pairs of zigzag varints, which step
// through the code and the positions.
type positionTable struct {
	data      []byte
	truncated bool
}

// at returns the position of an instruction, or 0 if the table does not say.
func (t positionTable) at(instruction int32) position {
	var found position
	code := int64(-1)
	for data := t.data; instruction >= 0; {
		codeStep, n := binary.Varint(data)
		positionStep, m := binary.Varint(data[max(n, 0):])
		if n <= 0 || m <= 0 {
			if t.truncated || len(data) > 0 {
				return 0
			}
			break
		}
		data = data[n+m:]
		// The sign tells statements from expressions.
		code += max(codeStep, -codeStep-1)
		if code > int64(instruction) {
			break
		}
		found += position(positionStep)
	}
	return found
}

// inliningSize is that of V8's InliningPosition.
const inliningSize = 16

// inliningAt returns where an inlined call is, and the number of the function called.
func inliningAt(inlinings []byte, i int) (position, int32) {
	entry := inlinings[i*inliningSize:]
	return position(binary.LittleEndian.Uint64(entry)), int32(binary.LittleEndian.Uint32(entry[8:]))
}
