package workloads

var (
	// Shares spends 60, 30 and 10% of the CPU time given as its argument in
	// main.sixty, main.thirty and main.ten, and prints the nanoseconds it took.
	// It is in Go so that 32-bit Arm needs no C compiler.
	Shares = Program{Name: "shares", Source: "vm/testdata/shares"}

	// FixedLoop executes [FixedLoopInstructions] instructions. It is for arm64.
	FixedLoop = Program{Name: "fixed-loop", Source: "vm/fixed-loop.c", Flags: []string{"-O2", "-static"}}

	// Round is the pattern for the programs of the power-cut test. Its build ID spells its name. It is for x86-64.
	Round = Program{Name: "round0000", Source: "vm/round.c", Flags: []string{"-O1", "-Wl,--build-id=0x726f756e6430303030"}}
)

// FixedLoopInstructions leaves out the few thousand of the C library's start-up.
const FixedLoopInstructions = 200_000_000
