// SPDX-License-Identifier: MIT OR GPL-2.0
//
// How far HotSpot's arm64 code has come with its frame. The stack pointer is always
// aligned and so tells nothing; the instructions that are to run next do.

// How far around its call the call stub has its frame.
enum { CALL_STUB_BEFORE = 112, CALL_STUB_AFTER = 100 };
// Where an interpreted frame keeps its locals and its bytecode pointer, below its frame pointer.
enum { LOCALS_AT = 64, BCP_AT = 72 };
enum { REG_METHOD = 12, REG_BCP = 22, REG_LR = 30 };

// What the instructions ahead have shown. s->java.scan has the figures.
enum scan_result {
	SCAN_ON,        // nothing yet
	SCAN_UNDECIDED, // they neither make nor remove a frame
	SCAN_IN_LR,     // the return address is in the link register, and the caller's stack pointer is scan.end
	SCAN_ON_STACK,  // the frame ends at scan.end with the caller's frame pointer and the return address
	SCAN_JUMPS,     // SCAN_IN_LR, as the code leaves through a register
};

INLINE bool is_bl(u32 instruction)
{
	return instruction >> 26 == 0x25;
}

INLINE bool is_blr(u32 instruction)
{
	return (instruction & 0xfffffc1f) == 0xd63f0000;
}

// signed_field returns the bits of an instruction from low to high.
INLINE u64 signed_field(u32 instruction, u32 low, u32 high)
{
	return (long long)((u64)instruction << (63 - high)) >> (63 - high + low);
}

// sp_change returns what an instruction adds to the stack pointer.
INLINE u64 sp_change(u32 i)
{
	if ((i & 0xbf8003ff) == 0x910003ff) { // add or sub
		u64 amount = (u64)(i >> 10 & 0xfff) << (i >> 22 & 1) * 12;
		return i >> 30 & 1 ? -amount : amount;
	}
	if ((i >> 5 & 31) != REG_SP)
		return 0;
	if ((i & 0xfe800000) == 0xa8800000 || (i & 0xfe800000) == 0x6c800000) // ldp or stp with write-back: x, d
		return 8 * signed_field(i, 15, 21);
	if ((i & 0xfe800000) == 0xac800000) // q
		return 16 * signed_field(i, 15, 21);
	if ((i & 0x3b200400) == 0x38000400) // ldr or str with write-back
		return signed_field(i, 12, 20);
	if ((i & 0xbffff000) == 0x0cdf2000) // ld1 of four vectors
		return i >> 30 & 1 ? 64 : 32;
	return 0;
}

// scan_instruction follows one instruction at an address. Either way from a
// conditional branch the frame is the same, so it goes straight on.
VERIFIED_ALONE int scan_instruction(struct state *s, u32 i, u64 address)
{
	enum { RET = 0xd65f03c0, BR_X8 = 0xd61f0100, MOV_SP_FP = 0x910003bf, MOV_FROM_SP = 0x910003e0 };
	enum { PUSH_RECORD = 0xa9bf7bfd, POP_RECORD = 0xa8c17bfd, STORE_RECORD = 0xa9007bfd, LOAD_RECORD = 0xa9407bfd };
	enum { PAIR_OFFSET = 0x7f << 15 };

	if (!s)
		return SCAN_UNDECIDED;
	struct java_walk *j = &s->java;
	struct code_scan *scan = &j->scan;
	u64 change = sp_change(i), record_end = scan->sp + 8 * signed_field(i, 15, 21) + 16;
	// What follows a call may be another block, if the call does not return.
	int unframed = scan->called ? SCAN_UNDECIDED : SCAN_IN_LR;

	scan->end = scan->sp;
	if (i == MOV_SP_FP) {
		scan->end = s->values[REG_FP] + 16;
		return SCAN_ON_STACK;
	}
	if (i == POP_RECORD || (i & ~PAIR_OFFSET) == LOAD_RECORD) {
		scan->end = i == POP_RECORD ? scan->sp + 16 : record_end;
		return SCAN_ON_STACK;
	}
	if ((i & ~PAIR_OFFSET) == STORE_RECORD) {
		scan->end = record_end;
		return unframed;
	}
	if (i == PUSH_RECORD || i == RET || (scan->in_adapter && i == (MOV_FROM_SP | j->vm.sender_sp)))
		return unframed;
	if (i == BR_X8)
		return scan->called ? SCAN_UNDECIDED : SCAN_JUMPS;
	if (i >> 26 == 5) // b
		return blob_holds(j, address + 4 * signed_field(i, 0, 25)) ? SCAN_UNDECIDED : unframed;
	if ((i & 0xfffffc1f) == 0xd61f0000) // br
		return SCAN_UNDECIDED;
	if (i >> 24 == 0xd1 && change && change + frame_size(j) == 16 && !scan->called) { // the rest of a prologue
		scan->end = scan->sp + 16;
		return SCAN_ON_STACK;
	}
	scan->called |= is_bl(i) || is_blr(i);
	scan->sp += change;
	if (scan->sp > scan->highest_sp)
		scan->highest_sp = scan->sp;
	return SCAN_ON;
}

VERIFIED_ALONE int scan_code(struct state *s, int in_adapter)
{
	if (!s)
		return SCAN_UNDECIDED;
	struct code_scan *scan = &s->java.scan;
	scan->sp = scan->highest_sp = s->values[REG_SP];
	scan->called = !s->exact;
	scan->in_adapter = in_adapter;
	read_user(scan->code, sizeof(scan->code), s->pc); // zeros decide nothing
#pragma nounroll
	for (u32 n = 0; n < SCANNED_INSTRUCTIONS; n++) {
		int result = scan_instruction(s, scan->code[n], s->pc + 4 * n);
		if (result != SCAN_ON)
			return result;
	}
	return SCAN_UNDECIDED;
}

INLINE u64 link_register(struct state *s)
{
	return s->exact ? s->values[REG_LR] & address_mask : 0;
}

// pop_link leaves code that has not saved its return address.
INLINE int pop_link(struct state *s, u64 sp)
{
	return return_to(s, link_register(s), sp, s->values[REG_FP]);
}

// leave_unframed is for the interpreter's spans.
INLINE int leave_unframed(struct state *s, u32 kind, u32 ra_register, u32 sp_register)
{
	u64 fp = s->values[REG_FP];

	return return_to(s, s->values[ra_register], sender_sp(s, s->values[sp_register]),
			 kind == SPAN_PUSHED_FP ? stack_word(s, fp) : fp);
}

VERIFIED_ALONE int leave_compiled(struct state *s, int may_push)
{
	if (!s)
		return ASTRAY;
	struct code_scan *scan = &s->java.scan;
	u64 sp = s->values[REG_SP], size = frame_size(&s->java);
	if (!size) // a method handle's linker
		return s->exact ? pop_link(s, sp) : CUT_NO_RULE;
	if (!may_push)
		return pop_frame(s, sp + size);

	int result = scan_code(s, false);
	if (result == SCAN_IN_LR || result == SCAN_JUMPS)
		return pop_link(s, scan->end);
	if (result == SCAN_ON_STACK)
		return pop_frame(s, scan->end);
	// Pushes without their pops leave it open how much was pushed before.
	return scan->sp < scan->highest_sp ? CUT_NO_RULE : pop_frame(s, scan->highest_sp + size);
}

// calls_blob reports whether a return address follows a call into the present blob.
VERIFIED_ALONE int calls_blob(struct state *s, u64 ra)
{
	const u64 trampoline = 0xd61f010058000048; // ldr x8,.+8; br x8
	u32 code[4];

	ra &= address_mask;
	if (!s || !in_code_cache(&s->java, ra) || !read_user(code, sizeof(code), ra - sizeof(code)))
		return false;
	u64 target = 0;
	if (is_bl(code[3])) {
		target = ra - 4 + 4 * signed_field(code[3], 0, 25);
		if (read_word(target) == trampoline)
			target = read_word(target + 8);
	} else if (is_blr(code[3]) && (code[1] & 0x9f000000) == 0x90000000) { // adrp, add
		u64 pages = signed_field(code[1], 5, 23) << 2 | (code[1] >> 29 & 3);
		target = ((ra - 12) & ~0xfffull) + (pages << 12) + (code[2] >> 10 & 0xfff);
	} else if (is_blr(code[3])) { // mov, movk, movk
		target = (u16)(code[0] >> 5) | (u64)(u16)(code[1] >> 5) << 16 | (u64)(u16)(code[2] >> 5) << 32;
	}
	return blob_holds(&s->java, target);
}

// leave_adapter is for the code between the interpreter and a compiled method. On the
// way to the interpreter it keeps the caller's stack pointer in a register.
INLINE int leave_adapter(struct state *s, int result)
{
	struct java_walk *j = &s->java;
	u64 lr = link_register(s);

	if (result == SCAN_IN_LR)
		return pop_link(s, j->scan.end);
	if (result != SCAN_JUMPS)
		return CUT_NO_RULE;
	if (in_interpreter(j, lr) || lr == j->vm.call_stub_return)
		return pop_link(s, s->values[REG_SP]);
	return pop_link(s, s->values[j->vm.sender_sp % 32]);
}

// leave_stub is for code of which the JVM does not say how large its frame is.
VERIFIED_ALONE int leave_stub(struct state *s)
{
	if (!s)
		return ASTRAY;
	struct java_walk *j = &s->java;
	u64 sp = s->values[REG_SP], fp = s->values[REG_FP], name = blob_name(j);

	if (s->exact && name == BLOB_NAME("jni_fast_GetField"))
		return pop_link(s, sp) == GO_ON ? TO_NATIVE : ASTRAY;
	if (s->exact && (is_frameless(name) ||
			 (name == BLOB_NAME("MethodHandles adapters") && in_interpreter(j, link_register(s)))))
		return pop_link(s, sp);

	bool in_adapter = name == BLOB_NAME("I2C/C2I adapters");
	int result = scan_code(s, in_adapter);
	if (in_adapter && s->exact && result != SCAN_ON_STACK)
		return leave_adapter(s, result);
	if (result == SCAN_ON_STACK && calls_blob(s, stack_word(s, j->scan.end - 8)))
		return pop_frame(s, j->scan.end);
	if (has(s, REG_FP) && fp - sp < PAGE && calls_blob(s, stack_word(s, fp + 8)))
		return pop_frame(s, fp + 16);
	if (frame_size(j) && result == SCAN_UNDECIDED && calls_blob(s, stack_word(s, sp + frame_size(j) - 8)))
		return pop_frame(s, sp + frame_size(j));
	if (result != SCAN_ON_STACK && calls_blob(s, link_register(s)))
		return pop_link(s, result == SCAN_IN_LR ? j->scan.end : j->scan.highest_sp);
	return CUT_NO_RULE;
}
