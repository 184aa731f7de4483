package unwind

// RegsMask is the sample_regs_user that [ParseRegs] expects: x0 to x30, sp and pc.
const RegsMask uint64 = 1<<33 - 1

const isARM = true

var native = &arm64
