package ehframe

// The DW_OP operations that call-frame information may use. DW_OP_addr is left
// out: no linker relocates it there.
const (
	exprDeref      = 0x06
	exprConst1u    = 0x08 // then 1s, 2u, 2s, 4u, 4s, 8u
	exprConst8s    = 0x0f
	exprConstu     = 0x10
	exprConsts     = 0x11
	exprDup        = 0x12
	exprDrop       = 0x13
	exprOver       = 0x14
	exprPick       = 0x15
	exprSwap       = 0x16
	exprRot        = 0x17
	exprAbs        = 0x19
	exprAnd        = 0x1a
	exprDiv        = 0x1b
	exprMinus      = 0x1c
	exprMod        = 0x1d
	exprMul        = 0x1e
	exprNeg        = 0x1f
	exprNot        = 0x20
	exprOr         = 0x21
	exprPlus       = 0x22
	exprPlusUconst = 0x23
	exprShl        = 0x24
	exprShr        = 0x25
	exprShra       = 0x26
	exprXor        = 0x27
	exprBra        = 0x28
	exprEq         = 0x29
	exprGe         = 0x2a
	exprGt         = 0x2b
	exprLe         = 0x2c
	exprLt         = 0x2d
	exprNe         = 0x2e
	exprSkip       = 0x2f
	exprLit0       = 0x30 // up to lit31
	exprReg0       = 0x50 // up to reg31
	exprBreg0      = 0x70 // up to breg31
	exprRegx       = 0x90
	exprBregx      = 0x92
	exprDerefSize  = 0x94
	exprNop        = 0x96
)

// The limits of one evaluation. Expressions may loop.
const maxOperations, maxOperands = 1000, 32

// Evaluate runs a DWARF expression for a 64-bit little-endian machine, with
// the CFA as its first operand. It reads registers by DWARF number and words of
// memory through the two functions, and fails if either does.
func Evaluate(expression []byte, cfa uint64, register, load func(uint64) (uint64, bool)) (uint64, bool) {
	e := evaluator{cursor: cursorAt(expression, 0)}
	e.push(cfa)
	for range maxOperations {
		if !e.More() {
			result := e.pop()
			return result, !e.Failed
		}
		switch op := e.Byte(); {
		case op >= exprReg0 && op < exprBreg0:
			e.push(e.must(register(uint64(op - exprReg0))))
		case op >= exprBreg0 && op < exprRegx:
			e.push(e.must(register(uint64(op-exprBreg0))) + uint64(e.SLEB()))
		case op == exprRegx:
			e.push(e.must(register(e.ULEB())))
		case op == exprBregx:
			e.push(e.must(register(e.ULEB())) + uint64(e.SLEB()))
		case op == exprDeref:
			e.push(e.must(load(e.pop())))
		case op == exprDerefSize:
			e.push(e.must(load(e.pop())) & (1<<(8*uint(e.Byte())) - 1))
		default:
			e.operate(op)
		}
	}
	return 0, false
}

// evaluator is DWARF's stack machine. Any fault fails its cursor.
type evaluator struct {
	cursor
	stack [maxOperands]uint64
	depth int
}

func (e *evaluator) must(value uint64, ok bool) uint64 {
	if !ok {
		e.Fail()
	}
	return value
}

func (e *evaluator) push(value uint64) {
	if e.depth == maxOperands {
		e.Fail()
		return
	}
	e.stack[e.depth] = value
	e.depth++
}

// pick returns the operand that lies n below the top.
func (e *evaluator) pick(n int) uint64 {
	if n >= e.depth {
		e.Fail()
		return 0
	}
	return e.stack[e.depth-1-n]
}

func (e *evaluator) pop() uint64 {
	top := e.pick(0)
	e.depth = max(e.depth-1, 0)
	return top
}

// operate runs an operation that reads neither a register nor memory.
func (e *evaluator) operate(op byte) {
	switch {
	case op >= exprLit0 && op < exprReg0:
		e.push(uint64(op - exprLit0))
	case op >= exprConst1u && op <= exprConst8s:
		size := uint8(1) << ((op - exprConst1u) / 2)
		value, unused := e.Uint(size), 64-8*size
		if op%2 == 1 {
			value = uint64(int64(value<<unused) >> unused)
		}
		e.push(value)
	case op == exprConstu:
		e.push(e.ULEB())
	case op == exprConsts:
		e.push(uint64(e.SLEB()))
	case op == exprDup:
		e.push(e.pick(0))
	case op == exprOver:
		e.push(e.pick(1))
	case op == exprPick:
		e.push(e.pick(int(e.Byte())))
	case op == exprDrop:
		e.pop()
	case op == exprSwap:
		top, second := e.pop(), e.pop()
		e.push(top)
		e.push(second)
	case op == exprRot:
		top, second, third := e.pop(), e.pop(), e.pop()
		e.push(top)
		e.push(third)
		e.push(second)
	case op == exprAbs:
		value := int64(e.pop())
		e.push(uint64(max(value, -value)))
	case op == exprNeg:
		e.push(-e.pop())
	case op == exprNot:
		e.push(^e.pop())
	case op == exprPlusUconst:
		e.push(e.pop() + e.ULEB())
	case op == exprSkip, op == exprBra:
		e.branch(op == exprSkip || e.pop() != 0)
	case op == exprNop:
	default:
		right, left := e.pop(), e.pop()
		e.push(e.must(combine(op, left, right)))
	}
}

func (e *evaluator) branch(taken bool) {
	distance := int(int16(e.Uint(2)))
	switch target := e.Pos + distance; {
	case !taken || e.Failed:
	case target < 0 || target > len(e.Data):
		e.Fail()
	default:
		e.Pos = target
	}
}

// combine applies an operation that takes two operands.
func combine(op byte, left, right uint64) (uint64, bool) {
	switch op {
	case exprAnd:
		return left & right, true
	case exprOr:
		return left | right, true
	case exprXor:
		return left ^ right, true
	case exprPlus:
		return left + right, true
	case exprMinus:
		return left - right, true
	case exprMul:
		return left * right, true
	case exprShl:
		return left << right, true
	case exprShr:
		return left >> right, true
	case exprShra:
		return uint64(int64(left) >> right), true
	case exprDiv, exprMod:
		if right == 0 {
			return 0, false
		}
		if op == exprMod {
			return left % right, true
		}
		return uint64(int64(left) / int64(right)), true
	}
	holds, ok := compare(op, int64(left), int64(right))
	if holds {
		return 1, ok
	}
	return 0, ok
}

func compare(op byte, left, right int64) (holds, ok bool) {
	switch op {
	case exprEq:
		return left == right, true
	case exprNe:
		return left != right, true
	case exprGe:
		return left >= right, true
	case exprGt:
		return left > right, true
	case exprLe:
		return left <= right, true
	case exprLt:
		return left < right, true
	}
	return false, false
}
