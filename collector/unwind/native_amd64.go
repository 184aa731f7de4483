package unwind

// RegsMask is the sample_regs_user that [ParseRegs] expects: the general
// registers and the instruction pointer.
const RegsMask uint64 = 0xff01ff

const isARM = false

var native = &amd64
